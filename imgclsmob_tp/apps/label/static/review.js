// The audit's findings, to accept or reject.

import { edit } from "./actions.js";
import { button, h, name, nothingHere, number } from "./dom.js";
import { advance, inWords, selected } from "./grid.js";
import { call, changed, inNamesOfNow, state } from "./server.js";
import { isLoading, refresh, show } from "./views.js";

const labelOf = (card) => Object.values(card.answers).map(inWords).join("; ") || "no label";
const doubted = (card) => Object.keys(card.likelier)[0];
const likelier = (card) => inNamesOfNow(card.likelier, card.renamings);
const answersIn = (answers, title) => (Object.hasOwn(answers, title) ? { [title]: answers[title] } : {});
const twinOf = (card) => ({ twin: card.twin.image, twin_version: card.twin.version });

function sizeOf({ size: { width, height, bytes } }) {
  return `${width}×${height}, ${bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`}`;
}

function pairNote({ answers, twin }) {
  const titles = Object.keys(answers);
  const differs = (title) => Object.hasOwn(twin.answers, title) && inWords(twin.answers[title]) !== inWords(answers[title]);
  if (titles.some(differs)) return h("p.conflict", "Their labels differ. The left one's stays, so swap if it is wrong.");
  return titles.some((title) => !Object.hasOwn(twin.answers, title)) && h("p.soft", "The left one gets the right one's label.");
}

/** What a finding rests on. Once that has changed elsewhere, the finding can no longer be decided as it is drawn. */
function basisOf(card) {
  const of = (own) => (own.likelier ? [answersIn(own.answers, doubted(own)), answersIn(own.confirmed, doubted(own))] : [own.answers]);
  return [card, card.twin].filter(Boolean).sort((a, b) => a.image - b.image).map((own) => [own.aside, ...of(own)]);
}

function isOutdated(card) {
  const before = card.basis.map(([aside, ...answers]) => [aside, ...answers.map((own) => inNamesOfNow(own, card.renamings))]);
  return !card.decided && !card.saving && JSON.stringify(before) !== JSON.stringify(basisOf(card));
}

const isOpen = (card) => !card.decided && !card.saving && !isOutdated(card);

const KINDS = {
  labels: {
    title: "Wrong labels",
    about: "The model disagrees with these labels. The likeliest mistakes come first.",
    none: "The model agrees with every label that has not been confirmed.",
    describe(card) {
      const title = doubted(card);
      const [given, other] = [inNamesOfNow(card.basis[0][1], card.renamings), likelier(card)].map((own) => inWords(own[title] ?? []));
      return h("div", name(`${state.status.columns.length > 1 ? `${title}: ` : ""}${given} → ${other}?`, "b"));
    },
    accept: ["Change", (card) => ({ answers: likelier(card), confirm: true })],
    reject: ["Keep label", (card) => ({ answers: answersIn(card.answers, doubted(card)), confirm: true, alone: true })],
  },
  duplicates: {
    title: "Duplicates",
    about: "Each pair looks like one image. The better copy starts on the left.",
    none: "No two images look like copies of each other.",
    describe: (card) => [
      h("div", [card.twin, card].map((own) => h("span", name(labelOf(own), "b"), name(own.file.split("/").pop(), "span.soft.file"), h("span.soft", sizeOf(own))))),
      isOpen(card) && pairNote(card),
    ],
    accept: ["Discard right", (card) => ({ aside: "discarded", ...twinOf(card) })],
    reject: ["Keep both", (card) => ({ keep: card.twin.image, ...twinOf(card) })],
  },
  outliers: {
    title: "Outliers",
    about: "These are unlike all other images, and may not belong in the data.",
    none: "No image stands apart from the others.",
    describe: (card) => h("div", name(labelOf(card), "b")),
    accept: ["Discard", () => ({ aside: "discarded", alone: true })],
    reject: ["Keep", (card) => ({ keep: card.image })],
  },
};

function swap(card) {
  if (!isOpen(card)) return;
  const { twin, basis, renamings, ...own } = card;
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
    isNext: isOpen,
    about: () => kind.about,
    answered(cards) {
      cards.forEach((card) => (card.decided = true));
      changed();
    },
    async decide(choice, cards = selected()) {
      cards = cards.filter(isOpen);
      if (!cards.length) return;
      // The change is worked out now, from what is drawn.
      const changes = new Map(cards.map((card) => [card, kind[choice][1](card)]));
      const saved = edit("the decision", cards, (card) => changes.get(card));
      advance(isOpen);
      const outcome = await saved;
      if (outcome) outcome.refused ? refresh() : view.answered(cards);
    },
    body(card) {
      const choice = (which, key) => button(kind[which][0], () => view.decide(which, [card]), { key });
      const controls = [choice("accept", "Y"), choice("reject", "N"), card.twin && button("Swap", () => swap(card))];
      const now = card.twin ? "" : `: ${card.aside || labelOf(card)}`;
      const result = card.decided ? name(verdict(card), "span.verdict") : isOutdated(card) && name(`Changed elsewhere${now}`, "span.conflict");
      return h("div.finding", kind.describe(card), h("div", result || controls));
    },
    enter: () => isLoading() || refresh(),
    tools() {
      const decided = state.cards.filter((card) => card.decided || isOutdated(card)).length;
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
      const cards = found.cards[kindName].map((card) => Object.assign(card, { basis: basisOf(card) }));
      return { cards, renamings: found.renamings, sheet: nothingHere("Nothing to review here", kind.none) };
    },
  };
  return view;
}

export const review = () => findings("labels");
