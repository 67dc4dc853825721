// The cards on the screen, the selection among them, and the large view.

import { button, byId, counted, fill, h, name } from "./dom.js";
import { changed, column, imageUrl, inNamesOfNow, state } from "./server.js";

const grid = byId("grid");
export const selection = { cursor: 0, anchor: 0, places: new Set([0]), isZoomed: false };
let elements = [];
let drawBody = captions;

export const selected = () => state.cards.filter((_, place) => selection.places.has(place));

/** Whether the card still wants an answer for that target. */
export const lacks = (card, title = column().title) => !card.aside && !Object.hasOwn(card.answers, title);

const answerFor = (answers, title) => (Object.hasOwn(answers, title) ? answers[title] : null);

export const suggestionOf = (card) => answerFor(inNamesOfNow(card.suggested, card.renamings), column().title);

// For each card, the targets whose suggestions have been in view.
const seenTargets = new WeakMap();

function noteWhatIsInView() {
  const view = grid.getBoundingClientRect();
  state.cards.forEach((card, place) => {
    const { top, bottom, height } = elements[place].getBoundingClientRect();
    const isInView = selection.isZoomed ? place === selection.cursor : top + height / 2 >= view.top && bottom <= view.bottom + 1;
    if (isInView) seenTargets.set(card, (seenTargets.get(card) ?? new Set()).add(column().title));
  });
}

grid.addEventListener("scroll", () => changed());

export function hasBeenSeen(card) {
  noteWhatIsInView();
  return Boolean(seenTargets.get(card)?.has(column().title));
}

export const bringIntoView = (place) => elements[place].scrollIntoView({ block: "start" });

export function setCards(cards, body = captions, layout = "") {
  state.cards = cards;
  drawBody = body;
  grid.className = layout;
  grid.hidden = !cards.length;
  grid.scrollTop = 0;
  elements = cards.map((card, place) => {
    const listeners = {
      role: "option",
      click: (event) => moveTo(place, { extend: event.shiftKey, toggle: event.ctrlKey || event.metaKey }),
      dblclick: (event) => event.target.closest(".pictures") && zoom(true),
    };
    return h("div.card", listeners, pictures(card), h("div.tags"), h("div"));
  });
  fill(grid, elements);
  selection.isZoomed &&= cards.length > 0;
  moveTo(0);
}

/** Suggestions are confirmed only once their images can be seen. */
export const areShown = () => [...grid.querySelectorAll("img")].every((image) => image.complete);

export function moveTo(place, { extend, toggle } = {}) {
  selection.cursor = Math.max(0, Math.min(place, state.cards.length - 1));
  if (toggle) {
    if (!selection.places.delete(place)) selection.places.add(place);
  } else {
    if (!extend) selection.anchor = selection.cursor;
    const [first, last] = [selection.anchor, selection.cursor].sort((a, b) => a - b);
    selection.places = new Set([...state.cards.keys()].slice(first, last + 1));
  }
  elements[selection.cursor]?.scrollIntoView({ block: "nearest" });
  changed();
}

export function move(across, down, extend) {
  const width = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const place = selection.cursor + across + down * width;
  if (state.cards[place]) moveTo(place, { extend });
}

/** To the next card that is `wanted` and not selected, going round. */
export function advance(wanted) {
  const after = Math.max(...selection.places) + 1;
  const places = [...state.cards.keys()].map((step) => (after + step) % state.cards.length);
  moveTo(places.find((place) => !selection.places.has(place) && wanted(state.cards[place])) ?? selection.cursor);
}

export function selectAll() {
  if (selection.places.size === state.cards.length) return moveTo(selection.cursor);
  selection.places = new Set(state.cards.keys());
  selection.isZoomed = false;
  changed();
}

export function zoom(isZoomed = !selection.isZoomed) {
  selection.isZoomed = isZoomed && state.cards.length > 0;
  moveTo(selection.cursor);
}

/** A class's colour goes with its key, so that it stays when other classes come and go. */
export function dot(column, className) {
  if (!column.classes.some(([own]) => own === className)) return false;
  const key = new Map(column.keys).get(className);
  const place = key ? (Number(key) + 9) % 10 : [...className].reduce((sum, letter) => sum + letter.codePointAt(0), 10);
  const element = h("span.dot");
  element.style.setProperty("--hue", 255 + place * 137.5); // the golden angle keeps neighbours apart
  return element;
}

export const inWords = (answer) => answer.join(", ") || "none";

function pictures(card, size) {
  const unreadable = (event) => event.target.replaceWith(h("p", "Cannot be shown"));
  const picture = ({ image, file }) => h("img", { src: imageUrl(image, size), alt: file, title: file, error: unreadable });
  return h("div.pictures", [card.twin, card].map((own) => own && h("div", picture(own))));
}

/** Only the target that is being labelled shows its suggestion, since that is the one which Enter confirms. */
export function captions(card) {
  const { columns } = state.status;
  const aside = card.aside && h("div.caption.aside", card.aside === "skipped" ? "Skipped" : "Discarded");
  if (aside && !Object.keys(card.answers).length) return aside;
  return columns.map((own) => {
    const [given, isActive] = [answerFor(card.answers, own.title), own === column()];
    const answer = given ?? (isActive && !aside && suggestionOf(card));
    if (isActive && state.failure?.cards.includes(card)) return h("div.caption.refused", name("Not saved"));
    if (!answer && aside) return h("div.caption.aside", name(`Skipped ${own.title}`));
    if (!answer) return h("div.caption.open", name(columns.length > 1 ? `No ${own.title} yet` : "No label yet"));
    const text = name(`${columns.length > 1 ? `${own.title}: ` : ""}${inWords(answer)}${given ? "" : "?"}`);
    return h(`div.caption.${given ? "given" : "suggested"}`, dot(own, answer[0]), text, given && h("small", { title: "Saved" }, "✓"));
  });
}

function tags(card) {
  const part = card.reason === "random" ? "Random sample" : !card.reason && { val: "Validation", test: "Test" }[card.part];
  const copies = card.copies > 0 && !card.twin && `+${counted(card.copies, "copy").replace("copys", "copies")}`;
  return [part, copies].map((text) => text && h("span", text));
}

/** Only what has changed is built again, so that a click in the middle of a poll still finds its button. */
function update(element, key, build) {
  const text = JSON.stringify(key);
  if (element.drawn !== text) build();
  element.drawn = text;
}

export function drawGrid() {
  const { columns, renamings } = state.status;
  const names = [columns.map(({ keys }) => keys), renamings, state.column, state.failure?.cards.map((card) => card.image)];
  state.cards.forEach((card, place) => {
    const element = elements[place];
    element.setAttribute("aria-selected", selection.places.has(place));
    for (const flag of ["aside", "saving", "decided"]) element.classList.toggle(flag, Boolean(card[flag]));
    update(element, [card, names], () => {
      element.children[0].replaceWith(element.twin === card.twin?.image ? element.children[0] : pictures(card));
      element.twin = card.twin?.image;
      fill(element.children[1], tags(card));
      fill(element.children[2], drawBody(card));
    });
  });
  noteWhatIsInView();
  const [large, card] = [byId("zoom"), state.cards[selection.cursor]];
  large.hidden = !selection.isZoomed;
  if (large.hidden) return;
  update(large, [card, names], () => {
    const controls = [
      button("Previous", () => move(-1, 0), { key: "←", disabled: !selection.cursor }),
      button("Next", () => move(1, 0), { key: "→", disabled: selection.cursor === state.cards.length - 1 }),
      button("Close", () => zoom(false), { key: "Esc" }),
    ];
    fill(large, pictures(card, "large"), h("figcaption", captions(card), name(card.file, "span.soft"), controls));
  });
}
