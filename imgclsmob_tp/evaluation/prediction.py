"""The likeliest classes of unlabelled images, written out as they come."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.evaluation.scoring import in_groups
from imgclsmob_tp.evaluation.trained import Hardware, trained_model
from imgclsmob_tp.metrics.ranking import softmax, top_classes
from imgclsmob_tp.runs.input_files import input_files
from imgclsmob_tp.runs.model_choice import require_head, run_model_code
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import binary_output, check_outputs, csv_output, printable, text_output
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.weights.table import readable_name

_MOST_PRINTED = 20  # images, when the results also go to a file


class Prediction(NamedTuple):
    file: str
    top: list[dict[str, Any]]
    embedding: np.ndarray


Write = Callable[[Prediction], None]


def predict(config: Config, inputs: Sequence[str], outputs: Mapping[str, Path]) -> None:
    """`outputs` has a path for any of json, csv and embeddings. They are written even if some images fail."""
    run_model_code(config)
    images = cache(lambda: open_unlabelled(inputs, Options.of(config, lazy=False)))
    weights, info = trained_model(config, images)
    if set(outputs) != {"embeddings"}:
        require_head(weights, "With --embeddings FILE.npz as the only output, this writes its features.")
    if "embeddings" in outputs and outputs["embeddings"].suffix not in (".npz", ".npy"):
        raise UserError(f"--embeddings {outputs['embeddings']} must end in .npz, or .npy for the bare array.")
    source = images()
    named = {f"--{kind}": path for kind, path in outputs.items()}
    check_outputs(named, [*inputs, *input_files(config, [source], weights.label)])
    load_tensorflow()
    from imgclsmob_tp.evaluation.inference import Inference

    inference = Inference(weights, info, source, Hardware.of(config))
    count, done = min(config.top_ks[-1], len(info.classes)), 0
    with ExitStack() as stack:
        writers = [stack.enter_context(_WRITERS[kind](path, count)) for kind, path in outputs.items()]
        if info.classes and (not outputs or len(source) <= _MOST_PRINTED):
            writers.append(_print)
        towers, batches = stack.enter_context(inference.running("predicting", "predicted"))
        for group in in_groups(batches, inference.devices.count):
            for batch, results in zip(group, towers(group), strict=True):
                for index, logits, embedding in zip(batch.indices.tolist(), *results, strict=True):
                    if not np.isfinite(logits).all():
                        log.warning("The model's output is not finite for %s.", printable(source.key(index)))
                        continue
                    top = _top(logits, count, info.classes) if info.classes else []
                    prediction = Prediction(source.key(index), top, embedding)
                    done += 1
                    for write in writers:
                        write(prediction)
        if not done:
            raise UserError(f"No image of {source.name} gave a prediction. See the warnings above.")
    if outputs:
        log.info("Wrote %s predictions to %s.", f"{done:,}", " and ".join(map(str, outputs.values())))
    if done < len(source):
        raise RunError(
            f"{len(source) - done:,} of the {len(source):,} images have no prediction. See the warnings above."
        )


def _top(logits: np.ndarray, count: int, classes: Sequence[str]) -> list[dict[str, Any]]:
    probabilities = softmax(logits)
    return [
        {
            "label": classes[index],
            "name": readable_name(classes[index]),
            "probability": float(f"{probabilities[index]:.6g}"),
        }
        for index in top_classes(logits, count)
    ]


def _print(prediction: Prediction) -> None:
    lines = (f"  {each['probability']:6.1%}  {printable(each['name'])}" for each in prediction.top)
    log.info("%s\n%s", printable(prediction.file), "\n".join(lines))


@contextmanager
def _json(path: Path, _: int) -> Iterator[Write]:
    separator = "["

    def write(prediction: Prediction) -> None:
        nonlocal separator
        file.write(f"{separator}\n  {json.dumps({'file': prediction.file, 'top': prediction.top})}")
        separator = ","

    with text_output(path) as file:
        yield write
        file.write("\n]\n")


@contextmanager
def _csv(path: Path, count: int) -> Iterator[Write]:
    ranks = ["", *(f"_{rank}" for rank in range(2, count + 1))]
    with csv_output(
        path, ["file", *(key + rank for rank in ranks for key in ("label", "name", "probability"))]
    ) as write:
        yield lambda prediction: write([prediction.file, *(cell for each in prediction.top for cell in each.values())])


@contextmanager
def _embeddings(path: Path, _: int) -> Iterator[Write]:
    files = []

    def write(prediction: Prediction) -> None:
        files.append(prediction.file)
        rows.write(prediction.embedding.tobytes())

    # The rows wait on the output's own disk, since a million of them are gigabytes.
    with binary_output(path) as file, tempfile.TemporaryFile(dir=path.parent) as rows:
        yield write
        rows.flush()
        table = np.memmap(rows, np.float32, "r").reshape(len(files), -1)
        if path.suffix == ".npy":
            np.save(file, table)
        else:
            np.savez(file, files=np.array(files), embeddings=table)


_WRITERS = {"json": _json, "csv": _csv, "embeddings": _embeddings}
