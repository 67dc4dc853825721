// What keys and buttons do to the selected images.

import { ask, counted, h, toast } from "./dom.js";
import { advance, isOpen, selected } from "./grid.js";
import { changed, column, inTurn, save, state } from "./server.js";

/** Save a change, and keep what `undo` needs to bring back the screen on which it was made. */
export async function act(what, route, body, cards = []) {
  const { view, cards: screen } = state;
  const outcome = await save(route, body, cards);
  if (outcome) state.history.push({ what, action: outcome.action, view, screen, cards });
  if (outcome?.refused) toast(`${counted(outcome.refused, "image")} had been changed elsewhere, and stayed so. Look again.`);
  changed();
  return outcome;
}

/** `change` gives what to do to a card, or nothing. */
export function edit(what, cards, change) {
  const body = () => {
    const edits = cards.flatMap((card) => {
      const own = change(card);
      return own ? [{ image: card.image, version: card.version, ...own }] : [];
    });
    return edits.length ? { edits } : null;
  };
  return act(what, "edit", body, cards);
}

const lacks = (title) => (card) => !card.aside && !card.saving && !Object.hasOwn(card.answers, title);

const goOn = (title) => advance(state.view.isNext ?? lacks(title));

async function answer(change, staysHere) {
  const [{ title }, cards, { view }] = [column(), selected(), state];
  const saved = edit("the label", cards, (card) => ({ answers: { [title]: change(card) }, confirm: view.confirms }));
  if (!staysHere) goOn(title);
  if (await saved) view.answered?.(cards);
}

/** Where an image takes several classes, this adds the class or takes it away. A suggestion is never part of that. */
export function give(name) {
  const [{ title, takesSeveral }, cards] = [column(), selected()];
  if (!takesSeveral) return answer(() => [name]);
  const others = (card) => (card.answers[title] ?? []).filter((own) => own !== name);
  const allHaveIt = () => cards.every((card) => card.answers[title]?.includes(name));
  return answer((card) => (allHaveIt() ? others(card) : [...others(card), name]), true);
}

export const giveNone = () => column().takesSeveral && answer(() => []);

export async function setAside(aside) {
  const [cards, { view }] = [selected(), state];
  const saved = edit(aside === "skipped" ? "the skip" : "the discard", cards, () => ({ aside }));
  goOn(column().title);
  if (!(await saved)) return;
  view.answered?.(cards);
  if (cards.length > 1) toast(`${counted(cards.length, "image")} ${aside}. U undoes that.`);
}

export const restore = () => edit("the restoring", selected(), (card) => card.aside && {});

/** The suggestions for the targets that the card has no answer for. */
export function unconfirmed(card) {
  const open = Object.entries(card.suggested ?? {}).filter(([title]) => !Object.hasOwn(card.answers, title));
  return isOpen(card) && open.length ? { answers: Object.fromEntries(open) } : null;
}

export const confirm = (cards) => edit("the confirmation", cards.filter(unconfirmed), unconfirmed);

export function confirmSelected() {
  confirm(selected());
  goOn(column().title);
}

export async function addClasses(title = column().title) {
  const text = await ask("Add classes", "Write one name on each line.", h("textarea", { rows: 6, required: "" }), "Add");
  const names = (text ?? "").split("\n").map((line) => line.trim()).filter(Boolean);
  return names.length && act("the new classes", "add-classes", () => ({ column: title, names }));
}

/** `show` brings back a view with its cards. */
export async function undo(show) {
  await inTurn(() => new Promise((resolve) => setTimeout(resolve))); // until the last change has entered the history
  const last = state.history.pop();
  if (!last) return toast("There is nothing to undo.");
  if (last.cards.length) show(last.view, last.screen, last.cards[0]);
  const outcome = await save("undo", () => ({ action: last.action }));
  if (!outcome) return state.history.push(last);
  last.cards.forEach((card) => delete card.decided);
  if (!last.cards.length && !state.cards.length) show(state.view);
  const kept = outcome.refused ? ` ${counted(outcome.refused, "image")} had been changed elsewhere since, and stayed so.` : "";
  toast(`Undid ${last.what}.${kept}`);
  changed();
}
