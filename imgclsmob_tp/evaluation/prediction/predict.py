"""The likeliest classes of unlabelled images, written out as they come."""

import json
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.prediction.cases import CaseOutputs
from imgclsmob_tp.evaluation.prediction.drift import OutputSample
from imgclsmob_tp.evaluation.prediction.folders import HeatMapFolder, SortedFolder
from imgclsmob_tp.evaluation.prediction.submission import DEFAULT_SUBMISSION, Submission
from imgclsmob_tp.evaluation.prediction.summary import AnswerCounts, log_summary
from imgclsmob_tp.evaluation.reports.prediction_table import column_name
from imgclsmob_tp.models.cases import with_pool_groups
from imgclsmob_tp.models.exports.export import Export
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.overlays import defect_picture, overlay
from imgclsmob_tp.models.predictor import FEATURES, LOGITS, PATCH_DISTANCES, UNKNOWN_SCORE, Predictor
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import RunError, UserError, first_few
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import (
    binary_output,
    csv_output,
    declare_output,
    guarded,
    text_output,
)
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.targets.metrics.ranking import rounded
from imgclsmob_tp.targets.targets import ACCEPTED
from model_zoo.calibration import UNKNOWN_LABEL
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.table import readable_name

if TYPE_CHECKING:
    from imgclsmob_tp.models.heatmaps import HeatMaps

_MOST_PRINTED = 20  # images, when the results also go to a file
_MOST_NAMED = 4  # of a case's images


class Prediction(NamedTuple):
    file: str
    answer: dict[str, Any]  # `top`, and what else this kind of model says
    embedding: np.ndarray | None
    images: tuple[str, ...] = ()  # of a case, whose name `file` then is

    def to_json(self) -> dict[str, Any]:
        return ({"group": self.file, "files": list(self.images)} if self.images else {"file": self.file}) | self.answer


Write = Callable[[Prediction], None]


@guarded()
def predict(config: Config, inputs: Sequence[str], outputs: Mapping[str, Path], sample: Path | None = None) -> None:
    """`outputs` has a path for any of json, csv, embeddings and heatmaps. They are written even if some images fail.

    With a competition's `sample`, the CSV file is a submission in the sample's form.
    """
    outputs = {"csv": DEFAULT_SUBMISSION, **outputs} if sample else outputs
    model = resolve_model(config, Purpose.EMBED if set(outputs) == {"embeddings"} else Purpose.RUN)
    refuse_features_of_export(model, outputs)
    if set(outputs) != {"embeddings"}:
        model.require_head("With --embeddings FILE.npz as the only output, this writes its features.")
    if "embeddings" in outputs and outputs["embeddings"].suffix not in (".npz", ".npy"):
        raise UserError(f"--embeddings {outputs['embeddings']} must end in .npz, or .npy for the bare array.")
    _check_one_class(model, outputs, sample)
    model = (
        model.with_record(pooling={}) if set(outputs) == {"embeddings"} else with_pool_groups(model, config.pool_groups)
    )
    if set(outputs) == {"embeddings"} and model.input_specs:  # an image's features do not depend on its columns
        body = model.parts[0].info
        model = replace(model.parts[0], info=ModelInfo(body.name, (), body.preprocessing, body.options))
    images = resolve_data(config, model).open_unlabelled(inputs, with_inputs=True, as_cases=bool(model.record.pooling))
    model = with_inputs(model, config.inputs, lambda: images)
    submission = Submission(sample, images, model, asks_positive=bool(config.positive_class)) if sample else None
    source = submission.images if submission else images
    by_case = CaseOutputs(source, model) if model.record.pooling else None
    total, unit = (len(by_case.cases), "case") if by_case else (len(source), "image")
    files = {kind: path for kind, path in outputs.items() if kind in _WRITERS}
    named = {f"--{kind}": path for kind, path in files.items()}
    for flag, path in named.items():
        declare_output(flag, path)
    folder = HeatMapFolder(outputs["heatmaps"], source, named) if "heatmaps" in outputs else None
    sorter = SortedFolder(outputs["sort_into"], source, model.targets) if "sort_into" in outputs else None
    counts = AnswerCounts()
    outputs_seen = OutputSample(len(source), by_case.cases.numbers if by_case else None, are_cases=True)
    predictor = Predictor(model, config.hardware)
    count, done = config.top_ks[-1], 0
    with ExitStack() as stack:
        submit = stack.enter_context(submission.writing(files.pop("csv"))) if submission else None
        # Embeddings are those of images, also where the answers are those of cases.
        embed = stack.enter_context(_embeddings(files.pop("embeddings"))) if "embeddings" in files else None
        writers = [stack.enter_context(_WRITERS[kind](path)) for kind, path in files.items()]
        if model.info.classes and (not outputs or total <= _MOST_PRINTED):
            writers.append(_print)
        writers.append(lambda each: counts.add(each.answer))
        if sorter:
            writers.append(partial(_sort, sorter))
        heatmaps, heatmap_of = None, dict[int, str]()
        if folder and not model.info.compares_patches:
            load_tensorflow()
            from imgclsmob_tp.models.heatmaps import HeatMaps
            from imgclsmob_tp.runtime.devices import Devices

            devices = Devices.choose(config.device, config.num_gpus)
            heatmaps = stack.enter_context(HeatMaps(model.parts[0], devices))

        def deliver(predictions: list[Prediction], indices: np.ndarray, logits: np.ndarray) -> int:
            """A submission has a row for each image, which takes the logits of its case if it has one."""
            if submit:
                submit(indices, logits)
            for prediction, write in product(predictions, writers):
                write(prediction)
            return len(predictions)

        for batch, results in stack.enter_context(predictor.run(source, "predicting")):
            predictions = batch_predictions(source, batch.indices, results, count, model)
            rows = list(predictions)
            outputs_seen.add(model, batch.indices, results)
            if folder and predictions:
                pictures = _heat_pictures(model, heatmaps, batch.arrays["images"], results, rows)
                for row, picture in zip(rows, pictures, strict=True):
                    predictions[row].answer["heatmap"] = str(folder.write(int(batch.indices[row]), picture))
            if embed:
                for prediction in predictions.values():
                    embed(prediction)
            if by_case:
                by_case.add(batch.indices, results)
                heatmap_of |= {int(batch.indices[row]): predictions[row].answer["heatmap"] for row in rows if folder}
            else:
                done += deliver(list(predictions.values()), batch.indices[rows], results[LOGITS][rows])
        if by_case:
            for numbers, results in by_case.batches():
                cases = case_predictions(by_case.cases, numbers, results, count, model, heatmap_of)
                logits = np.repeat(results[LOGITS], by_case.cases.sizes[numbers], axis=0)
                done += deliver(cases, by_case.cases.members(numbers), logits)
        if not done:
            raise UserError(f"No {unit} of {source.name} gave a prediction. See the warnings above.")
    if outputs:
        log.info("Wrote %s to %s.", counted(done, "prediction"), " and ".join(map(str, outputs.values())))
    log_summary(counts, outputs_seen, model)
    if done < total:
        raise RunError(f"{total - done:,} of the {total:,} {unit}s have no prediction. See the warnings above.")


def _check_one_class(model: Model, outputs: Collection[str], sample: Path | None) -> None:
    if sample and model.info.answers_by_gate:
        raise UserError(f"{model.label} has one class, and no probabilities for --submission. --csv writes its scores.")
    if "heatmaps" in outputs and model.info.has_one_class and not model.info.compares_patches:
        raise UserError(
            f"{model.label} has one class and compares whole images, so it cannot tell where one differs. For heat "
            "maps, run `probe` on the good parts again, without --head-stages 0, which makes it compare patches."
        )


def _heat_pictures(
    model: Model, heatmaps: "HeatMaps | None", images: np.ndarray, results: Arrays, rows: list[int]
) -> list[Image.Image]:
    """A model that compares patches has given its maps with its answers, and needs no gradients."""
    if heatmaps is None:
        assert model.info.gate is not None
        return [defect_picture(images[row], results[PATCH_DISTANCES][row], model.info.gate.threshold) for row in rows]
    target, logits = model.targets.split(results[LOGITS][rows])[0]
    return list(map(overlay, images[rows], heatmaps(images[rows], [target.answered_classes(row) for row in logits])))


def refuse_features_of_export(model: Model, wanted: Collection[str]) -> None:
    for name in ("embeddings", "heatmaps"):
        first, *others = model.parts
        if name in wanted and others:
            raise UserError(f"{model.label} is an ensemble, which gives no {name}. Give one member: {first.label}.")
        is_output = name == "heatmaps" and model.info.compares_patches
        if name in wanted and isinstance(first.weights, Export) and not is_output:
            raise UserError(f"{model.label} is an export, which gives no {name}. Give its run or model file.")


def batch_answers(model: Model, outputs: Arrays, count: int) -> list[dict[str, Any] | None]:
    """What `predict` says of each image of a batch, with `count` classes. None where the output is not finite."""
    answers: list[dict[str, Any] | None] = []
    for row, logits in enumerate(outputs[LOGITS]):
        if not np.isfinite(logits).all():
            answers.append(None)
            continue
        answer = model.targets.answer(logits, count) if model.info.classes and not model.info.answers_by_gate else {}
        if model.info.gate:
            answer |= gate_answer(model.info, outputs[UNKNOWN_SCORE][row])
        if answer.get("unknown") and ACCEPTED in answer:
            answer[ACCEPTED] = False
        answers.append(answer)
    return answers


def gate_answer(info: ModelInfo, score: float) -> dict[str, Any]:
    """For a one-class model, this is the whole answer."""
    assert info.gate is not None
    is_unknown = bool(score > info.gate.threshold)
    label = {"label": UNKNOWN_LABEL if is_unknown else info.classes[0]} if info.answers_by_gate else {}
    return label | {"unknown": is_unknown, "unknown_score": rounded(score)}


def batch_predictions(
    source: Source, indices: np.ndarray, outputs: Arrays, count: int, model: Model
) -> dict[int, Prediction]:
    """By their row in the batch."""
    predictions = {}
    for row, (index, answer) in enumerate(zip(indices.tolist(), batch_answers(model, outputs, count), strict=True)):
        if answer is None:
            log.warning("The model's output is not finite for %s.", printable(source.key(index)))
        else:
            predictions[row] = Prediction(
                source.key(index), answer, outputs[FEATURES][row] if FEATURES in outputs else None
            )
    return predictions


def case_predictions(
    cases: Cases, numbers: np.ndarray, outputs: Arrays, count: int, model: Model, heatmap_of: Mapping[int, str]
) -> list[Prediction]:
    """`outputs` has a row for each of those cases, and `heatmap_of` the files of any heat maps, by image."""
    predictions = []
    for case, answer in zip(numbers.tolist(), batch_answers(model, outputs, count), strict=True):
        assert answer is not None
        images = cases.members(case).tolist()
        answer |= {"heatmaps": [heatmap_of[image] for image in images]} if heatmap_of else {}
        predictions.append(Prediction(cases.name_of(case), answer, None, tuple(map(cases.whole.key, images))))
    return predictions


def _sort(sorter: SortedFolder, prediction: Prediction) -> None:
    for file in prediction.images or (prediction.file,):
        sorter.add(Path(file), prediction.answer)


def _print(prediction: Prediction) -> None:
    title, answer = prediction.file, prediction.answer
    if prediction.images and title != first_few(prediction.images):  # loose files have no other name
        title += f" ({first_few(prediction.images, _MOST_NAMED)})"
    if "labels" in answer:
        title += f": {', '.join(map(readable_name, answer['labels'])) or 'no label'}"
    if "label" in answer:
        title += f": {answer['label']} (score {answer['unknown_score']:.3g})"
    elif answer.get("unknown"):
        title += " (unknown: unlike the training images)"
    elif ACCEPTED in answer:
        title += " (accepted)" if answer[ACCEPTED] else " (not accepted: check it)"
    lines = _lines(answer)
    for name, target_answer in answer.get("targets", {}).items():
        lines += [name, *(f"  {line}" for line in _lines(target_answer))]
    log.info("%s", "\n  ".join(map(printable, [title, *lines])))


def _lines(answer: dict[str, Any]) -> list[str]:
    lines = [f"{each['probability']:6.1%}  {each['name']}" for each in answer.get("top", ())]
    if "interval" in answer:
        return ["{:.9g} ({:.0%}: {:.9g} to {:.9g})".format(answer["value"], answer["coverage"], *answer["interval"])]
    return [f"{answer['value']:.9g}"] if "value" in answer else lines


@contextmanager
def _json(path: Path) -> Iterator[Write]:
    separator = "["

    def write(prediction: Prediction) -> None:
        nonlocal separator
        file.write(f"{separator}\n  {json.dumps(prediction.to_json())}")
        separator = ","

    with text_output(path) as file:
        yield write
        file.write("\n]\n")


@contextmanager
def _csv(path: Path) -> Iterator[Write]:
    write_row = None

    def write(prediction: Prediction) -> None:
        nonlocal write_row
        cells = _cells(prediction.to_json())
        write_row = write_row or stack.enter_context(csv_output(path, list(cells)))
        write_row(list(cells.values()))

    with ExitStack() as stack:
        yield write


def _cells(answer: dict[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in answer.items():
        if key == "top":
            cells |= {
                name if rank == 1 else f"{name}_{rank}": cell
                for rank, each in enumerate(value, start=1)
                for name, cell in each.items()
            }
        elif key == "targets":
            cells |= {
                column_name(target, name): cell
                for target, target_answer in value.items()
                for name, cell in _cells(target_answer).items()
            }
        elif key == "interval":
            cells["low"], cells["high"] = value
        else:
            cells[key] = LABEL_SEPARATOR.join(value) if isinstance(value, list) else value
    return cells


@contextmanager
def _embeddings(path: Path) -> Iterator[Write]:
    files = []

    def write(prediction: Prediction) -> None:
        files.append(prediction.file)
        assert prediction.embedding is not None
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
