"""Writing and running an export in this process, without the check that `export` makes in another."""

from pathlib import Path

from imgclsmob_tp.exports.formats import format_named
from imgclsmob_tp.exports.graphs.conversion import Conversion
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
