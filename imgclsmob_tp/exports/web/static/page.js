// The page's script, and an example of how to use classifier.js.

import { Classifier } from "./classifier.js";

const [status, about, input, result, photo, answers] = ["status", "about", "file", "result", "photo", "answers"].map(
  (id) => document.getElementById(id),
);
let classifier;
let latestFile;

function say(text, isError = false) {
  status.textContent = text;
  status.classList.toggle("error", isError);
}

/** Names stay text, and their control characters are shown rather than obeyed. */
function element(tag, text = "", className = "") {
  const escape = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  const textContent = text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
  return Object.assign(document.createElement(tag), { textContent, className });
}

function rows({ top = [], labels, value, interval }) {
  const number = (each) => each.toLocaleString("en", { maximumSignificantDigits: 7 });
  const lines = top.map(({ name, probability }) => {
    const row = element("div", "", "row");
    const bar = Object.assign(element("progress"), { value: probability });
    row.append(element("span", name), element("span", `${(100 * probability).toFixed(1)}%`), bar);
    return row;
  });
  if (labels) lines.unshift(element("p", labels.join(", ") || "No label", "value"));
  if (value !== undefined) lines.push(element("p", number(value), "value"));
  if (interval) lines.push(element("p", `Likely from ${number(interval[0])} to ${number(interval[1])}`, "soft"));
  return lines;
}

function show(prediction) {
  answers.replaceChildren();
  if (prediction.unknown) answers.append(element("p", "Unknown: this is unlike the training images.", "warning"));
  for (const { target } of classifier.description.answers) {
    answers.append(...(target ? [element("h2", target), ...rows(prediction.targets[target])] : rows(prediction)));
  }
}

async function classify(file) {
  if (!file || !classifier) return;
  latestFile = file;
  result.hidden = true;
  say("Classifying…");
  try {
    const began = performance.now();
    const prediction = await classifier.classify(file);
    if (file !== latestFile) return;
    say(`${file.name} took ${Math.round(performance.now() - began)} ms.`);
    URL.revokeObjectURL(photo.src);
    photo.src = URL.createObjectURL(file);
    show(prediction);
    result.hidden = false;
  } catch (error) {
    if (file === latestFile) say(`${file.name}: ${error.message}`, true);
  }
}

input.addEventListener("change", () => classify(input.files[0]));
addEventListener("paste", (event) => classify(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  classify(event.dataTransfer.files[0]);
});

try {
  say("Loading the model…");
  const ort = await import("./onnxruntime-web/ort.js").catch(() => {
    throw new Error("This page needs the folder onnxruntime-web beside it. Install npm, and export the model again.");
  });
  classifier = await Classifier.load(ort);
  about.textContent = `${classifier.description.model} runs in this browser. Your photos are not uploaded.`;
  input.disabled = false;
  say("The model is ready.");
} catch (error) {
  say(error.message, true);
}
