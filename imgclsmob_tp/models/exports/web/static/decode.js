// From a photo's file to upright RGBA bytes, as `imgclsmob-tp eval` reads it.

const MOST_PIXELS = 150_000_000;
const ORIENTATION_TAG = 0x0112;
const PROFILE_MARK = /ICC_PROFILE\0|iCCP|^RIFF.{26}ICCP|colr(prof|rICC)/s; // in a JPEG, a PNG, a WebP and an AVIF
const MOST_EXIF_BYTES = 2 ** 17;

/** `steps` is the description's `preprocessing`. */
export async function decode(image, steps) {
  if (!(image instanceof Blob)) return pixelsOf(image, steps, steps.srgb);
  await checkReadable(image);
  const file = new DataView(await image.arrayBuffer());
  const text = new TextDecoder("latin1").decode(file); // a letter for each byte
  const isPng = text.startsWith("PNG", 1);
  if (steps.pixel_range && isPng && text[24] === "\x10") {
    throw new Error("A browser drops the low bits of a 16-bit PNG, which this model needs. Convert it to 8 bits.");
  }
  // A browser would also apply a PNG's gamma or an AVIF's colour codes, which the model has never seen applied.
  const converts = steps.srgb && PROFILE_MARK.test(text);
  const { orientation = 1, upright = [file] } = await takeOrientation(file, text, isPng);
  return turned(await pixelsOf(new Blob(upright, { type: image.type }), steps, converts), orientation);
}

async function checkReadable(blob) {
  const reader = blob.stream().getReader();
  await reader.read().catch((cause) => {
    throw new Error("The browser cannot read this. If it is a folder, open it and drop the photos in it.", { cause });
  });
  await reader.cancel();
}

async function pixelsOf(image, steps, converts) {
  const colorSpaceConversion = converts ? "default" : "none";
  const options = { imageOrientation: "from-image", colorSpaceConversion, premultiplyAlpha: "none" };
  const bitmap = await createImageBitmap(image, options).catch((cause) => {
    throw new Error("This browser cannot read the image. Use a JPEG, PNG or WebP file.", { cause });
  });
  try {
    const { width, height } = bitmap;
    if (width * height > MOST_PIXELS) throw new Error("The image has more than 150 million pixels. Scale it down.");
    const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    canvas.drawImage(bitmap, 0, 0);
    const picture = canvas.getImageData(0, 0, width, height);
    if (!hasTransparency(picture)) return picture;
    const stored = await withHiddenColours(bitmap).catch((cause) => {
      if (steps.background) return picture; // which hides those colours too
      throw new Error("This browser cannot read transparent pixels. Save the image without them.", { cause });
    });
    if (!converts) return stored;
    // Only the canvas has converted the colours, so the stored ones stand in just where it has none.
    const hidden = new Uint32Array(stored.data.buffer);
    new Uint32Array(picture.data.buffer).forEach((pixel, at, pixels) => (pixels[at] = pixel || hidden[at]));
    return picture;
  } finally {
    bitmap.close();
  }
}

function hasTransparency({ data }) {
  for (let at = 3; at < data.length; at += 4) if (data[at] < 255) return true;
  return false;
}

/** A model without a background sees the colours that transparency hides. A canvas loses them. */
async function withHiddenColours(bitmap) {
  const frame = new VideoFrame(bitmap, { timestamp: 0 });
  try {
    const { width, height } = frame.visibleRect;
    if (!["RGBA", "BGRA"].includes(frame.format)) throw new Error("The frame is not RGBA.");
    const data = new Uint8ClampedArray(width * height * 4);
    await frame.copyTo(data);
    if (frame.format === "BGRA") {
      for (let at = 0; at < data.length; at += 4) [data[at], data[at + 2]] = [data[at + 2], data[at]];
    }
    // The bytes lie as they were stored, and the frame says how to turn them.
    const orientation = (frame.flip ? [2, 5, 4, 7] : [1, 6, 3, 8])[(frame.rotation ?? 0) / 90];
    const picture = turned({ data, width, height }, orientation);
    if (picture.width !== bitmap.width) throw new Error("The frame is not upright.");
    return picture;
  } finally {
    frame.close();
  }
}

/** The orientation that is left to us, and the parts of a file without it, so that no browser applies it too. */
async function takeOrientation(file, text, isPng) {
  if (text.startsWith("\xff\xd8")) {
    // Browsers follow the EXIF rotation of a JPEG, but not always that of a WebP or a PNG.
    const exif = text.slice(0, MOST_EXIF_BYTES).indexOf("Exif\0\0");
    return exif >= 0 && orientationField(file, exif) ? {} : xmpOrientation(text);
  }
  if (!isPng && !text.startsWith("WEBP", 8)) return {};
  const chunk = findChunk(file, text, isPng, isPng ? "eXIf" : "EXIF");
  const field = chunk ? orientationField(file, chunk.start + 8) : isPng && (await orientationInText(file, text));
  if (!field) return xmpOrientation(text);
  if (!chunk) return field;
  file.setUint16(field.at, 1, field.isLittleEndian);
  // A PNG's chunk has a checksum, so it is cut out. A WebP's header counts its bytes, so that chunk stays.
  return { ...field, upright: isPng ? [file.buffer.slice(0, chunk.start), file.buffer.slice(chunk.end)] : [file] };
}

/** The first chunk of a PNG or a WebP whose name, and in a PNG whose content, start with `mark`. */
function findChunk(file, text, isPng, mark) {
  const size = (at) => (isPng ? 12 + file.getUint32(at) : 8 + 2 * Math.ceil(file.getUint32(at + 4, true) / 2));
  for (let start = isPng ? 8 : 12; start + 8 <= file.byteLength; start += size(start)) {
    if (text.startsWith(mark, isPng ? start + 4 : start)) return { start, end: start + size(start) };
  }
}

/** The orientation in the EXIF that begins at `start`, if it has one, and where it lies. */
function orientationField(view, start) {
  try {
    const tiff = start + (view.getUint8(start) === "E".charCodeAt(0) ? 6 : 0);
    const isLittleEndian = view.getUint8(tiff) === "I".charCodeAt(0);
    const table = tiff + view.getUint32(tiff + 4, isLittleEndian);
    for (let entry = 0; entry < view.getUint16(table, isLittleEndian); entry++) {
      const at = table + 2 + 12 * entry + 8;
      if (view.getUint16(at - 8, isLittleEndian) !== ORIENTATION_TAG) continue;
      return { orientation: view.getUint16(at, isLittleEndian), at, isLittleEndian };
    }
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // the file ended without one
  }
}

/** GIMP and ImageMagick write a PNG's EXIF as a text of hexadecimal digits, which is plain or compressed. */
async function orientationInText(file, text) {
  const key = "Raw profile type exif\0";
  const plain = findChunk(file, text, true, `tEXt${key}`);
  const chunk = plain ?? findChunk(file, text, true, `zTXt${key}`);
  if (!chunk) return;
  const start = chunk.start + 8 + key.length + (plain ? 0 : 1);
  const content = new Blob([file.buffer.slice(start, Math.min(chunk.end - 4, start + MOST_EXIF_BYTES))]).stream();
  const lines = await new Response(plain ? content : content.pipeThrough(new DecompressionStream("deflate")))
    .text()
    .catch(() => ""); // damaged metadata does not spoil the pixels
  const pairs = lines.slice(0, 2 * MOST_EXIF_BYTES).split("\n").slice(3).join("").match(/../g) ?? [];
  return orientationField(new DataView(Uint8Array.from(pairs, (pair) => parseInt(pair, 16)).buffer), 0);
}

function xmpOrientation(text) {
  return { orientation: Number(/tiff:Orientation(?:="|>)(\d)/.exec(text)?.[1] ?? 1) };
}

function turned(picture, orientation) {
  if (orientation < 2 || orientation > 8) return picture;
  const isTransposed = orientation > 4;
  const [flipsColumns, flipsRows] = [[2, 3, 7, 8], [3, 4, 6, 7]].map((each) => each.includes(orientation));
  const [width, height] = isTransposed ? [picture.height, picture.width] : [picture.width, picture.height];
  const [source, pixels] = [new Uint32Array(picture.data.buffer), new Uint32Array(width * height)];
  for (let row = 0; row < picture.height; row++) {
    for (let column = 0; column < picture.width; column++) {
      const [x, y] = [flipsColumns ? picture.width - 1 - column : column, flipsRows ? picture.height - 1 - row : row];
      pixels[isTransposed ? x * width + y : y * width + x] = source[row * picture.width + column];
    }
  }
  return { data: new Uint8ClampedArray(pixels.buffer), width, height };
}
