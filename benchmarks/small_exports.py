"""What each --quantize option does to a model's size, answers and speed, on all the validation images.

python benchmarks/small_exports.py --data-dir DIR [--quantize OPTION] [--format FORMAT] MODEL [MODEL ...]
"""

import argparse
import csv
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgclsmob_tp import Config, evaluate, export
from imgclsmob_tp.exports.export import read_export
from imgclsmob_tp.exports.formats import format_named
from imgclsmob_tp.exports.formats.format import QUANTISATIONS
from imgclsmob_tp.runtime.errors import RunError

FORMATS = ("onnx", "tflite")
ROUNDS = 15


def scored(config: Config, table: Path) -> tuple[float, np.ndarray]:
    """The top-1 error, and each image's answer."""
    error = evaluate(config, predictions=table)["top1_error"]
    with table.open() as file:
        return error, np.array([row["predicted"] for row in csv.DictReader(file)])


def speed_ratio(kind: str, small: Path, whole: Path) -> float:
    """The two take turns on one image, and CPU time is counted, so other work on the machine matters little."""
    exports = [read_export(path, format_named(kind)) for path in (small, whole)]
    image = np.random.default_rng(0).integers(0, 256, (1, *exports[0].info.preprocessing.size, 3), np.uint8)
    runs, seconds = [each.load() for each in exports], []
    for run in runs * ROUNDS:
        run(image)
        began = time.process_time()
        run(image)
        seconds.append(time.process_time() - began)
    return statistics.median(np.divide(seconds[1::2], seconds[::2]))


def rows(config: Config, formats: list[str], options: list[str], folder: Path) -> Iterator[str]:
    error, answers = scored(config, folder / "rows.csv")
    for kind in formats:
        whole, small = folder / f"whole.{kind}", folder / f"small.{kind}"
        yield f"{kind} | float | {export(config, kind, whole)['bytes'] / 1e6:.1f} MB | | {error:.1%} | |"
        for quantize in options:
            try:
                result = export(config, kind, small, quantize=quantize)
            except RunError as refusal:
                yield f"{kind} | {quantize} | {refusal}"
                continue
            own_error, own = scored(replace(config, resume=str(small)), folder / "rows.csv")
            yield (
                f"{kind} | {quantize} | {result['bytes'] / 1e6:.1f} MB | {np.mean(own == answers):.1%} | "
                f"{own_error:.1%} | {speed_ratio(kind, small, whole):.1f} | {result.get('float_ops', '')}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a run or a model file")
    parser.add_argument("--data-dir", required=True, metavar="DIR")
    parser.add_argument("--format", action="append", choices=FORMATS)
    parser.add_argument("--quantize", action="append", choices=QUANTISATIONS)
    flags = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| model | format | option | size | agreement | error | speed / float | ops in float |")
    for model in flags.models:
        config = Config(resume=model, data_dir=flags.data_dir, num_data_workers=0)
        with tempfile.TemporaryDirectory() as folder:
            for row in rows(config, flags.format or [*FORMATS], flags.quantize or [*QUANTISATIONS[::-1]], Path(folder)):
                print(f"| {model} | {row} |", flush=True)


if __name__ == "__main__":
    main()
