// The views that offer images without a label.

import { confirm, isUnconfirmed } from "./actions.js";
import { button, counted, h, name, nothingHere, number, toast } from "./dom.js";
import { areShown, bringIntoView, hasBeenSeen, inWords, lacks, moveTo, selected, selection } from "./grid.js";
import { call, column, imageUrl, inNamesOfNow, inTurn, state } from "./server.js";
import { isLoading, show } from "./views.js";

const MOST_PASSED = 2000;

/** `request` is what the server is asked for. Images that are left without a label do not come again at once. */
function offering(heading, request, about, nothingLeft) {
  let passed = [];
  let found = {};
  const view = {
    tab: "label",
    waiting: ["Choosing images…", "This takes a moment."],
    heading,
    about,
    async load() {
      found = await call("round", { ...request, passed, column: state.column });
      state.column = found.column ?? state.column;
      return { ...found, sheet: nothingLeft() };
    },
    example: () => (found.example ? exampleOf(found.example, found.renamings) : undefined),
    turn() {
      passed = [...passed, ...state.cards.filter((card) => lacks(card)).map((card) => card.image)].slice(-MOST_PASSED);
      show(view);
    },
    async enter() {
      if (isLoading() || !areShown()) return;
      const { cards } = state;
      const suggested = cards.filter((card) => isUnconfirmed(card) && hasBeenSeen(card) && !card.saving);
      if (suggested.length ? !(await confirm(suggested)) : await inTurn(() => {})) return;
      if (cards !== state.cards || isLoading()) return;
      const open = cards.findIndex((card) => lacks(card));
      if (open < 0) return show(view);
      if (!suggested.length && !isUnconfirmed(cards[open])) toast("Label or skip the rest first. PgDn shows other images.");
      moveTo(open);
      bringIntoView(open);
    },
    tools() {
      const count = state.cards.filter((card) => isUnconfirmed(card) && hasBeenSeen(card)).length;
      const isWaiting = !state.cards.some(isUnconfirmed) && state.cards.some((card) => lacks(card));
      const next = state.cards.some(isUnconfirmed) ? "Show the rest" : "Next screen";
      const canImprove = state.cards.some((card) => card.reason === "any") && state.status.embedded && state.status.left > 100;
      return [
        view !== mainRound && button("Back", view.back, { key: "Esc" }),
        state.cards.length && button(canImprove ? "Let the model choose" : "Other images", view.turn, { key: "PgDn" }),
        state.cards.length &&
          button(count ? `Confirm ${counted(count, "suggestion")}` : next, view.enter, { key: "Enter", primary: true, disabled: isWaiting }),
      ];
    },
  };
  return view;
}

function exampleOf(card, seen) {
  const answers = inNamesOfNow(card.answers, seen);
  const label = Object.hasOwn(answers, column().title) ? inWords(answers[column().title]) : "No label yet";
  return h("figure", h("img", { src: imageUrl(card.image), alt: card.file }), h("figcaption", name(label)));
}

function aboutTheRound() {
  const reasons = new Set(state.cards.map((card) => card.reason));
  const left = `${number(state.status.left)} left.`;
  if (!state.cards.length) return "";
  if (reasons.has("doubted")) return `These teach the model most. Correct the wrong ones, then confirm. ${left}`;
  if (reasons.has("typical")) return `These are typical images from all over the data. ${left}`;
  return state.status.isEmbedded ? left : `These are drawn at random until the model has seen the images. ${left}`;
}

const finishButton = () => button("Finish", () => document.querySelector("[data-view=finish]").click(), { primary: true });

export const mainRound = offering("Label these next", {}, aboutTheRound, () =>
  nothingHere("Nothing is left to label", "Every image has a label, or has been set aside. The review may still find mistakes.", finishButton()),
);

function withWayBack(view) {
  const { view: earlier, cards } = state;
  const card = cards[selection.cursor];
  return Object.assign(view, { back: () => (cards.length ? show(earlier, cards, card) : show(earlier)) });
}

export function showSample() {
  const about = () => "These measure the model. They have no suggestions, which would sway you and flatter its score.";
  const nothingLeft = () => nothingHere("The random sample is complete", "All of its images have been labelled or set aside.");
  show(withWayBack(offering("The random sample", { only_sample: true }, about, nothingLeft)));
}

/** `className` says which of the image's classes is looked for. */
export function showMoreLike(image = selected()[0]?.image, className) {
  if (image === undefined) return;
  const about = () => "The closest come first. Correct those that are of another kind, then confirm.";
  const nothingLeft = () => nothingHere("No images are left", "All others have a label, or belong to the random sample.");
  show(withWayBack(offering(`More like ${className ? `“${className}”` : "this image"}`, { like: image, name: className }, about, nothingLeft)));
}
