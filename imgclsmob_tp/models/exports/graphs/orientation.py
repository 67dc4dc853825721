"""Which way is up in an image file, in TensorFlow's own ops. It looks wherever Pillow does."""

import tensorflow as tf

from model_zoo.scope import Tensor

_ORIENTATION_TAG, _LONG = 0x0112, 4  # a tag, and a type of value
_ENTRY_BYTES = 12
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_EXIF = b"Exif\0\0"
_MOST_EXIF_BYTES = 2**17
_PROFILE_KEY = b"Raw profile type exif\0"


def jpeg_exif(data: Tensor) -> Tensor:
    """EXIF is one of a JPEG's first segments, which are at most 64 kB each."""
    return _first_tiff(_after(tf.strings.substr(data, 0, _MOST_EXIF_BYTES), _EXIF))


def webp_exif(data: Tensor) -> Tensor:
    return _first_tiff(_without_start(_after(data, b"EXIF"), 4))  # the chunk's length follows its name


def png_exif(data: Tensor) -> Tensor:
    """GIMP and ImageMagick write it as a text of hexadecimal digits, which is plain or compressed."""
    texts = [_png_chunk(data, b"tEXt" + _PROFILE_KEY), _inflated(_png_chunk(data, b"zTXt" + _PROFILE_KEY + b"\0"))]
    digits = _bytes(tf.strings.regex_replace(tf.strings.join(texts), r"^\s*\S+\s+\d+|[^0-9a-fA-F]", ""))
    nibbles = digits % 16 + 9 * (digits // 64)
    values = 16 * nibbles[: tf.size(nibbles) // 2 * 2 : 2] + nibbles[1::2]
    written = tf.strings.reduce_join(tf.gather([bytes([value]) for value in range(256)], values))
    return _first_tiff(tf.concat([_after(data, b"eXIf"), [written]], 0))


def turned_upright(image: Tensor, exif: Tensor, data: Tensor) -> Tensor:
    """`data` is the whole file, whose XMP counts where the EXIF has no orientation."""
    orientation = tf.concat([_exif_orientations(exif), _xmp_orientations(data), [1]], 0)[0]

    def is_among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    image = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    return tf.reverse(image, tf.boolean_mask([0, 1], [is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)]))


def _exif_orientations(exif: Tensor) -> Tensor:
    """One, or none."""
    values = _bytes(exif + b"\0")

    def number(offsets: Tensor, size: int) -> Tensor:
        places = tf.constant([256**place for place in range(size)], tf.int64)
        spans = tf.minimum(offsets[..., None] + tf.range(size, dtype=tf.int64), tf.size(values, tf.int64) - 1)
        return tf.reduce_sum(tf.gather(values, spans) * tf.where(values[0] == ord("I"), places, places[::-1]), -1)

    directory = number(tf.constant(4, tf.int64), 4)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(number(directory, 2))
    found = tf.boolean_mask(entries, number(entries, 2) == _ORIENTATION_TAG)
    return tf.where(number(found + 2, 2) == _LONG, number(found + 8, 4), number(found + 8, 2))


def _xmp_orientations(data: Tensor) -> Tensor:
    digits = tf.concat([_after(data, b'tiff:Orientation="'), _after(data, b"tiff:Orientation>")], 0)
    return _bytes(tf.strings.reduce_join(tf.strings.substr(digits, 0, 1))) - ord("0")


def _first_tiff(candidates: Tensor) -> Tensor:
    """EXIF has the form of a TIFF, so a mark's letters that occur by chance among the pixels do not count."""
    is_marked = tf.strings.substr(candidates, 0, len(_EXIF)) == _EXIF
    candidates = tf.where(is_marked, _without_start(candidates, len(_EXIF)), candidates)
    is_tiff = tf.reduce_any(tf.strings.substr(candidates, 0, 4)[:, None] == tf.constant(_TIFF_STARTS), 1)
    return tf.strings.substr(tf.concat([tf.boolean_mask(candidates, is_tiff), [b""]], 0)[0], 0, _MOST_EXIF_BYTES)


def _png_chunk(data: Tensor, start: bytes) -> Tensor:
    """The rest of the first chunk whose name and content start so, or nothing. Its length precedes its name."""
    before, rest = tf.unstack(tf.concat([_split(b"\0\0\0\0" + data, start, 1), [b""]], 0)[:2], 2)
    length = tf.reduce_sum(_bytes(tf.strings.substr(before, -4, 4)) * [2**24, 2**16, 2**8, 1]) + 4 - len(start)
    return tf.strings.substr(rest, 0, tf.cast(tf.clip_by_value(length, 0, _MOST_EXIF_BYTES), tf.int32))


def _inflated(data: Tensor) -> Tensor:
    def inflate() -> Tensor:
        return tf.strings.substr(tf.io.decode_compressed(data, "ZLIB"), 0, 2 * _MOST_EXIF_BYTES)

    return tf.cond(data == b"", lambda: data, inflate)


def _after(data: Tensor, mark: bytes) -> Tensor:
    """What follows the mark, for each place where it occurs."""
    return _split(data, mark)[1:]


def _split(data: Tensor, mark: bytes, most: int = -1) -> Tensor:
    return tf.raw_ops.StringSplitV2(input=[data], sep=mark, maxsplit=most).values


def _without_start(texts: Tensor, count: int) -> Tensor:
    return tf.strings.substr(texts + bytes(count), count, _MOST_EXIF_BYTES + len(_EXIF))


def _bytes(text: Tensor) -> Tensor:
    return tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int64)
