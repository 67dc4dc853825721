// The labels that images have had before, each of which can be put back.

import { edit } from "./actions.js";
import { button, counted, h, name, nothingHere } from "./dom.js";
import { captions, inWords } from "./grid.js";
import { state } from "./server.js";
import { paged } from "./views.js";

const BY = { page: "on this page", outside: "by another program", data: "with the photo" };

function earlierLabel(card, { title, answer, by, time, isLost }) {
  const isBack = Object.hasOwn(card.answers, title) && inWords(card.answers[title]) === inWords(answer);
  const putBack = () => card.saving || edit("the restoring", [card], () => ({ answers: { [title]: answer }, alone: true }));
  const when = new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
  const text = name(`${state.status.columns.length > 1 ? `${title}: ` : ""}${inWords(answer)}`, "b");
  return h(
    isLost && !isBack ? "div.earlier.lost" : "div.earlier",
    h("div", text, h("small.soft", `Changed ${BY[by]}, ${when}`)),
    isBack ? h("span.verdict", "✓ Back") : button("Put back", putBack),
  );
}

export function history() {
  const view = paged("history", {}, nothingHere("No label has been replaced", "A label that is changed or removed, here or in another program, can be put back from here."));
  return Object.assign(view, {
    tab: "history",
    heading: "History",
    layout: "findings",
    about: () => view.total() > 0 && `${counted(view.total(), "image")} had other labels before. The latest changes come first.`,
    body: (card) => [captions(card), h("div.earlier-labels", card.earlier.map((own) => earlierLabel(card, own)))],
  });
}
