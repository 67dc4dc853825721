"""What each --quantize option does to a model's size, answers and speed, on class folders train/ and val/.

python benchmarks/small_exports.py --data-dir DIR [--quantize OPTION] MODEL

The files are made and repaired as `export` does it, but are checked on all the validation images.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from imgclsmob_tp import Config
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.models.exports.formats import format_named
from imgclsmob_tp.models.exports.formats.format import QUANTISATIONS, Format
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.tools.export.samples import images_to_calibrate

ROUNDS = 9


def speed_ratio(format: Format, small: Path, whole: Path, image: np.ndarray) -> float:
    """The two take turns, and CPU time is counted, so other work on the machine matters little."""
    seconds = []
    for run in [format.load(small), format.load(whole)] * (1 + ROUNDS):
        began = time.process_time()
        run(image)
        seconds.append(time.process_time() - began)
    return statistics.median(np.divide(seconds[3::2], seconds[2::2]))


def rows(config: Config, options: list[str], folder: Path) -> Iterator[str]:
    load_tensorflow()
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion
    from imgclsmob_tp.tools.export.attempts import write_draft
    from imgclsmob_tp.tools.export.reference import Reference
    from model_zoo.trace import trace

    class Remembering(Reference):
        def outputs_of(self, format: Format, draft: Path) -> Arrays:
            self.found = super().outputs_of(format, draft)
            return self.found

    def error(logits: np.ndarray) -> str:
        return f"{np.mean(logits[: len(labels)].argmax(1) != labels):.1%}"

    trained = resolve_model(config, Purpose.CONVERT)
    weights, info = trained.weights, trained.info
    files = sorted(Path(config.data_dir, "val").glob("*/*"))
    labels = [info.classes.index(file.parent.name) for file in files]
    images = np.stack([info.preprocessing(Image.open(file)) for file in files])
    calibration_images = images_to_calibrate(resolve_data(config).parts, info, 0)
    model = Conversion(info, trace(info), weights.read(), None, calibration_images)
    reference, whole, small = Remembering(info, model.weights, images), folder / "whole", folder / "small"
    for format in map(format_named, ("onnx", "tflite")):
        format.write(model, whole)
        yield f"{format.name} | float | {whole.stat().st_size / 1e6:.1f} MB | | {error(reference.logits)} | | |"
        for quantize in options:
            try:
                quantised = replace(model, info=format.prepare(info, quantize), quantize=quantize)
                found = write_draft(format, quantised, reference, small, None)
            except RunError as refusal:
                yield f"{format.name} | {quantize} | {refusal}"
                continue
            yield (
                f"{format.name} | {quantize} | {small.stat().st_size / 1e6:.1f} MB | {found['agreement']:.1%} | "
                f"{error(reference.found['logits'])} | {speed_ratio(format, small, whole, images[:1]):.1f} | "
                f"{found.get('float_ops', '')} | {found.get('unknown_agreement', '')}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="MODEL", help="a run or a model file")
    parser.add_argument("--data-dir", required=True, metavar="DIR")
    parser.add_argument("--quantize", action="append", choices=QUANTISATIONS)
    flags = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| format | option | size | agreement | error | speed / float | ops in float | the gate's agreement |")
    with tempfile.TemporaryDirectory() as folder:
        config = Config(resume=flags.model, data_dir=flags.data_dir)
        for row in rows(config, flags.quantize or [*QUANTISATIONS[::-1]], Path(folder)):
            print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
