"""The likeliest classes of unlabelled images, written out as they come."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.loading.reading import SKIPPED
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.evaluation.trained import trained_model
from imgclsmob_tp.metrics.predictions import softmax
from imgclsmob_tp.runs.model_choice import run_model_code
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import binary_output, check_writable, csv_output, printable, text_output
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
    origin, info = trained_model(config)
    for kind, path in outputs.items():
        check_writable(f"--{kind}", path, (origin.label, *inputs))
    if "embeddings" in outputs and outputs["embeddings"].suffix not in (".npz", ".npy"):
        raise UserError(f"--embeddings {outputs['embeddings']} must end in .npz, or .npy for the bare array.")
    source = open_unlabelled(inputs, Options.of(config, lazy=False))
    load_tensorflow()
    from imgclsmob_tp.evaluation.inference import Inference

    inference, count, done = Inference(config, origin, info, source), min(config.top_ks[-1], len(info.classes)), 0
    with ExitStack() as stack:
        writers = [stack.enter_context(_WRITERS[kind](path, count)) for kind, path in outputs.items()]
        writers += [_print] if not outputs or len(source) <= _MOST_PRINTED else []
        for batch, logits, embeddings in stack.enter_context(closing(inference.outputs("predicting"))):
            for _, message in batch.unreadable:
                log.warning("Cannot read %s", printable(message))
            for place in np.flatnonzero(batch.labels != SKIPPED):
                file = source.key(batch.tag[place])
                if not np.isfinite(logits[place]).all():
                    log.warning("The model's output is not finite for %s.", printable(file))
                    continue
                prediction = Prediction(file, _top(logits[place], count, info.classes), embeddings[place])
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
    probabilities = softmax(logits[None])[0]
    contenders = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    return [
        {
            "label": classes[place],
            "name": readable_name(classes[place]),
            "probability": float(f"{probabilities[place]:.6g}"),
        }
        for place in contenders[np.argsort(-logits[contenders], kind="stable")[:count]]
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
