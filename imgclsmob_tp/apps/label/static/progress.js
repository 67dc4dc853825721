// How good the model is, and what to run next.

import { button, counted, h, name, nothingHere, number, shown, toast } from "./dom.js";
import { showSample } from "./rounds.js";
import { call, changed, save, state } from "./server.js";
import { isLoading, refresh } from "./views.js";

/** `score` names the figure of a grade or a number, which rises towards 1. Without one, the figure is the error. */
function trendInWords({ trend, gain: [low, high] = [], score }) {
  const amount = (gain) => (score ? gain.toFixed(3) : (100 * gain).toFixed(1));
  const [improved, unit] = score ? [`raised the ${score}`, ""] : ["cut the error", " points"];
  const doubling = "The last doubling of the labels";
  if (trend === "helps") return ["More labels still help", `${doubling} ${improved} by ${amount(low)} to ${amount(high)}${unit}.`];
  if (trend === "flat") return ["More labels hardly help", `${doubling} ${improved} by at most ${amount(Math.max(0, high))}${unit}. Fine-tuning may gain more.`];
  const title = "Too early to say whether more labels help";
  if (trend === "unknown") return [title, "That takes at least 20 training labels, and 20 validation images."];
  const [fall, rise] = score ? [-low, high] : [high, -low];
  return [title, `${doubling} changed the ${score ?? "error"} by anything from −${amount(fall)} to +${amount(rise)}${unit}. A larger validation sample narrows that.`];
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** Each point has twice the labels of the one before. */
function curve({ curve: found, score }) {
  const values = found.map(({ error }) => (score ? 1 - error : error));
  const bottom = Math.floor(10 * Math.min(0, ...values)) / 10;
  const top = score ? 1 : Math.ceil(10 * Math.max(0.01, ...values)) / 10;
  const x = (place) => 70 + (place * 370) / (found.length - 1);
  const y = (value) => 160 - (150 * (value - bottom)) / (top - bottom);
  const title = `The ${score ?? "error"}, by the number of training labels`;
  return svg(
    "svg",
    { class: "curve", viewBox: "0 0 470 200", role: "img", "aria-label": title },
    ...(bottom < 0 ? [bottom, top].concat(bottom > -6 && bottom < -0.1 ? [0] : []) : [0, top / 2, top]).flatMap((level) => [
      svg("line", { x1: 44, x2: 466, y1: y(level), y2: y(level) }),
      svg("text", { x: 38, y: y(level) + 4, "text-anchor": "end" }, score ? level.toFixed(1) : `${Math.round(100 * level)}%`),
    ]),
    svg("polyline", { points: values.map((value, place) => `${x(place)},${y(value)}`).join(" ") }),
    ...found.flatMap(({ labels }, place) => [
      svg("circle", { cx: x(place), cy: y(values[place]), r: 4 }),
      svg("text", { x: x(place), y: 178, "text-anchor": "middle" }, number(labels)),
    ]),
    svg("text", { x: 255, y: 196, "text-anchor": "middle" }, title),
  );
}

function qualityPanels(found) {
  const { hasOwnValidation, left, columns } = state.status;
  const where = hasOwnValidation ? `${counted(found.val, "image")} of the data's validation part` : counted(found.val, "randomly drawn image");
  const score = found.figure
    ? [
        h("span.figure", `${found.figure.value} ${found.figure.title}`),
        found.figure.note && h("p", found.figure.note.replace("95%:", "With 95% confidence, it is from") + "."),
        h("p.soft", `Measured on ${where}, which the model is not fitted to. Images that were chosen for being hard would give a false figure.`),
      ]
    : [
        h("span.figure", "Not known yet"),
        h("p.soft", `An honest figure takes at least 10 training labels and 20 validation images, whose labels differ. There are ${number(found.train)} and ${number(found.val)} so far.`),
      ];
  const [verdict, reason] = trendInWords(found);
  return [
    columns.length > 1 && name(found.title, "h3"),
    h(
      "div.row",
      h("div.panel", h("h3", "How good is the model?"), score, !hasOwnValidation && left > 0 && button("Label more random images", showSample)),
      h("div.panel", h("h3", verdict), h("p.soft", reason), found.curve.length > 1 && curve(found)),
    ),
  ];
}

function countPanels() {
  const { labelled, validation, left, skipped, discarded } = state.status;
  const counts = { Labelled: labelled, "Of those, for validation": validation, "Left to label": left, Skipped: skipped, Discarded: discarded };
  return h("div.row.counts", Object.entries(counts).map(([title, count]) => h("div.panel", h("span.figure", number(count)), h("span.soft", title))));
}

export const progress = {
  tab: "progress",
  heading: "Progress",
  waiting: ["Measuring the model…", "It is fitted to more and more of the labels."],
  about: () => "The model is a linear head on pretrained features. probe tries more features, and may do better.",
  changed() {
    if (progress.isEarly && state.status.isEmbedded) {
      progress.isEarly = false;
      refresh();
    }
  },
  async load() {
    progress.isEarly = !state.status.isEmbedded;
    const { columns } = await call("quality");
    const early = progress.isEarly && h("p.soft", "The model does not know all the images yet, so its figures may change.");
    return { sheet: [countPanels(), early, columns.map(qualityPanels)] };
  },
};

function command(title, text, line) {
  const copy = () => navigator.clipboard.writeText(line).then(() => toast("Copied."), () => toast("Select the command, and copy it."));
  return h("div.panel", h("h3", title), h("p.soft", text), h("div.command", h("code", shown(line)), button("Copy", copy)));
}

async function stop() {
  await call("stop");
  state.isStopped = true;
  changed();
}

function whatIsSaved() {
  const { file, fileProblem, isFileGone, lost } = state.status;
  if (fileProblem || isFileGone || state.failure) return `${shown(file)} is not ready for training. The notice above says why.`;
  const saved = lost ? `${shown(file)} lacks ${counted(lost, "label")} that it had.` : `Every label is saved in ${shown(file)}.`;
  return `${saved} ${state.isStopped ? "The server has stopped." : "The same command continues here at any time."}`;
}

const finishKey = () => JSON.stringify([state.status.revision, state.status.fileProblem]);

export const finish = {
  tab: "finish",
  heading: "What comes next",
  about: whatIsSaved,
  tools: () => [!state.isStopped && button("Stop the server", stop, { primary: true })],
  changed: () => finishKey() !== finish.drawn && !isLoading() && !state.isStopped && refresh(),
  async load() {
    await save("finish", () => ({}));
    finish.drawn = finishKey();
    const { labelled, foreign, missing, validation, hasSavedValidation, commands } = state.status;
    if (!labelled) return { sheet: nothingHere("There are no labels yet", "Label some images, and the command that trains on them appears here.") };
    const split = hasSavedValidation ? `It validates on the ${counted(validation, "image")} marked val in the file.` : "The file has no validation images yet, so it holds some out. If they were chosen for being hard, the error comes out too high.";
    return {
      sheet: [
        countPanels(),
        command("Fit a model in a minute", `Run this in the folder where you started the server. ${split}`, commands.probe),
        command("Or fine-tune a whole network", "This takes longer, and can gain more once there are some hundreds of labels.", commands.train),
        foreign > 0 && h("p.soft", `The file also has ${counted(foreign, "row")} for images outside this data.`),
        missing > 0 && h("p.soft", `${counted(missing, "row")} without a photo ${missing === 1 ? "is" : "are"} set aside. Each comes back with its photo, also under a new name, at the next start.`),
      ],
    };
  },
};
