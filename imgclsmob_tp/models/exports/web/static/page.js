// The page's script, and an example of how to use classifier.js.

import { Classifier } from "./classifier.js";

const MOST_CARDS = 60;
const [status, about, input, answers] = ["status", "about", "file", "answers"].map((id) => document.getElementById(id));

function say(text, isError = false) {
  status.textContent = text;
  status.classList.toggle("error", isError);
}

/** Names stay text, and their control characters are shown rather than obeyed. */
function element(tag, text = "", className = "") {
  const escape = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  const textContent = text.replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu, escape);
  return Object.assign(document.createElement(tag), { textContent, className });
}

function rows({ top = [], labels, value, interval, coverage }) {
  const number = (each) => each.toLocaleString("en", { maximumSignificantDigits: 7 });
  const lines = top.map(({ name, probability }) => {
    const row = element("div", "", "row");
    const bar = Object.assign(element("progress"), { value: probability });
    row.append(element("span", name), element("span", `${(100 * probability).toFixed(1)}%`), bar);
    return row;
  });
  if (labels) lines.unshift(element("p", labels.join(", ") || "No label", "value"));
  if (value !== undefined) lines.push(element("p", number(value), "value"));
  if (interval) {
    lines.push(element("p", `${Math.round(100 * coverage)}% interval: ${interval.map(number).join(" to ")}`, "soft"));
  }
  return lines;
}

function answerRows(prediction, description) {
  if (prediction.label !== undefined) {
    const [score, threshold] = [prediction.unknown_score, description.calibration.unknown_threshold];
    return [
      element("p", prediction.label, prediction.unknown ? "value warning" : "value"),
      element("p", `The score is ${score.toPrecision(3)}, and the threshold ${threshold.toPrecision(3)}.`, "soft"),
    ];
  }
  const lines = description.answers.flatMap(({ target }) =>
    target ? [element("h3", target), ...rows(prediction.targets[target])] : rows(prediction),
  );
  if (prediction.unknown) lines.unshift(element("p", "Unknown: this is unlike the training images.", "warning"));
  else if (prediction.accepted === false) {
    lines.unshift(element("p", "Not accepted: the model is not sure enough.", "warning"));
  }
  return lines;
}

/** A photo waits for the model and for the photos before it, so that only one is in memory at its full size. */
function addCard(file) {
  const [card, waiting] = [element("section", "", "card"), element("p", "Classifying…", "soft")];
  card.append(element("h2", file.name), waiting);
  queue = queue.then(async () => {
    try {
      const classifier = await loading;
      waiting.replaceWith(...answerRows(await classifier.classify(file), classifier.description));
      const photo = Object.assign(element("img"), { alt: "", src: URL.createObjectURL(file) });
      photo.onload = () => URL.revokeObjectURL(photo.src);
      card.prepend(photo);
    } catch (error) {
      waiting.replaceWith(element("p", error.message, "warning"));
    }
  });
  return card;
}

function classifyAll(files) {
  answers.prepend(...[...files].slice(0, MOST_CARDS).map(addCard));
  while (answers.children.length > MOST_CARDS) answers.lastChild.remove();
  if (files.length > MOST_CARDS) say(`This page takes the first ${MOST_CARDS} of those ${files.length} photos.`);
  else if (files.length && !input.disabled) say("");
}

async function load() {
  say("Loading the model…");
  const ort = await import("./onnxruntime-web/ort.js").catch(() => {
    throw new Error("This page needs the folder onnxruntime-web beside it. Install npm, and export the model again.");
  });
  const classifier = await Classifier.load(ort);
  about.textContent = `${classifier.description.model} runs in this browser. Your photos are not uploaded.`;
  input.disabled = false;
  say("The model is ready.");
  return classifier;
}

const loading = load();
let queue = loading.catch((error) => say(error.message, true));

input.addEventListener("change", () => {
  classifyAll(input.files);
  input.value = ""; // so that the same photo can be chosen again
});
addEventListener("paste", (event) => classifyAll(event.clipboardData.files));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  classifyAll(event.dataTransfer.files);
});
