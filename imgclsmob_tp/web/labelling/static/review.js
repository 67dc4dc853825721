// The audit's findings, to accept or reject.

import { edit } from "./actions.js";
import { button, h, name, nothingHere, number } from "./dom.js";
import { advance, inWords, selected } from "./grid.js";
import { call, changed, state } from "./server.js";
import { isLoading, refresh, show } from "./views.js";

const labelOf = (card) => Object.values(card.answers).map(inWords).join("; ") || "no label";
const doubted = (card) => Object.entries(card.likelier)[0];

const KINDS = {
  labels: {
    title: "Wrong labels",
    about: "The model disagrees with these labels. The likeliest mistakes come first.",
    none: "The model agrees with every label that has not been confirmed.",
    describe(card) {
      const [title, likelier] = doubted(card);
      const given = (card.before ??= inWords(card.answers[title] ?? []));
      return name(`${state.status.columns.length > 1 ? `${title}: ` : ""}${given} → ${inWords(likelier)}?`, "b");
    },
    accept: ["Change", (card) => ({ answers: card.likelier, confirm: true })],
    reject: ["Keep label", () => ({ confirm: true })],
  },
  duplicates: {
    title: "Duplicates",
    about: "Each pair looks like one image. Discarding one keeps it out of the labels file.",
    none: "No two images look like copies of each other.",
    describe: (card) => [card.twin, card].map((own) => h("span", name(labelOf(own), "b"), name(own.file.split("/").pop(), "span.soft"))),
    accept: ["Discard right", () => ({ aside: "discarded", alone: true })],
    reject: ["Keep both", (card) => ({ keep: card.twin.image })],
  },
  outliers: {
    title: "Outliers",
    about: "These are unlike all other images, and may not belong in the data.",
    none: "No image stands apart from the others.",
    describe: (card) => name(labelOf(card), "b"),
    accept: ["Discard", () => ({ aside: "discarded" })],
    reject: ["Keep", (card) => ({ keep: card.image })],
  },
};

function swap(card) {
  const { twin, ...own } = card;
  Object.assign(card, twin, { twin: own });
  changed();
}

function findings(kindName) {
  const kind = KINDS[kindName];
  const verdict = (card) => (card.aside ? `✓ ${card.aside === "skipped" ? "Skipped" : "Discarded"}` : card.twin ? "✓ Kept both" : `✓ Saved as ${labelOf(card)}`.replace("Saved as no label", "Kept"));
  let counts = {};
  let hasWaited = false;
  const view = {
    tab: "review",
    heading: "Review",
    layout: kindName === "duplicates" ? "findings pairs" : "findings",
    waiting: ["Looking for mistakes…", "Each label is checked by a model that has not seen it."],
    confirms: true,
    isNext: (card) => !card.decided && !card.saving,
    about: () => kind.about,
    answered(cards) {
      cards.forEach((card) => (card.decided = true));
      changed();
    },
    async decide(choice, cards = selected()) {
      const saved = edit("the decision", (cards = cards.filter((card) => !card.decided)), kind[choice][1]);
      advance(view.isNext);
      const outcome = await saved;
      if (outcome) outcome.refused ? refresh() : view.answered(cards);
    },
    body(card) {
      const choice = (which, key) => button(kind[which][0], () => view.decide(which, [card]), { key });
      const controls = [choice("accept", "Y"), choice("reject", "N"), card.twin && button("Swap", () => swap(card))];
      return h("div.finding", h("div", kind.describe(card)), h("div", card.decided ? name(verdict(card), "span.verdict") : controls));
    },
    enter: () => isLoading() || refresh(),
    tools() {
      const decided = state.cards.filter((card) => card.decided).length;
      const tabs = Object.entries(KINDS).map(([own, { title }]) => {
        const count = own in counts ? ` (${number(counts[own] - (own === kindName ? decided : 0))})` : "";
        return button(title + count, () => show(findings(own)), { selected: own === kindName });
      });
      return [...tabs, decided > 0 && button("Look again", view.enter, { key: "Enter", primary: true })];
    },
    changed() {
      if (hasWaited && state.status.canReview) {
        hasWaited = false;
        refresh();
      }
    },
    async load() {
      hasWaited = !state.status.canReview;
      if (hasWaited) return { sheet: nothingHere("The review is not ready", "It starts by itself once all images have been embedded and compared.") };
      const found = await call("review", { refit: kindName === "labels" });
      counts = found.counts;
      return { cards: found.cards[kindName], sheet: nothingHere("Nothing to review here", kind.none) };
    },
  };
  return view;
}

export const review = () => findings("labels");
