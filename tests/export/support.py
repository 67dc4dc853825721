"""Writing and running an export in this process, without the check that `export` makes in another."""

from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

from imgclsmob_tp import Config, evaluate, predict
from imgclsmob_tp.models.exports.formats import format_named
from imgclsmob_tp.models.exports.graphs.conversion import Conversion
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo.trace import trace
from model_zoo.weights.model_file import read_info, read_weights


def write_export(kind, path, info, traced, weights, quantize=None):
    format_named(kind).write(Conversion(info, traced, weights, quantize), Path(path).absolute())
    return path


def exported(model_file, kind, path, quantize=None):
    info = read_info(Path(model_file))
    return write_export(kind, path, info, trace(info), read_weights(Path(model_file)), quantize)


def run_export(kind, path, images):
    return format_named(kind).load(Path(path))(images)


def leaves(value):
    if isinstance(value, dict):
        return [leaf for key, inner in value.items() for leaf in (key, *leaves(inner))]
    return [leaf for inner in value for leaf in leaves(inner)] if isinstance(value, list | tuple) else [value]


def near_leaves(value, rel):
    """A number near a million is rounded to 0.001, and float32 may move it by one such step. `rel` allows for that."""
    return [pytest.approx(leaf, abs=1e-4, rel=rel) if isinstance(leaf, float) else leaf for leaf in leaves(value)]


def assert_same_answers(model, other, images, **data):
    first, second = (Config(resume=each, num_data_workers=0) for each in (model, other))
    expected = evaluate(replace(first, **data))
    assert leaves(evaluate(replace(second, **data))) == near_leaves(expected, rel=1e-6)
    assert leaves(predict(second, images)) == near_leaves(predict(first, images), rel=2e-9)
    return expected


def turned_files():
    """Writes files that note their orientation in each place that Pillow looks in, and gives their names."""
    picture, files = Image.fromarray(blotches((21, 30), 0)), {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
        files |= {f"exif{orientation}.{suffix}": {"exif": exif.tobytes()} for suffix in ("jpg", "png", "webp")}
    for number, xmp in enumerate((b'<x tiff:Orientation="6"/>', b"<tiff:Orientation>3</tiff:Orientation>")):
        texts = PngImagePlugin.PngInfo()
        texts.add_itxt("XML:com.adobe.xmp", xmp.decode())
        for suffix in ("jpg", "png", "webp"):
            files[f"xmp{number}.{suffix}"] = {"xmp": xmp, "pnginfo": texts}
            files[f"both{number}.{suffix}"] = {"xmp": xmp, "pnginfo": texts, "exif": exif.tobytes()}
        texts, digits = PngImagePlugin.PngInfo(), exif.tobytes().hex("\n", -20)
        texts.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes()):8}\n{digits}\n", zip=bool(number))
        files[f"gimp{number}.png"] = {"pnginfo": texts}
    for name, options in files.items():
        picture.save(name, **options)
    return list(files)
