// From a photo's file to upright RGBA bytes, as `imgclsmob-tp eval` reads it.

const MOST_PIXELS = 150_000_000;
const ORIENTATION_TAG = 0x0112;

/** Training ignores colour profiles, so this does too. `steps` is the description's `preprocessing`. */
export async function decode(image, steps) {
  const start = image instanceof Blob ? await startOf(image) : undefined;
  const isPng = textAt(start, 1, 3) === "PNG";
  if (steps.pixel_range && isPng && textAt(start, 24, 1) === "\x10") {
    throw new Error("A browser drops the low bits of a 16-bit PNG, which this model needs. Convert it to 8 bits.");
  }
  if (!isPng && textAt(start, 8, 4) !== "WEBP") return pixelsOf(image, steps);
  // Browsers follow the EXIF rotation of a JPEG, but not always that of a WebP or a PNG.
  const file = new DataView(await image.arrayBuffer());
  const { orientation = 1, upright = [file] } = takeOrientation(file, isPng) ?? {};
  return turned(await pixelsOf(new Blob(upright), steps), orientation);
}

async function startOf(blob) {
  const reader = blob.stream().getReader();
  await reader.read().catch((cause) => {
    throw new Error("The browser cannot read this. If it is a folder, open it and drop the photos in it.", { cause });
  });
  await reader.cancel();
  return new DataView(await blob.slice(0, 32).arrayBuffer());
}

async function pixelsOf(image, steps) {
  const options = { imageOrientation: "from-image", colorSpaceConversion: "none", premultiplyAlpha: "none" };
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
    return await withHiddenColours(bitmap).catch((cause) => {
      if (steps.background) return picture; // which hides those colours too
      throw new Error("This browser cannot read transparent pixels. Save the image without them.", { cause });
    });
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

/** The start and the end of the EXIF chunk of a PNG or a WebP. It throws a RangeError if there is none. */
function findExif(file, isPng) {
  const size = (at) => (isPng ? 12 + file.getUint32(at) : 8 + 2 * Math.ceil(file.getUint32(at + 4, true) / 2));
  let chunk = isPng ? 8 : 12;
  while (isPng ? textAt(file, chunk + 4, 4) !== "eXIf" : textAt(file, chunk, 4) !== "EXIF") chunk += size(chunk);
  return [chunk, chunk + size(chunk)];
}

/** The file's EXIF orientation, if any, and the parts of a file without it, so that no browser applies it again. */
function takeOrientation(file, isPng) {
  try {
    const [chunk, end] = findExif(file, isPng);
    const tiff = chunk + (textAt(file, chunk + 8, 4) === "Exif" ? 14 : 8);
    const isLittleEndian = textAt(file, tiff, 2) === "II";
    const table = tiff + file.getUint32(tiff + 4, isLittleEndian);
    for (let entry = 0; entry < file.getUint16(table, isLittleEndian); entry++) {
      const at = table + 2 + 12 * entry;
      if (file.getUint16(at, isLittleEndian) !== ORIENTATION_TAG) continue;
      const orientation = file.getUint16(at + 8, isLittleEndian);
      file.setUint16(at + 8, 1, isLittleEndian);
      // A PNG's chunk has a checksum, so it is cut out. A WebP's header counts its bytes, so that chunk stays.
      return { orientation, upright: isPng ? [file.buffer.slice(0, chunk), file.buffer.slice(end)] : [file] };
    }
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // the file ended without one
  }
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

function textAt(view, at, length) {
  return view && String.fromCharCode(...new Uint8Array(view.buffer.slice(at, at + length)));
}
