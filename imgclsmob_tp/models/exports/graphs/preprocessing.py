"""Decoding, turning upright, resizing and cropping in TensorFlow's own ops, to within a level or two of Pillow."""

import tensorflow as tf

from model_zoo.preprocessing import Preprocessing
from model_zoo.scope import Tensor

_HEADER_BYTES = 2**17  # EXIF is one of a JPEG's first segments, which are at most 64 kB each
_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
_PNG_START, _PNG_DEPTH_OFFSET = b"\x89PNG", 24


def preprocess_encoded(encoded: Tensor, steps: Preprocessing) -> Tensor:
    """A batch of files' bytes to a batch of the network's uint8 inputs."""
    result = tf.TensorSpec((*steps.size, 3), tf.uint8)
    return tf.map_fn(lambda data: _fit(_decode(data, steps), steps), encoded, fn_output_signature=result)


def _decode(data: Tensor, steps: Preprocessing) -> Tensor:
    def jpeg() -> Tensor:
        return _upright(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), _orientation(data))

    is_png = tf.equal(tf.strings.substr(data, 0, len(_PNG_START)), _PNG_START)
    cases = [(tf.io.is_jpeg(data), jpeg), (is_png, lambda: _decode_png(data, steps))]
    return tf.case(cases, lambda: tf.io.decode_image(data, 3, expand_animations=False))


def _decode_png(data: Tensor, steps: Preprocessing) -> Tensor:
    """The only one of the formats here that can have 16 bits or degrees of transparency."""

    def deep() -> Tensor:
        values = tf.cast(tf.io.decode_png(data, 4, tf.uint16), tf.float64)
        low, high = steps.pixel_range or (0, 65535)
        levels = tf.concat([(values[..., :3] - low) * 255 / (high - low), values[..., 3:] / 257], -1)
        return tf.saturate_cast(tf.round(levels), tf.uint8)

    is_deep = tf.equal(tf.strings.substr(data, _PNG_DEPTH_OFFSET, 1), b"\x10")
    image = tf.cond(is_deep, deep, lambda: tf.io.decode_png(data, 4))
    if steps.background is None:
        return image[..., :3]
    colours, opacity = tf.cast(image[..., :3], tf.float32), tf.cast(image[..., 3:], tf.float32) / 255
    return tf.cast(tf.round(opacity * colours + (1 - opacity) * steps.background), tf.uint8)


def _orientation(data: Tensor) -> Tensor:
    """EXIF's, or 0."""
    head = tf.cast(tf.io.decode_raw(tf.strings.substr(data, 0, _HEADER_BYTES), tf.uint8), tf.int32)

    def at(offsets: Tensor) -> Tensor:
        return tf.gather(head, tf.clip_by_value(offsets, 0, tf.size(head) - 1))

    markers = tf.cast(tf.where(tf.equal(head[:-1] * 256 + head[1:], 0xFFE1)), tf.int32)
    is_exif = tf.reduce_all(tf.equal(at(markers + 4 + tf.range(6)), list(b"Exif\0\0")), 1)
    start = tf.concat([tf.boolean_mask(markers[:, 0], is_exif) + 10, [0]], 0)[0]
    is_little_endian = tf.equal(at(start), ord("I"))

    def short(offsets: Tensor) -> Tensor:
        first, second = at(start + offsets), at(start + offsets + 1)
        return tf.where(is_little_endian, first + 256 * second, 256 * first + second)

    directory = short(tf.where(is_little_endian, 4, 6))
    entries = directory + 2 + _ENTRY_BYTES * tf.range(short(directory) * tf.cast(start > 0, tf.int32))
    return tf.reduce_sum(tf.where(tf.equal(short(entries), _ORIENTATION_TAG), short(entries + 8), 0))


def _upright(image: Tensor, orientation: Tensor) -> Tensor:
    def is_among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    image = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    return tf.reverse(image, tf.boolean_mask([0, 1], [is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)]))


def _fit(image: Tensor, steps: Preprocessing) -> Tensor:
    image, size = tf.ensure_shape(image, (None, None, 3)), tf.constant(steps.size)
    full = least = tf.constant(steps.least_size, tf.int64)
    if steps.pad:
        sides = tf.shape(image, tf.int64)[:2]
        full = tf.clip_by_value(tf.reverse(least, [0]) * sides // tf.reverse(sides, [0]), 1, least)
    elif not steps.stretch:
        shape = tf.shape(image)[:2]
        ends = tf.maximum(0, shape - steps.longest_aspect * tf.reduce_min(shape)) // 2
        image = image[ends[0] : shape[0] - ends[0], ends[1] : shape[1] - ends[1]]
        sides = tf.shape(image, tf.int64)[:2]
        full = tf.maximum(least, tf.reverse(least, [0]) * sides // tf.reverse(sides, [0]))
    full = tf.cast(full, tf.int32)
    # Pillow resizes across and then down, and rounds after each.
    for shape in ((tf.shape(image)[0], full[1]), full):
        image = tf.saturate_cast(
            tf.floor(tf.image.resize(image, shape, steps.interpolation, antialias=True) + 0.5), tf.uint8
        )
    corner = tf.cast(tf.round((full - size) / 2), tf.int32)
    if steps.pad:
        before, after = tf.maximum(0, -corner), tf.maximum(0, size + corner - full)
        margins = tf.stack([before, after], 1)
        fill = steps.background or (0, 0, 0)
        image = tf.stack(
            [tf.pad(image[..., channel], margins, constant_values=fill[channel]) for channel in range(3)], -1
        )
        corner += before
    return tf.ensure_shape(tf.slice(image, [corner[0], corner[1], 0], [*steps.size, 3]), (*steps.size, 3))
