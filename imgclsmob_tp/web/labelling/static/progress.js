// How good the model is, and what to run next.

import { button, counted, h, name, nothingHere, number, shown, toast } from "./dom.js";
import { showSample } from "./rounds.js";
import { call, changed, state } from "./server.js";
import { refresh } from "./views.js";

const points = (share) => (100 * share).toFixed(1);

const TRENDS = {
  helps: ([low, high]) => ["More labels still help", `The last doubling of the labels cut the error by ${points(low)} to ${points(high)} points.`],
  flat: ([, high]) => ["More labels hardly help", `The last doubling of the labels cut the error by at most ${points(Math.max(0, high))} points. Fine-tuning may gain more.`],
  unclear: ([low, high]) => [
    "Too early to say whether more labels help",
    `The last doubling of the labels changed the error by anything from −${points(high)} to +${points(-low)} points. A larger validation sample narrows that.`,
  ],
  unknown: () => ["Too early to say whether more labels help", "That takes at least 20 training labels, and 20 validation images."],
};

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** Each point has twice the labels of the one before. */
function curve(found) {
  const top = Math.ceil(10 * Math.max(0.01, ...found.map(({ error }) => error))) / 10;
  const x = (place) => 70 + (place * 370) / (found.length - 1);
  const y = (error) => 160 - (150 * error) / top;
  return svg(
    "svg",
    { class: "curve", viewBox: "0 0 470 200", role: "img", "aria-label": "The error by the number of training labels" },
    ...[0, top / 2, top].flatMap((level) => [
      svg("line", { x1: 44, x2: 466, y1: y(level), y2: y(level) }),
      svg("text", { x: 38, y: y(level) + 4, "text-anchor": "end" }, `${Math.round(100 * level)}%`),
    ]),
    svg("polyline", { points: found.map(({ error }, place) => `${x(place)},${y(error)}`).join(" ") }),
    ...found.flatMap(({ labels, error }, place) => [
      svg("circle", { cx: x(place), cy: y(error), r: 4 }),
      svg("text", { x: x(place), y: 178, "text-anchor": "middle" }, number(labels)),
    ]),
    svg("text", { x: 255, y: 196, "text-anchor": "middle" }, "Error, by the number of training labels"),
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
  const [verdict, reason] = TRENDS[found.trend](found.gain);
  return [
    columns.length > 1 && name(found.title, "h3"),
    h(
      "div.row",
      h("div.panel", h("h3", "How good is the model?"), score, !hasOwnValidation && left > 0 && button("Label more random images", showSample)),
      h("div.panel", h("h3", verdict), h("p.soft", reason), found.curve.length > 1 && curve(found.curve)),
    ),
  ];
}

function countPanels() {
  const { labelled, validation, left, skipped, discarded } = state.status;
  const counts = { Labelled: labelled, "Of those, for validation": validation, "Left to label": left, Skipped: skipped, Discarded: discarded };
  return h("div.row", Object.entries(counts).map(([title, count]) => h("div.panel", h("span.figure", number(count)), h("span.soft", title))));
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

export const finish = {
  tab: "finish",
  heading: "What comes next",
  about: () => `Every label is saved in ${shown(state.status.file)}. ${state.isStopped ? "The server has stopped." : "The same command continues here at any time."}`,
  tools: () => [!state.isStopped && button("Stop the server", stop, { primary: true })],
  async load() {
    const { labelled, foreign, validation, commands } = state.status;
    if (!labelled) return { sheet: nothingHere("There are no labels yet", "Label some images, and the command that trains on them appears here.") };
    const split = validation ? `It validates on the ${counted(validation, "image")} marked val in the file.` : "The file has no validation images yet, so it holds some out. If they were chosen for being hard, the error comes out too high.";
    return {
      sheet: [
        countPanels(),
        command("Fit a model in a minute", `Run this in the folder where you started the server. ${split}`, commands.probe),
        command("Or fine-tune a whole network", "This takes longer, and can gain more once there are some hundreds of labels.", commands.train),
        foreign > 0 && h("p.soft", `The file also has ${counted(foreign, "row")} for images outside this data.`),
      ],
    };
  },
};
