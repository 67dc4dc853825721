// The page's start, its keys and its buttons.

import { addClasses, confirmSelected, give, giveNone, setAside, undo } from "./actions.js";
import { classList } from "./classes.js";
import { byId } from "./dom.js";
import { drawGrid, move, moveTo, selectAll, selection, zoom } from "./grid.js";
import { history } from "./history.js";
import { drawNotices } from "./notices.js";
import { classOfKey, drawPalette, focusSearch, keepNaming, leaveSearch, passesKey, turnTo } from "./palette.js";
import { finish, progress } from "./progress.js";
import { review } from "./review.js";
import { mainRound, showMoreLike } from "./rounds.js";
import { column, onChange, poll, state } from "./server.js";
import { drawView, isLoading, show } from "./views.js";

const POLL_MILLISECONDS = 1000;
const VIEWS = { label: () => mainRound, review, classes: () => classList, progress: () => progress, history, finish: () => finish };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const ANYWHERE = {
  help: () => byId("help").showModal(),
  undo: () => undo(show),
  back() {
    if (selection.isZoomed) zoom(false);
    else if (selection.places.size > 1) moveTo(selection.cursor);
    else state.view.back?.();
  },
};
const ON_CARDS = {
  zoom: () => zoom(),
  more: () => showMoreLike(),
  selectAll,
  skip: () => setAside("skipped"),
  discard: () => setAside("discarded"),
  none: giveNone,
  confirm: confirmSelected,
  // The large view hides the other images, whose suggestions must not be confirmed unseen.
  enter: () => (selection.isZoomed ? confirmSelected() : state.view.enter?.()),
  accept: () => state.view.decide?.("accept"),
  reject: () => state.view.decide?.("reject"),
  search: focusSearch,
  addClasses() {
    leaveSearch();
    if (column().isEditable) addClasses();
  },
  nextTarget: () => turnTo(state.column + 1),
  previousPage: () => state.view.total && state.view.turn(-1),
  nextPage: () => state.view.turn?.(1),
};
const KEYS = {
  "?": "help", u: "undo", escape: "back", " ": "zoom", m: "more", a: "selectAll", s: "skip", d: "discard", x: "none", c: "confirm",
  enter: "enter", y: "accept", n: "reject", "/": "search", "+": "addClasses", t: "nextTarget", pageup: "previousPage", pagedown: "nextPage",
};

const hasCards = () => state.cards.length > 0 && !isLoading();
const commandOf = (name) => ANYWHERE[name] ?? (hasCards() ? ON_CARDS[name] : undefined);

function effectOf(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return commandOf({ z: "undo", a: "selectAll" }[key]);
  if (hasCards() && ARROWS[event.key]) return () => move(...ARROWS[event.key], event.shiftKey);
  // On some keyboards, the digits need Shift.
  const className = hasCards() && !KEYS[key] && classOfKey(/^\d$/.test(key) ? key : event.code.replace("Digit", ""));
  const effect = className ? () => give(className) : commandOf(KEYS[key]);
  return effect && event.repeat ? () => {} : effect;
}

function onKey(event) {
  const isTyped = event.target.closest("input") && !passesKey(event.key);
  const isOwn = isTyped || event.target.closest("dialog") || (event.target.closest("button") && [" ", "Enter"].includes(event.key));
  if (isOwn || event.altKey || state.isStopped) return;
  if (hasCards() && !column().hasClasses && /^[\d.,-]$/.test(event.key)) return focusSearch();
  const effect = effectOf(event);
  // A letter that is no command begins a name, whose later letters must not run as commands.
  if (!effect && hasCards() && /^\p{L}$/u.test(event.key) && !event.ctrlKey && !event.metaKey) return focusSearch();
  if (!effect) return;
  event.preventDefault();
  if (hasCards() && event.target.closest("button")) byId("grid").focus({ preventScroll: true });
  effect();
}

function onClick(event) {
  const control = event.target.closest("button");
  if (event.detail && !event.target.closest("dialog")) control?.blur(); // so that Enter and Space keep their meaning
  if (control?.dataset.view && !state.isStopped) {
    leaveSearch();
    show(VIEWS[control.dataset.view]());
  }
  keepNaming(event);
  if (control?.dataset.command) commandOf(control.dataset.command)?.();
}

onChange(() => {
  drawNotices();
  if (!state.view) return;
  drawPalette();
  drawGrid();
  drawView();
});
await poll();
(async () => {
  while (!state.isStopped) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    await poll();
  }
})();
await show(mainRound);
addEventListener("keydown", onKey);
addEventListener("click", onClick);
addEventListener("beforeunload", (event) => state.pending && event.preventDefault());
