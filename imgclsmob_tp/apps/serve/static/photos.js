// Sends each chosen photo to /predict, and shows its answer. Names enter the page only as text.

const MOST_CARDS = 60;
const [NO_TOKEN, WRONG_TOKEN] = ["Enter the server's token.", "The token is wrong."];
const [about, token, drop, files, answers] = ["about", "token", "drop", "files", "answers"].map((id) =>
  document.getElementById(id),
);
const columns = document.getElementById("columns");

let threshold; // of the model's gate, once the server has told it
let takesCases; // likewise. If so, the photos that are chosen together get one answer

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A browser hides control characters, and obeys those that reverse the text around them. */
function shown(name) {
  const controls = /[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu;
  return name.replace(controls, (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

async function ask(route, options = {}) {
  const given = token?.value.trim();
  if (token && !given) throw new Error(NO_TOKEN);
  // The server's token is printable ASCII, and a browser refuses to send some other characters.
  if (/[^ -~]/.test(given ?? "")) throw new Error(`${WRONG_TOKEN} It has a character that no token can have.`);
  const headers = given ? { Authorization: `Bearer ${given}` } : {};
  const reply = await fetch(route, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Check that it is still running.");
  });
  if (reply.status === 401) throw new Error(token ? WRONG_TOKEN : "The server now needs a token. Reload this page.");
  const content = await reply.json().catch(() => ({ detail: `The server answered with status ${reply.status}.` }));
  if (!reply.ok) throw new Error(content.detail);
  return content;
}

function say(text, isAlert = false) {
  Object.assign(about, { textContent: shown(text), className: isAlert ? "alert" : "soft" });
}

/** fetch fails on a file that it cannot read just as it does without a server, so the file is tried first. */
async function checkReadable(file) {
  const reader = file.stream().getReader();
  await reader.read().catch(() => {
    throw new Error("The browser cannot read this. If it is a folder, open it and drop the photos in it.");
  });
  await reader.cancel();
}

/** A category is typed or picked, so that a new one can be given too. */
function showColumns(described) {
  described.forEach(({ name, kind, categories = [] }, number) => {
    const input = element("input", { name, autocomplete: "off", ...(kind === "number" && { type: "number", step: "any" }) });
    const options = categories.filter(Boolean).map((value) => element("option", { value }));
    if (options.length) input.setAttribute("list", `categories${number}`);
    columns.append(element("label", {}, shown(name), input, element("datalist", { id: `categories${number}` }, ...options)));
  });
  columns.hidden = false;
}

/** The names and values of the fields. A browser gives no value for text that is no number, so that is refused. */
function givenColumns() {
  return [...document.querySelectorAll("#columns input")].map(({ name, value, validity }) => {
    if (validity.badInput) throw new Error(`The value of ${name} is not a number. Correct it, or leave it empty.`);
    return [name, value];
  });
}

async function describeModel() {
  try {
    const { model, classes, targets, runtime, calibration, pool_groups, input_columns } = await ask("model");
    const knows = targets ? targets.map(({ name }) => name).join(", ") : `${classes.length.toLocaleString()} classes`;
    threshold = calibration?.unknown_threshold;
    takesCases = Boolean(pool_groups);
    if (input_columns && columns.hidden) showColumns(input_columns);
    const how = takesCases ? " It gives one answer for a case, so choose all the photos of one case together." : "";
    say(`${model}: ${calibration?.judges ? `${classes[0]} or unknown` : knows}. It runs through ${runtime}.${how}`);
  } catch (error) {
    say(error.message, error.message !== NO_TOKEN);
  }
}

function targetRows({ top = [], labels, value, interval, coverage }) {
  const digits = (number) => number.toLocaleString(undefined, { maximumSignificantDigits: 4 });
  if (value !== undefined) {
    const range = interval ? ` (${Math.round(100 * coverage)}% interval: ${interval.map(digits).join(" to ")})` : "";
    return [element("div", { className: "rank chosen" }, digits(value) + range)];
  }
  const rows = top.map(({ label, name, probability }, rank) =>
    element(
      "div",
      { className: (labels ? labels.includes(label) : rank === 0) ? "rank chosen" : "rank" },
      element("span", {}, shown(name)),
      element("span", {}, `${(100 * probability).toFixed(1)}%`),
      element("progress", { value: probability, ariaHidden: "true" }),
    ),
  );
  return labels ? [element("p", {}, `Labels: ${shown(labels.join(", ")) || "none"}`), ...rows] : rows;
}

/** A one-class model gives no probability. */
function verdictRows({ label, unknown, unknown_score: score }) {
  const limit = threshold ? ` A part is unknown above ${threshold.toPrecision(3)}.` : "";
  return [
    element("div", { className: `rank chosen${unknown ? " alert" : ""}` }, element("span", {}, shown(label))),
    element("p", { className: "soft" }, `The score is ${score.toPrecision(3)}.${limit}`),
  ];
}

function showHeatmap(card, source) {
  const alt = "Where the image is unlike the good parts";
  const heatmap = element("img", { className: "heatmap", src: source, alt, title: alt });
  card.prepend(element("div", { className: "pair" }, ...card.querySelectorAll("img"), heatmap));
}

function answerRows(answer) {
  if (answer.label !== undefined) return verdictRows(answer);
  const alert = (text) => element("p", { className: "alert" }, text);
  const named = Object.entries(answer.targets ?? {});
  return [
    ...(answer.unknown ? [alert("Unknown: unlike the training images.")] : []),
    ...(answer.accepted === false && !answer.unknown ? [alert("Not accepted: the model is not sure enough.")] : []),
    ...(answer.notes ?? []).map((note) => alert(shown(note))),
    ...targetRows(answer),
    ...named.flatMap(([name, own]) => [element("h3", {}, shown(name)), ...targetRows(own)]),
  ];
}

function pictureOf(file) {
  const picture = element("img", { alt: "", src: URL.createObjectURL(file) });
  picture.onload = () => URL.revokeObjectURL(picture.src);
  picture.onerror = () => picture.remove(); // the server reads formats that a browser cannot show
  return picture;
}

function formOf(photos, fields) {
  const form = new FormData();
  fields.forEach(([name, value]) => form.append(name, value));
  photos.forEach((photo) => form.append("file", photo));
  return form;
}

/** One card, for one photo or for all the photos of a case. */
async function classify(photos) {
  const pictures = photos.map(pictureOf);
  const top = takesCases ? element("div", { className: "case" }, ...pictures) : pictures[0];
  const title = element("h2", {}, shown(photos.map(({ name }) => name).join(", ")));
  const waiting = element("p", { className: "soft" }, "Classifying…");
  answers.prepend(element("section", { className: "card" }, top, title, waiting));
  answers.children[MOST_CARDS]?.remove();
  try {
    const fields = givenColumns();
    const values = fields.map(([name, value]) => `${name}: ${value || "not known"}`).join(", ");
    if (values) title.after(element("p", { className: "soft" }, shown(values)));
    await Promise.all(photos.map(checkReadable));
    const body = takesCases || values ? formOf(photos, fields) : photos[0];
    const [answer] = await ask("predict?heatmap", { method: "POST", body });
    if (answer.heatmap) showHeatmap(waiting.parentElement, answer.heatmap);
    waiting.replaceWith(...answerRows(answer));
  } catch (error) {
    waiting.replaceWith(element("p", { className: "alert" }, shown(error.message)));
  }
}

async function classifyAll(given) {
  const chosen = [...given];
  if (takesCases === undefined) await describeModel();
  if (takesCases && chosen.length) return classify(chosen);
  if (chosen.length > MOST_CARDS) {
    say(`This page takes the first ${MOST_CARDS} photos. For more, use the predict command.`, true);
  }
  for (const photo of chosen.slice(0, MOST_CARDS).reverse()) classify([photo]);
}

files.addEventListener("change", () => {
  classifyAll(files.files);
  files.value = ""; // so that the same photo can be chosen again
});
document.addEventListener("paste", (event) => classifyAll(event.clipboardData.files));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  drop.classList.add("over");
});
document.addEventListener("dragleave", () => drop.classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  classifyAll(event.dataTransfer.files);
});
token?.addEventListener("change", describeModel);
describeModel();
