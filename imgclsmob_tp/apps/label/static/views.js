// Showing a view. A view has a `tab`, a `heading`, and any of: `about()`, `tools()`, `load()`, `enter()`, `turn(step)`.
// `load` gives {cards}, or {sheet} with elements to show in their place. `example()` gives an element beside the heading.

import { button, byId, fill, h, nothingHere, number, shown } from "./dom.js";
import { moveTo, setCards } from "./grid.js";
import { call, changed, inTurn, state } from "./server.js";

let loads = 0;
let drawnTools;

export const isLoading = () => loads > 0;

function display(view, { cards = [], sheet }) {
  state.view = view;
  byId("palette").hidden = !cards.length;
  byId("sheet").hidden = cards.length > 0;
  fill(byId("sheet"), !cards.length && sheet);
  drawnTools = null;
  setCards(cards, view.body, view.layout);
  // A button that kept the focus would take Enter and Space for itself.
  if (cards.length && document.activeElement !== byId("search")) byId("grid").focus({ preventScroll: true });
}

/** With `cards`, it brings back an earlier screen, with the cursor on `card`. */
export async function show(view, cards, card) {
  if (cards) {
    display(view, { cards });
    return moveTo(cards.indexOf(card));
  }
  const own = (show.latest = {});
  loads++;
  byId("grid").classList.add("loading");
  if (view.waiting && view.tab !== state.view?.tab) display(view, { sheet: nothingHere(...view.waiting) });
  await inTurn(() => {}); // it must see what has been entered
  const found = await view.load().catch((error) => ({ sheet: nothingHere("This cannot be shown", shown(error.message)) }));
  loads--;
  found.cards?.forEach((card) => (card.renamings = found.renamings));
  if (own === show.latest) display(view, found);
}

export function drawView() {
  const { view } = state;
  for (const tab of document.querySelectorAll("[data-view]")) tab.toggleAttribute("aria-current", tab.dataset.view === view.tab);
  fill(byId("heading"), shown(view.heading));
  fill(byId("about"), view.about?.());
  const tools = (view.tools?.() ?? []).filter(Boolean);
  const key = tools.map((tool) => tool.outerHTML).join();
  if (key !== drawnTools) fill(byId("tools"), tools);
  drawnTools = key;
  const example = view.example?.();
  if (example?.outerHTML !== byId("example").firstChild?.outerHTML) fill(byId("example"), example);
  view.changed?.();
}

export const refresh = () => (state.view ? show(state.view) : changed());

/** The parts of a view that shows a route's cards a page at a time. `tools` come before its own buttons. */
export function paged(route, request, sheet, tools = () => []) {
  let found = { page: 0, pages: 0, total: 0 };
  const view = {
    confirms: true,
    isNext: () => true,
    total: () => found.total,
    async load() {
      found = await call(route, { ...request, page: found.page });
      return { cards: found.cards, sheet };
    },
    turn(step) {
      found.page += step;
      show(view);
    },
    tools: () => [
      ...tools(found.total),
      ...(found.pages < 2 ? [] : [
        button("Previous", () => view.turn(-1), { key: "PgUp", disabled: !found.page }),
        h("span.soft", `${number(found.page + 1)} of ${number(found.pages)}`),
        button("Next", () => view.turn(1), { key: "PgDn", disabled: found.page + 1 === found.pages }),
      ]),
    ],
  };
  return view;
}
