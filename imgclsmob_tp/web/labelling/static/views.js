// Showing a view. A view has a `tab`, a `heading`, and any of: `about()`, `tools()`, `load()`, `enter()`, `turn(step)`.
// `load` gives {cards}, or {sheet} with elements to show in their place.

import { byId, fill, nothingHere, shown } from "./dom.js";
import { moveTo, setCards } from "./grid.js";
import { changed, inTurn, state } from "./server.js";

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
  view.changed?.();
}

export const refresh = () => (state.view ? show(state.view) : changed());
