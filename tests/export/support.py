"""Writing and running an export in this process, without the check that `export` makes in another."""

from pathlib import Path

from imgclsmob_tp.exports.formats import format_named
from imgclsmob_tp.exports.graphs.conversion import Conversion


def write_export(kind, path, info, traced, weights):
    format_named(kind).write(Conversion(info, traced, weights), Path(path).absolute())
    return path


def run_export(kind, path, images):
    return format_named(kind).load(Path(path))(images)
