// The side bar: the targets, their classes with the keys, and the search.

import { give } from "./actions.js";
import { button, byId, fill, h, name, number } from "./dom.js";
import { dot } from "./grid.js";
import { changed, column, state } from "./server.js";

const KEYS = "1234567890";
const MOST_LISTED = 200;
const search = byId("search");
let picked = 0;
let drawn;
let isFirstScreen = true;

/** Where the classes are digits, as grades often are, each digit is its own key. */
function keys() {
  const names = column().classes.map(([own]) => own);
  return new Map(names.slice(0, KEYS.length).map((own, place) => [own, names.every((each) => /^\d$/.test(each)) ? own : KEYS[place]]));
}

export const classOfKey = (key) => [...keys()].find(([, own]) => own === key)?.[0];

const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** The classes that fit the search, the best first; and then a new class of that name. */
function choices() {
  const text = search.value.trim();
  const rank = (own) => (own === text ? 0 : folded(own) === folded(text) ? 1 : folded(own).startsWith(folded(text)) ? 2 : 3);
  const found = column()
    .classes.filter(([own]) => folded(own).includes(folded(text)))
    .sort(([first], [second]) => rank(first) - rank(second))
    .slice(0, MOST_LISTED);
  const isNew = text && column().isEditable && !found.some(([own]) => own === text);
  return isNew ? [...found, [text, null]] : found;
}

function choose(text) {
  leaveSearch();
  if (text && state.cards.length) give(text);
}

function leaveSearch() {
  search.value = "";
  picked = 0;
  search.blur();
  changed();
}

export const focusSearch = () => search.focus();

export function turnTo(place) {
  state.column = place % state.status.columns.length;
  leaveSearch();
}

export function drawPalette() {
  const [{ columns }, own] = [state.status, column()];
  const key = JSON.stringify([columns, state.column, search.value, picked, state.cards.length > 0]);
  if (key === drawn) return;
  drawn = key;
  byId("targets").hidden = columns.length < 2;
  fill(byId("targets"), columns.map(({ title }, place) => button(name(title), () => turnTo(place), { selected: place === state.column })));
  search.placeholder = !own.hasClasses ? "Type a number" : own.isEditable ? "Find or add a class  ( / )" : "Find a grade  ( / )";
  search.ariaLabel = search.placeholder;
  document.querySelector("[data-command=none]").hidden = !own.takesSeveral;
  document.querySelector("[data-command=addClasses]").hidden = !own.isEditable;

  const keyOf = keys();
  const rows = (own.hasClasses ? choices() : []).map(([text, count], place) => {
    const parts =
      count === null
        ? [name(`New class “${text}”`), h("kbd", place === picked && "Enter")]
        : [h("kbd", keyOf.get(text)), dot(own, text), name(text), h("small", number(count))];
    return h("li", h(search.value && place === picked ? "button.picked" : "button", { click: () => choose(text) }, parts));
  });
  let hint = own.classes.length > MOST_LISTED && !search.value && "Search for the others.";
  if (!own.hasClasses) hint = `Type the ${own.title} of the selected images, and press Enter.`;
  else if (!rows.length) hint = search.value ? "No grade has that name." : "There are no classes yet. Type a name for the selected image, and press Enter.";
  else if (own.isEditable && own.classes.length < 5 && !search.value) hint = "Press / to type another class.";
  fill(byId("choices"), rows, hint && h("li", h("p", hint)));
  if (isFirstScreen && state.cards.length && own.isEditable && !own.classes.length) search.focus();
  isFirstScreen &&= !state.cards.length;
  byId("choices").querySelector(".picked")?.scrollIntoView({ block: "nearest" });
}

search.addEventListener("input", () => {
  picked = 0;
  changed();
});
search.addEventListener("keydown", (event) => {
  if (event.key === "Escape") leaveSearch();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  picked = Math.max(0, Math.min(picked + step, choices().length - 1));
  changed();
});
byId("entry").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = search.value.trim();
  choose(text && column().hasClasses ? choices()[picked]?.[0] : text);
});
