// From a photo to the pixels that the model takes, as `imgclsmob-tp eval` prepares them.
// A canvas's own scaling differs between browsers and changes answers, so the resizing is done here.

import { decode } from "./decode.js";

const LONGEST_ASPECT = 32;
const WEIGHT_UNIT = 2 ** 22; // Pillow resizes in integers, with weights of this precision
const FILTERS = {
  bilinear: { reach: 1, weight: (x) => 1 - x },
  bicubic: { reach: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4)) },
};

/** RGB bytes, row by row, at the model's input size. `steps` is the description's `preprocessing`. */
export async function prepare(image, steps) {
  const picture = ArrayBuffer.isView(image.data) ? image : await decode(image, steps);
  return resizeAndCrop(steps.background ? onBackground(picture, steps.background) : picture, steps);
}

function onBackground({ data, width, height }, colour) {
  const mixed = new Uint8ClampedArray(data.length);
  for (let at = 0; at < data.length; at += 4) {
    const opacity = data[at + 3] / 255;
    for (let channel = 0; channel < 3; channel++) {
      mixed[at + channel] = data[at + channel] * opacity + colour[channel] * (1 - opacity);
    }
  }
  return { data: mixed, width, height };
}

function resizeAndCrop({ data, width, height }, steps) {
  const [rows, columns] = steps.size;
  // Before a crop, a very long strip loses its ends.
  const aspect = LONGEST_ASPECT * Math.ceil(Math.max(rows, columns) / Math.min(rows, columns));
  const longest = steps.stretch || steps.pad ? Infinity : aspect * Math.min(width, height);
  const [top, left] = [height, width].map((side) => Math.floor(Math.max(0, side - longest) / 2));
  const [fullRows, fullColumns] = resizedShape(height - 2 * top, width - 2 * left, steps);
  const filter = FILTERS[steps.interpolation];
  const down = windows(top, height - 2 * top, fullRows, rows, filter);
  const across = windows(left, width - 2 * left, fullColumns, columns, filter);

  const narrow = new Uint8ClampedArray(height * columns * 3);
  for (let row = top; row < height - top; row++) {
    across.forEach((window, column) => {
      if (window) mix(data, (row * width + window.first) * 4, 4, window.weights, narrow, (row * columns + column) * 3);
    });
  }
  const pixels = new Uint8ClampedArray(rows * columns * 3);
  down.forEach((window, row) => {
    for (let column = 0; column < columns; column++) {
      const to = (row * columns + column) * 3;
      if (!window || !across[column]) pixels.set(steps.background ?? [0, 0, 0], to);
      else mix(narrow, (window.first * columns + column) * 3, columns * 3, window.weights, pixels, to);
    }
  });
  return new Uint8Array(pixels.buffer);
}

/** The image's size before the crop: stretched to a frame, fitted within it, or just covering it. */
function resizedShape(height, width, steps) {
  const [down, across] = steps.size.map((side) => Math.floor(side / steps.crop_ratio));
  if (steps.stretch) return [down, across];
  const choose = steps.pad ? Math.min : Math.max;
  const sides = [choose(down, (across * height) / width), choose(across, (down * width) / height)];
  return sides.map((side) => Math.max(1, Math.floor(side)));
}

/** Along one axis, the source pixels and their weights for each pixel of the crop. It is null in the padding. */
function windows(start, length, resized, kept, { reach, weight }) {
  const scale = length / resized;
  const spread = Math.max(scale, 1); // a wider filter is what keeps a smaller image from aliasing
  const offset = halfToEven((resized - kept) / 2);
  return Array.from({ length: kept }, (_, index) => {
    if (index + offset < 0 || index + offset >= resized) return null;
    const centre = (index + offset + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - reach * spread + 0.5));
    const end = Math.min(length, Math.trunc(centre + reach * spread + 0.5));
    const distances = Array.from({ length: end - first }, (_, at) => Math.abs(first + at - centre + 0.5) / spread);
    const shares = distances.map((distance) => (distance < reach ? weight(distance) : 0));
    const total = shares.reduce((sum, share) => sum + share);
    const weights = Int32Array.from(shares, (share) => (share / total) * WEIGHT_UNIT + Math.sign(share) / 2);
    return { first: start + first, weights };
  });
}

function mix(source, from, step, weights, target, to) {
  for (let channel = 0; channel < 3; channel++) {
    let sum = WEIGHT_UNIT / 2;
    for (let at = 0; at < weights.length; at++) sum += source[from + at * step + channel] * weights[at];
    target[to + channel] = Math.floor(sum / WEIGHT_UNIT);
  }
}

/** As Python rounds. */
function halfToEven(value) {
  return Number.isInteger(value) ? value : 2 * Math.round(value / 2);
}
