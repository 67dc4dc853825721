// The side bar: the targets, their classes with the keys, and the search.

import { give } from "./actions.js";
import { button, byId, fill, h, name, number, toast } from "./dom.js";
import { dot } from "./grid.js";
import { changed, column, state } from "./server.js";

const MOST_LISTED = 200;
const search = byId("search");
let picked = null; // the choice that the arrows have moved to
let drawn;
let isFirstScreen = true;
let isNamingClasses = false; // at the start, the search keeps the focus, so that no letter of a name is taken for a command

export const classOfKey = (key) => column().keys.find(([, own]) => own === key)?.[0];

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

/** The place of the choice that Enter takes. It is -1 where the text may be a new class, or the start of another. */
function chosenPlace(found) {
  if (picked !== null) return picked;
  const text = folded(search.value.trim());
  const begins = ([own, count]) => count !== null && ` ${folded(own).replace(/[^\p{L}\p{N}]+/gu, " ")} ${folded(own)}`.includes(` ${text}`);
  if (found.length && folded(found[0][0]) === text && found[0][1] !== null) return 0;
  if (!column().isEditable) return found.filter(begins).length === 1 ? found.findIndex(begins) : -1;
  return found.some(begins) ? -1 : found.length - 1;
}

async function choose(text) {
  clearSearch();
  if (!text || !state.cards.length) return;
  const { comesBack } = await give(text);
  if (comesBack && !column().hasClasses) {
    search.value = text;
    search.select();
    search.focus();
  }
}

function clearSearch() {
  search.value = "";
  picked = null;
  if (!isNamingClasses) search.blur();
  changed();
}

export function leaveSearch() {
  isNamingClasses = false;
  clearSearch();
}

/** While the search is empty, the keys that are no part of a name keep their meaning. */
export function passesKey(key) {
  const isClassKey = /^\d$/.test(key) && classOfKey(key) && !column().classes.some(([own]) => /^\d/.test(own));
  return isNamingClasses && !search.value && Boolean(isClassKey || /^(Arrow|Page|Enter$| $)/.test(key));
}

/** After a click, the next name can be typed at once. A touch would bring up the keyboard each time. */
export const keepNaming = (event) => isNamingClasses && event.pointerType !== "touch" && event.target.closest("#grid, #choices") && search.focus();

export const focusSearch = () => search.focus();

export function turnTo(place) {
  state.column = place % state.status.columns.length;
  leaveSearch();
}

export function drawPalette() {
  const [{ columns }, own] = [state.status, column()];
  const key = JSON.stringify([columns, state.column, search.value, picked, state.cards.length > 0, isNamingClasses]);
  if (key === drawn) return;
  drawn = key;
  byId("targets").hidden = columns.length < 2;
  fill(byId("targets"), columns.map(({ title }, place) => button(name(title), () => turnTo(place), { selected: place === state.column })));
  search.placeholder = !own.hasClasses ? "Type a number" : own.isEditable ? "Find or add a class  ( / )" : "Find a grade  ( / )";
  search.ariaLabel = search.placeholder;
  document.querySelector("[data-command=none]").hidden = !own.takesSeveral;
  document.querySelector("[data-command=addClasses]").hidden = !own.isEditable;

  const [keyOf, found] = [new Map(own.keys), own.hasClasses ? choices() : []];
  const chosen = search.value.trim() ? chosenPlace(found) : null;
  const rows = found.map(([text, count], place) => {
    const parts =
      count === null
        ? [name(`New class “${text}”`), h("kbd", place === chosen && "Enter")]
        : [h("kbd", keyOf.get(text)), dot(own, text), name(text), h("small", number(count))];
    return h("li", h(place === chosen ? "button.picked" : "button", { click: () => choose(text) }, parts));
  });
  if (isFirstScreen && state.cards.length && own.isEditable && own.classes.length < 2) {
    isNamingClasses = true;
    search.focus();
  }
  isFirstScreen &&= !state.cards.length;
  let hint = own.classes.length > MOST_LISTED && !search.value && "Search for the others.";
  if (!own.hasClasses) hint = `Type the ${own.title} of the selected images, and press Enter.`;
  else if (!rows.length) hint = search.value ? "No grade has that name." : "There are no classes yet. Type a name for the selected image, and press Enter.";
  else if (chosen === -1) hint = "Choose one with ↓ or ↑, and press Enter.";
  else if (isNamingClasses && !search.value) hint = "Type another class, or press a class's key. After Esc, letters are commands.";
  else if (own.isEditable && own.classes.length < 5 && !search.value) hint = "Press / to type another class.";
  fill(byId("choices"), rows, hint && h("li", h("p", hint)));
  byId("choices").querySelector(".picked")?.scrollIntoView({ block: "nearest" });
}

search.addEventListener("input", () => {
  picked = null;
  changed();
});
search.addEventListener("keydown", (event) => {
  if (event.key === "Escape") leaveSearch();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !search.value || !column().hasClasses) return;
  event.preventDefault();
  const [found, from] = [choices(), chosenPlace(choices())];
  picked = found.length ? (Math.max(from, step > 0 ? -1 : 0) + step + found.length) % found.length : null;
  changed();
});
byId("entry").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = search.value.trim();
  if (!text || !column().hasClasses) return choose(text);
  const place = chosenPlace(choices());
  if (place >= 0) return choose(choices()[place][0]);
  if (choices().length) toast(`“${text}” is not a whole name yet. Choose a line with ↓ or ↑, and press Enter.`);
});
