// The views that offer images without a label.

import { confirm, unconfirmed } from "./actions.js";
import { button, counted, nothingHere, number, toast } from "./dom.js";
import { areShown, isOpen, moveTo, selected, selection } from "./grid.js";
import { call, inTurn, state } from "./server.js";
import { isLoading, show } from "./views.js";

const MOST_PASSED = 2000;

/** `request` is what the server is asked for. Images that are left without a label do not come again at once. */
function offering(heading, request, about, nothingLeft) {
  let passed = [];
  const view = {
    tab: "label",
    waiting: ["Choosing images…", "This takes a moment."],
    heading,
    about,
    async load() {
      const { cards } = await call("round", { ...request, passed });
      return { cards, sheet: nothingLeft() };
    },
    turn() {
      passed = [...passed, ...state.cards.filter(isOpen).map((card) => card.image)].slice(-MOST_PASSED);
      show(view);
    },
    async enter() {
      if (isLoading() || !areShown()) return;
      const { cards } = state;
      await inTurn(() => {});
      const suggested = cards.filter(unconfirmed);
      if (isLoading() || cards !== state.cards || (suggested.length && !(await confirm(suggested)))) return;
      const open = cards.findIndex((card) => isOpen(card) && !Object.keys(card.answers).length);
      if (cards !== state.cards || isLoading()) return;
      if (open < 0) return show(view);
      if (!suggested.length) toast("Label or skip the rest first. PgDn shows other images.");
      moveTo(open);
    },
    tools() {
      const count = state.cards.filter(unconfirmed).length;
      const isWaiting = !count && state.cards.some((card) => isOpen(card) && !Object.keys(card.answers).length);
      const canImprove = state.cards.some((card) => card.reason === "any") && state.status.embedded && state.status.left > 100;
      return [
        view !== mainRound && button("Back", view.back, { key: "Esc" }),
        state.cards.length && button(canImprove ? "Let the model choose" : "Other images", view.turn, { key: "PgDn" }),
        state.cards.length &&
          button(count ? `Confirm ${counted(count, "suggestion")}` : "Next screen", view.enter, { key: "Enter", primary: true, disabled: isWaiting }),
      ];
    },
  };
  return view;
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

export function showMoreLike(image = selected()[0]?.image, what = "this image") {
  if (image === undefined) return;
  const about = () => "The closest come first. Label them as usual.";
  const nothingLeft = () => nothingHere("No images are left", "All others have a label, or belong to the random sample.");
  show(withWayBack(offering(`More like ${what}`, { like: image }, about, nothingLeft)));
}
