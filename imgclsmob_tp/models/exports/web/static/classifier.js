// Runs an imgclsmob-tp web export on onnxruntime-web. classifier.d.ts has the types, and an example.

import { prepare } from "./prepare.js";

export class Classifier {
  #ort;
  #session;
  #lastRun = Promise.resolve();

  static async load(ort, folder = new URL(".", import.meta.url)) {
    const base = new URL(String(folder).replace(/\/?$/, "/"), globalThis.location?.href);
    const response = await fetch(new URL("model.json", base), { cache: "no-store" });
    if (!response.ok) throw new Error(`${response.url} could not be loaded (status ${response.status}).`);
    const description = await response.json();
    const model = await weights(base, description.files["model.onnx"]);
    return new Classifier(ort, await ort.InferenceSession.create(new Uint8Array(model)), description);
  }

  constructor(ort, session, description) {
    this.#ort = ort;
    this.#session = session;
    this.description = description;
  }

  prepare(image) {
    return prepare(image, this.description.preprocessing);
  }

  async classify(image, { top = 5 } = {}) {
    const { preprocessing, answers } = this.description;
    const images = new this.#ort.Tensor("uint8", await this.prepare(image), [1, ...preprocessing.size, 3]);
    // A session runs one image at a time, so calls that overlap take turns.
    const run = this.#lastRun.then(() => this.#session.run({ images }));
    this.#lastRun = run.catch(() => {});
    const outputs = await run;
    if (!outputs.logits.data.every(Number.isFinite)) throw new Error("The model's output is not finite.");

    const named = answers.map((each) => [each.target, answer(each, outputs, top)]);
    // A one-class model has no answer but its gate's.
    const first = named[0]?.[1] ?? { label: outputs.unknown.data[0] ? "unknown" : this.description.classes[0] };
    const prediction = answers[0]?.target ? { targets: Object.fromEntries(named) } : first;
    if (outputs.accepted) prediction.accepted = Boolean(outputs.accepted.data[0]);
    if (outputs.unknown) {
      prediction.unknown = Boolean(outputs.unknown.data[0]);
      prediction.unknown_score = outputs.unknown_score.data[0];
    }
    if (outputs.patch_distances) {
      const { dims, data } = outputs.patch_distances;
      const row = (_, index) => Array.from(data.subarray(index * dims[2], (index + 1) * dims[2]));
      prediction.patch_distances = Array.from({ length: dims[1] }, row);
    }
    return { file: image instanceof File ? image.name : null, ...prediction };
  }

  release() {
    return this.#session.release();
  }
}

/** The weights that have the description's hash. Those of another export would answer under the wrong class names. */
async function weights(base, hash) {
  const url = new URL(`model.onnx?${hash}`, base); // a cache may keep each export's weights, under its own address
  const integrity = `sha256-${btoa(hash.replace(/../g, (byte) => String.fromCharCode(parseInt(byte, 16))))}`;
  const bytes = async (cache) => (await fetch(url, { integrity, cache })).arrayBuffer();
  try {
    // An upload that was half done may have left other weights in the cache.
    return await bytes("default").catch(() => bytes("reload"));
  } catch (cause) {
    const problem = "model.onnx could not be loaded, or is of another export than model.json.";
    throw new Error(`${problem} Reload the page once the whole folder is on the server.`, { cause });
  }
}

/** One target's answer, from those of its outputs that the model has. */
function answer({ classes, class_names, independent, coverage, outputs: names }, outputs, count) {
  const { probabilities, decisions, value, interval } = Object.fromEntries(
    Object.entries(names).map(([name, output]) => [name, Array.from(outputs[output].data)]),
  );
  if (!probabilities) return { value: value[0], ...(interval && { interval, coverage }) };
  // Probabilities near 1 round to the same number, so the logits rank the classes where each has its own.
  const scores = independent ? outputs.logits.data : probabilities;
  // Under a threshold, the chosen one of two classes comes first even if it is the less likely.
  const lead = (index) => (decisions && !independent ? decisions[index] : 0);
  const ranked = [...classes.keys()].sort((a, b) => lead(b) - lead(a) || scores[b] - scores[a]);
  const top = ranked
    .slice(0, count)
    .map((index) => ({ label: classes[index], name: class_names[index], probability: probabilities[index] }));
  if (!independent) return { top };
  return { top, labels: classes.filter((_, index) => (decisions ? decisions[index] : scores[index] > 0)) };
}
