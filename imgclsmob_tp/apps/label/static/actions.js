// What keys and buttons do to the selected images.

import { ask, byId, counted, h, toast } from "./dom.js";
import { advance, hasBeenSeen, lacks, moveTo, selected, suggestionOf } from "./grid.js";
import { changed, column, inTurn, save, state } from "./server.js";

/** Save a change, and keep what `undo` needs to bring back the screen on which it was made. */
export async function act(what, route, body, cards = []) {
  const { view, cards: screen } = state;
  const outcome = await save(route, body, cards);
  if (outcome && outcome.action !== null) state.history.push({ what, action: outcome.action, view, screen, cards });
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

const goOn = (title) => advance(state.view.isNext ?? ((card) => !card.saving && lacks(card, title)));

/** The cursor moves on at once, for quick typing. It comes back to a refused answer, unless the person has gone on. */
async function answer(change, staysHere) {
  const [{ title }, cards, { view }] = [column(), selected(), state];
  const saved = edit("the label", cards, (card) => ({ answers: { [title]: change(card) }, confirm: view.confirms }));
  if (!staysHere) goOn(title);
  const [next] = selected();
  const outcome = await saved;
  if (outcome && !outcome.refused) view.answered?.(cards);
  const comesBack = !outcome && selected()[0] === next && state.cards.includes(cards[0]) && !byId("search").value;
  if (comesBack) moveTo(state.cards.indexOf(cards[0]));
  return { comesBack };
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

/** Only where one card stands for all the copies of an image does it set them all aside. */
export async function setAside(aside) {
  const [cards, { view }] = [selected(), state];
  if (cards[0]?.twin) return aside === "discarded" && view.decide("accept");
  const saved = edit(aside === "skipped" ? "the skip" : "the discard", cards, (card) => ({ aside, alone: !card.reason }));
  goOn(column().title);
  const outcome = await saved;
  if (!outcome || outcome.refused) return;
  view.answered?.(cards);
  if (cards.length > 1) toast(`${counted(cards.length, "image")} ${aside}. U undoes that.`);
}

export const restore = () => edit("the restoring", selected(), (card) => card.aside && {});

/** Whether the card has a suggestion for the target that is being labelled, and no answer yet. */
export const isUnconfirmed = (card) => lacks(card) && Boolean(suggestionOf(card));

/** It saves the suggestions as they are drawn now, and only those that have been on the screen. */
export function confirm(cards) {
  const { title } = column();
  const seen = new Map(cards.filter((card) => isUnconfirmed(card) && hasBeenSeen(card)).map((card) => [card, suggestionOf(card)]));
  return edit("the confirmation", [...seen.keys()], (card) => lacks(card, title) && { answers: { [title]: seen.get(card) } });
}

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
  if (outcome.action !== null) last.cards.forEach((card) => delete card.decided);
  if (state.view.tab === "history" || (!last.cards.length && !state.cards.length)) show(state.view);
  const kept = outcome.refused ? ` ${counted(outcome.refused, "image")} had been changed elsewhere since, and stayed so.` : "";
  toast(`${outcome.action === null ? "Nothing was undone" : `Undid ${last.what}`}.${kept}`);
  changed();
}
