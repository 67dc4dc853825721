"""Decoding, turning upright, resizing and cropping in TensorFlow's own ops, to within a level or two of Pillow.

A file that TensorFlow would decode to other pixels is refused. It has no op that applies a colour profile.
"""

import tensorflow as tf

from imgclsmob_tp.models.exports.graphs.orientation import jpeg_exif, png_exif, turned_upright, webp_exif
from model_zoo.preprocessing import Preprocessing
from model_zoo.scope import Tensor

_PNG_DEPTH_OFFSET = 24
_WEBP_FLAGS_OFFSET, _WEBP_ANIMATION = 20, 2
_GIF_FRAME_CONTROL = b"\x21\xf9\x04"  # the lowest bit of the next byte says that a colour is transparent
_BMP_HEADER_OFFSET, _BMP_DEPTH_OFFSET, _BMP_COMPRESSION_OFFSET = 14, 28, 30
_BMP_BIT_FIELDS, _BMP_MASKS_OFFSET = 3, 54  # this "compression" only says where each channel's bits are
_BMP_BGR_MASKS, _BMP_ALPHA_MASK = bytes.fromhex("0000ff00 00ff0000 ff000000"), bytes.fromhex("000000ff")


def preprocess_encoded(encoded: Tensor, steps: Preprocessing) -> Tensor:
    """A batch of files' bytes to a batch of the network's uint8 inputs."""
    result = tf.TensorSpec((*steps.size, 3), tf.uint8)
    return tf.map_fn(lambda data: _fit(_decode(data, steps), steps), encoded, fn_output_signature=result)


def _decode(data: Tensor, steps: Preprocessing) -> Tensor:
    decoders = [
        (0, b"\xff\xd8\xff", lambda: _decode_jpeg(data)),
        (0, b"\x89PNG", lambda: _decode_png(data, steps)),
        (8, b"WEBPVP8", lambda: _decode_webp(data, steps)),
        (0, b"GIF8", lambda: _decode_gif(data)),
        (0, b"BM", lambda: _decode_bmp(data, steps)),
    ]
    is_format = tf.stack([_has(data, offset, mark) for offset, mark, _ in decoders])
    data = _checked(data, tf.reduce_any(is_format), "a file that is no JPEG, PNG, WebP, GIF or BMP")
    return tf.switch_case(tf.argmax(is_format, output_type=tf.int32), [decode for *_, decode in decoders])


def _decode_jpeg(data: Tensor) -> Tensor:
    return turned_upright(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), jpeg_exif(data), data)


def _decode_png(data: Tensor, steps: Preprocessing) -> Tensor:
    def deep() -> Tensor:
        values = tf.cast(tf.io.decode_png(data, 4, tf.uint16), tf.float64)
        low, high = steps.pixel_range or (0, 65535)
        levels = tf.concat([(values[..., :3] - low) * 255 / (high - low), values[..., 3:] / 257], -1)
        return tf.saturate_cast(tf.round(levels), tf.uint8)

    image = tf.cond(_has(data, _PNG_DEPTH_OFFSET, b"\x10"), deep, lambda: tf.io.decode_png(data, 4))
    return turned_upright(_on_background(image, steps), png_exif(data), data)


def _decode_webp(data: Tensor, steps: Preprocessing) -> Tensor:
    """TensorFlow 2.21 aborts on an animation, and takes the whole server with it."""
    is_animated = _has(data, 12, b"VP8X") & (_byte(data, _WEBP_FLAGS_OFFSET) // _WEBP_ANIMATION % 2 == 1)
    image = tf.io.decode_webp(_checked(data, ~is_animated, "an animated WebP"))[0]
    image = tf.pad(image, [[0, 0], [0, 0], [0, 4 - tf.shape(image)[2]]], constant_values=255)
    return turned_upright(_on_background(image, steps), webp_exif(data), data)


def _decode_gif(data: Tensor) -> Tensor:
    """TensorFlow makes transparent pixels black."""
    is_opaque = _byte(tf.strings.split(data + _GIF_FRAME_CONTROL + b"\0", _GIF_FRAME_CONTROL, 1)[1], 0) % 2 == 0
    return tf.io.decode_image(_checked(data, is_opaque, "a GIF with transparency"), 3, expand_animations=False)


def _decode_bmp(data: Tensor, steps: Preprocessing) -> Tensor:
    """TensorFlow takes the indices into a palette for levels of grey, and reads no channel masks."""
    depth, header_bytes = _byte(data, _BMP_DEPTH_OFFSET), _byte(data, _BMP_HEADER_OFFSET)
    compression = _byte(data, _BMP_COMPRESSION_OFFSET)
    has_masks = (compression == _BMP_BIT_FIELDS) & (depth == 32) & _has(data, _BMP_MASKS_OFFSET, _BMP_BGR_MASKS)
    has_alpha = has_masks & (header_bytes >= 56) & _has(data, _BMP_MASKS_OFFSET, _BMP_BGR_MASKS + _BMP_ALPHA_MASK)
    is_plain = (depth >= 8) & (depth != 16) & (header_bytes >= 40) & ((compression == 0) | has_masks)
    data = _checked(data, is_plain, "a BMP that is compressed or has few colours")
    image = tf.cond(
        has_alpha, lambda: _on_background(tf.io.decode_bmp(data, 4), steps), lambda: tf.io.decode_bmp(data, 3)
    )

    def from_palette() -> Tensor:
        table = tf.strings.substr(data, _BMP_HEADER_OFFSET + header_bytes, 1024)
        palette = tf.reshape(tf.io.decode_raw(table, tf.uint8, fixed_length=1024), (256, 4))[:, 2::-1]
        return tf.gather(palette, tf.cast(image[..., 0], tf.int32))

    return tf.cond(depth == 8, from_palette, lambda: image)


def _on_background(image: Tensor, steps: Preprocessing) -> Tensor:
    if steps.background is None:
        return image[..., :3]
    colours, opacity = tf.cast(image[..., :3], tf.float32), tf.cast(image[..., 3:], tf.float32) / 255
    return tf.cast(tf.round(opacity * colours + (1 - opacity) * steps.background), tf.uint8)


def _checked(data: Tensor, is_sound: Tensor, kind: str) -> Tensor:
    refusal = tf.debugging.Assert(is_sound, [f"This model cannot decode {kind}. Save the image as a PNG or a JPEG."])
    with tf.control_dependencies([refusal]):
        return tf.identity(data)


def _has(data: Tensor, offset: int, mark: bytes) -> Tensor:
    return tf.strings.substr(data, tf.minimum(offset, tf.strings.length(data)), len(mark)) == mark


def _byte(data: Tensor, offset: int) -> Tensor:
    """0 past the end."""
    start = tf.io.decode_raw(tf.strings.substr(data, 0, offset + 1), tf.uint8, fixed_length=offset + 1)
    return tf.cast(start[offset], tf.int32)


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
