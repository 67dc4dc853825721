/**
 * An imgclsmob-tp model in the browser.
 *
 * @example
 * import * as ort from "onnxruntime-web/wasm";
 * import { Classifier } from "./classifier.js";
 *
 * const classifier = await Classifier.load(ort, "/models/flowers/");
 * const { top } = await classifier.classify(input.files[0]);
 */
export class Classifier {
  /** `folder` is the URL of model.json and model.onnx. By default it is this module's folder. */
  static load(ort: Runtime, folder?: string | URL): Promise<Classifier>;
  private constructor();
  /** The content of model.json. */
  readonly description: Description;
  /** Answers as `imgclsmob-tp predict --json` does. `top` is the number of classes to list, 5 by default. */
  classify(image: Picture, options?: { top?: number }): Promise<Prediction>;
  /** The RGB bytes that the model gets for an image, row by row. */
  prepare(image: Picture): Promise<Uint8Array>;
  /** Frees the model's memory. */
  release(): Promise<void>;
}

/** The module onnxruntime-web. */
export interface Runtime {
  InferenceSession: { create(model: Uint8Array): Promise<unknown> };
  Tensor: unknown;
}

/** A File or Blob is the best choice: the browser may apply a colour profile to an element's pixels. */
export type Picture = ImageBitmapSource;

export interface Answer {
  /** The likeliest classes or grades, the answer first. */
  top?: { label: string; name: string; probability: number }[];
  /** The labels that a multi-label model gives. */
  labels?: string[];
  /** The answer for a number, and its interval if the model is calibrated. */
  value?: number;
  interval?: [number, number];
  /** The share of images whose true value lies in such an interval. */
  coverage?: number;
}

export interface Prediction extends Answer {
  /** The name of a File, and null for any other picture. */
  file: string | null;
  /** After `calibrate --max-error`, whether the answer is sure enough to use. */
  accepted?: boolean;
  /** Of a model that was trained with --target, each target's answer by its name. */
  targets?: Record<string, Answer>;
  /** Of a model with a gate, whether the image is unlike the training images. */
  unknown?: boolean;
  unknown_score?: number;
  /** Of a one-class model, in place of `top`: its class, or "unknown". */
  label?: string;
  /** Of such a model, how far each patch of its input is from the good ones, row by row. */
  patch_distances?: number[][];
}

export interface Description {
  model: string;
  preprocessing: { size: [number, number]; [step: string]: unknown };
  /** One for each target, and none for a one-class model. `target` is empty without --target. */
  answers: { target: string; classes: string[]; class_names: string[] }[];
  [key: string]: unknown;
}
