"""`Predictor`: the one way to run a trained model, an export or an ensemble, over a source or on batches."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.loading.batches import Batch, ImageBatches, images_key, side_by_side
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import is_among
from imgclsmob_tp.models.ensemble import LogitMap
from imgclsmob_tp.models.exports.description import Cost
from imgclsmob_tp.models.exports.export import Export
from imgclsmob_tp.models.input_columns import InputColumns, column_weights, rows_of
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime import cuda, machine
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import PROGRESS, counted, log, printable, progress_bar
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets import numpy_ops
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo

if TYPE_CHECKING:
    from imgclsmob_tp.models.programs import CompiledForm

DEFAULT_BATCH_SIZES = {"GPU": 64, "CPU": 16}  # beyond it, a layer's maps outgrow a CPU's cache

# The outputs. An export has no features, nor has an ensemble, and only a model with a gate has the score.
LOGITS, FEATURES, UNKNOWN_SCORE = "logits", "features", "unknown_score"
PATCH_DISTANCES = "patch_distances"  # a map for each image, from a model that compares patches
INT8 = "int8"
_IS_SEEN = "is_seen"  # an input of an ensemble over folds: for each image and member, whether it has learnt from it

Predict = Callable[[Sequence[Arrays]], list[Arrays]]  # from the inputs of up to one batch for each tower to its outputs


class Predictor:
    """Making one refuses what the hardware cannot run. `dtype` and `is_exact` are for a network of the zoo.

    On a CPU, onnxruntime runs it where it can, and only there may `dtype` be `INT8`. With `is_exact`, its BatchNorms
    are not folded and it runs on TensorFlow's plain kernels.
    """

    def __init__(self, model: Model, hardware: Hardware, dtype: str = "float32", is_exact: bool = False) -> None:
        self.model, self._hardware = model, hardware
        self._runner: _Runner
        if model.members:
            self._runner = _EnsembleRunner(model, hardware)
        elif isinstance(model.weights, Export):
            self._runner = _ExportRunner(model.weights, model.info, hardware)
        elif dtype in ("float32", INT8) and not is_exact and (form := compiled_for(model, hardware)):
            self._runner = _CompiledRunner(model, form, dtype)
        else:
            self._runner = _NetworkRunner(model, hardware, dtype, is_exact)
        is_compiled = isinstance(self._runner, _CompiledRunner)  # it gives each core an image
        if model.info.input_columns and not (model.members or isinstance(model.weights, Export)):
            self._runner = _WithColumns(self._runner, model)
        self.towers, self.place, self.cost = self._runner.towers, self._runner.place, self._runner.cost
        self.preprocessings = _preprocessings(model)  # the inputs have images for each, under `images_key`
        usual = min(steps.images_for(DEFAULT_BATCH_SIZES[self._runner.device_kind]) for steps in self.preprocessings)
        self.batch_size = hardware.batch_size or max(usual, min(machine.cores(), 4) if is_compiled else 1)  # of a tower

    def open(self, batch_size: int | None = None) -> AbstractContextManager[Predict]:
        """The loaded model, for batches that the caller has prepared."""
        return self._runner.open(batch_size or self.batch_size)

    def about_novel(self, columns: Arrays) -> list[str]:
        """A sentence for each input column with new categories, or with numbers far from those of the training."""
        taken = (column for part in self.model.parts for column in part.input_columns)
        return list(
            {each.name: words for each in taken if (words := each.about_novel(columns[each.spec.key]))}.values()
        )

    def describe(self, source: Source) -> str:
        batch_size, workers = self._loading(source)
        steps = " and ".join(each.summary() for each in self.preprocessings)
        return f"{steps}; {self.place}, batch {batch_size}, {counted(workers, 'data worker')}"

    @contextmanager
    def run(self, source: Source, activity: str, has_workers: bool = True) -> Iterator[Iterator[tuple[Batch, Arrays]]]:
        """The source's batches in order, each with its outputs. `activity` is the word that shows the progress."""
        batch_size, workers = self._loading(source)
        workers = workers if has_workers else 0
        unreadable, seen = (
            set[int](),
            [is_among(source, member.seen) for member in self.model.members if member.seen is not None],
        )

        columns = {spec.key: spec.values_in(source) for spec in self.model.input_specs}
        for sentence in self.about_novel(columns):
            log.warning("%s", printable(sentence))

        def inputs(batch: Batch) -> Arrays:
            return (
                batch.arrays
                | rows_of(columns, batch.indices)
                | ({_IS_SEEN: np.stack([is_seen[batch.indices] for is_seen in seen], 1)} if seen else {})
            )

        def results() -> Iterator[tuple[Batch, Arrays]]:
            done = 0
            for number, group in enumerate(iter(lambda: list(islice(batches, self.towers)), []), start=1):
                yield from zip(group, predict(list(map(inputs, group))), strict=True)
                done += sum(len(batch.indices) + batch.skipped for batch in group)
                bar.update(done - bar.n)
                if number % self._hardware.log_interval == 0:
                    log.log(PROGRESS, "%s %d/%d", activity, done, len(source))

        with ExitStack() as stack:
            each = math.ceil(workers / len(self.preprocessings))
            loaders = (ImageBatches(source, steps, batch_size, each) for steps in self.preprocessings)
            streams = [stack.enter_context(loader).read(named=unreadable) for loader in loaders]
            batches = streams[0] if len(streams) == 1 else map(side_by_side, zip(*streams, strict=True))
            bar = stack.enter_context(progress_bar(len(source), activity, "image"))
            predict = stack.enter_context(self.open(batch_size))
            yield results()

    def _loading(self, source: Source) -> tuple[int, int]:
        """The batch size and the number of workers."""
        batch_size = min(self.batch_size, len(source))
        return batch_size, machine.worker_count(self._hardware.num_data_workers) if len(source) > batch_size else 0


def compiled_for(model: Model, hardware: Hardware) -> CompiledForm | None:
    """For one CPU tower. Where a GPU is idle, TensorFlow runs the model and says so."""
    from imgclsmob_tp.models.programs import compiled_form

    has_only_cpus = hardware.device == "auto" and not hardware.num_gpus and not cuda.has_cards()
    is_on_one_cpu = has_only_cpus or (hardware.device == "cpu" and hardware.num_gpus <= 1)
    return compiled_form(model.weights, model.info) if is_on_one_cpu else None


def _preprocessings(model: Model) -> list[Preprocessing]:
    """Members with the same preprocessing share the decoded images."""
    return list(dict.fromkeys(part.info.preprocessing for part in model.parts))


class _Runner(ABC):
    device_kind: str = "CPU"
    towers: int = 1
    place: str  # where it runs, in words
    cost: Cost | None

    @abstractmethod
    def open(self, batch_size: int) -> AbstractContextManager[Predict]: ...


class _NetworkRunner(_Runner):
    def __init__(self, model: Model, hardware: Hardware, dtype: str, is_exact: bool) -> None:
        load_tensorflow()
        from imgclsmob_tp.runtime.devices import Devices
        from model_zoo.folding import FoldedModel
        from model_zoo.trace import trace
        from model_zoo.weights.start import starting_weights

        info, self._dtype, self._is_exact = model.info, dtype, is_exact
        self._devices, self._traced = Devices.choose(hardware.device, hardware.num_gpus), trace(info)
        self.device_kind, self.towers = self._devices.kind, self._devices.count
        self.place = str(self._devices) if dtype == "float32" else f"{self._devices} in {dtype}"
        self.cost = Cost(self._traced.params, self._traced.macs)
        weights = starting_weights(model.weights, info, self._traced, seed=0)
        self._network = FoldedModel(info, weights, {}) if is_exact else FoldedModel.of(info, self._traced, weights)

    @contextmanager
    def open(self, batch_size: int) -> Iterator[Predict]:
        from imgclsmob_tp.models.towers import Towers
        from imgclsmob_tp.runtime.devices import explaining_gpu_faults, explaining_out_of_memory

        traced = self._traced
        self._devices.check_memory(batch_size, 8 * traced.largest_activation, 4 * traced.params * self.towers)
        with (
            explaining_out_of_memory(batch_size),
            explaining_gpu_faults(),
            closing(Towers(self._network, self._devices, self._dtype, not self._is_exact)) as towers,
        ):
            info = self._network.info
            yield lambda batches: [_named(info, *outputs) for outputs in towers([each["images"] for each in batches])]


class _CompiledRunner(_Runner):
    def __init__(self, model: Model, form: CompiledForm, dtype: str) -> None:
        from model_zoo.compiled import CompiledNetwork

        self._info, self._form, self.cost = model.info, form, form.cost
        self.place = "the CPU in int8" if dtype == INT8 else "the CPU"
        weights = form.checked_weights(model.weights, model.info)
        self._network = CompiledNetwork(form.program, weights, machine.cores(), dtype == INT8)
        self._favours_single: bool | None = None

    def open(self, batch_size: int) -> AbstractContextManager[Predict]:
        at_once, pixels = min(batch_size, machine.cores()), math.prod(self._info.preprocessing.shape)
        machine.check_memory(batch_size, batch_size * pixels + 8 * at_once * self._form.largest_activation)
        return nullcontext(lambda batches: [self._outputs(each["images"]) for each in batches])

    def _outputs(self, images: np.ndarray) -> Arrays:
        if not len(images):  # none of the batch could be read
            black = np.zeros((1, *images.shape[1:]), np.uint8)
            return {name: values[:0] for name, values in self._outputs(black).items()}
        # Sharing one image among the cores takes a session of its own, which the last of many images is not worth.
        if self._favours_single is None:
            self._favours_single = len(images) == 1
        is_alone = self._favours_single and len(images) == 1
        return _named(self._info, *(self._network.alone(images[0]) if is_alone else self._network(images)))


def _named(info: ModelInfo, logits: np.ndarray, features: np.ndarray, *distances: np.ndarray) -> Arrays:
    if info.compares_patches:
        return {LOGITS: logits, FEATURES: features, UNKNOWN_SCORE: -logits[:, 0], PATCH_DISTANCES: distances[0]}
    return {LOGITS: logits, FEATURES: features} | ({UNKNOWN_SCORE: info.gate.scores(features)} if info.gate else {})


class _WithColumns(_Runner):
    """A network gives the image's share of the logits. The columns' share is one small product."""

    def __init__(self, network: _Runner, model: Model) -> None:
        assert model.weights.read is not None
        self._network, self._columns, self.cost = network, model.input_columns, network.cost
        self.device_kind, self.towers, self.place = network.device_kind, network.towers, network.place
        self._weights = column_weights(model.info, model.weights.read())

    @contextmanager
    def open(self, batch_size: int) -> Iterator[Predict]:
        with self._network.open(batch_size) as predict:
            yield lambda batches: list(map(self._with_columns, batches, predict(batches)))

    def _with_columns(self, batch: Arrays, outputs: Arrays) -> Arrays:
        return outputs | {LOGITS: outputs[LOGITS] + self._columns.encoded(batch) @ self._weights}


class _ExportRunner(_Runner):
    def __init__(self, export: Export, info: ModelInfo, hardware: Hardware) -> None:
        if hardware.device == "gpu":
            raise UserError(f"{export.label} is an export, which is run on the CPU. Leave out --device gpu.")
        self._label, self._run = export.label, export.load()
        self._columns = InputColumns.of(info)
        self.place, self.cost = f"{export.format.runtime} on the CPU", export.cost
        self._shapes = {LOGITS: (len(info.classes),)} | ({UNKNOWN_SCORE: ()} if info.gate else {})

    def open(self, batch_size: int) -> AbstractContextManager[Predict]:
        return nullcontext(lambda batches: list(map(self._outputs, batches)))

    def _outputs(self, batch: Arrays) -> Arrays:
        if not len(images := batch["images"]):  # none of the batch could be read
            return {name: np.zeros((0, *shape), np.float32) for name, shape in self._shapes.items()}
        found = self._run(images, **self._columns.export_inputs(batch))
        if any(np.shape(found.get(name, ())) != (len(images), *shape) for name, shape in self._shapes.items()):
            raise UserError(f"The outputs of {self._label} do not fit its description. Export it anew.")
        return {name: found[name] for name in (*self._shapes, PATCH_DISTANCES) if name in found}


class _EnsembleRunner(_Runner):
    """All members are in memory at once."""

    def __init__(self, ensemble: Model, hardware: Hardware) -> None:
        self._ensemble, self._members = ensemble, ensemble.members
        self._runners = [Predictor(part, hardware)._runner for part in ensemble.parts]
        self.towers = min(runner.towers for runner in self._runners)
        self.device_kind = "GPU" if all(runner.device_kind == "GPU" for runner in self._runners) else "CPU"
        self._keys = [images_key(_preprocessings(ensemble).index(part.info.preprocessing)) for part in ensemble.parts]
        self._maps = [LogitMap.between(part, ensemble) for part in ensemble.parts]
        views = [len(member.flips) for member in self._members]
        costs = [
            (runner.cost.params, count * runner.cost.macs)
            for runner, count in zip(self._runners, views, strict=True)
            if runner.cost
        ]
        self.cost = Cost(*map(sum, zip(*costs, strict=True))) if len(costs) == len(views) else None
        mean = f"the mean of {sum(views)} answers" if self._members[0].seen is None else "out of fold"
        self.place = f"{' and '.join(dict.fromkeys(runner.place for runner in self._runners))}, {mean}"

    @contextmanager
    def open(self, batch_size: int) -> Iterator[Predict]:
        with ExitStack() as stack:
            yield partial(self._predict, [stack.enter_context(runner.open(batch_size)) for runner in self._runners])

    def _predict(self, members: Sequence[Predict], batches: Sequence[Arrays]) -> list[Arrays]:
        answers = [self._views(number, predict, batches) for number, predict in enumerate(members)]
        return [
            self._mean(batch, by_member) for batch, by_member in zip(batches, zip(*answers, strict=True), strict=True)
        ]

    def _views(self, number: int, predict: Predict, batches: Sequence[Arrays]) -> list[tuple[Arrays, ...]]:
        """For each batch, one member's outputs for each view."""
        keys = {"images": self._keys[number]} | {each.key: each.key for each in self._members[number].model.input_specs}
        inputs = [{name: batch[key][_rows(batch, number)] for name, key in keys.items()} for batch in batches]
        outputs = [
            predict([each | {"images": np.ascontiguousarray(np.flip(each["images"], axes))} for each in inputs])
            for axes in self._members[number].flips
        ]
        return list(zip(*outputs, strict=True))

    def _mean(self, batch: Arrays, answers: Sequence[Sequence[Arrays]]) -> Arrays:
        """Each member counts once, however many views it has. A gate sees the image as it is, as in calibration."""
        targets, info = self._ensemble.targets, self._ensemble.info
        sums = np.zeros_like(targets.averageable(numpy_ops, np.zeros((len(batch["images"]), len(info.classes)))))
        counts, scores, gates = np.zeros((3, len(sums)))
        with np.errstate(invalid="ignore"):  # an output that is not finite stays so, and is reported by the caller
            for number, views in enumerate(answers):
                rows = _rows(batch, number)
                for logits in (self._maps[number](view[LOGITS]).astype(np.float64) for view in views):
                    logits[~np.isfinite(logits)] = np.nan
                    sums[rows] += targets.averageable(numpy_ops, logits) / len(views)
                counts[rows] += 1
                if UNKNOWN_SCORE in views[0]:
                    scores[rows] += views[0][UNKNOWN_SCORE]
                    gates[rows] += 1
            mean = {LOGITS: targets.logits_of_mean(numpy_ops, sums / counts[:, None]).astype(np.float32)}
        if len(answers) == 1:  # the features of several members lie in different spaces
            return answers[0][0] | mean
        return mean | ({UNKNOWN_SCORE: scores / gates.clip(1)} if info.gate else {})


def _rows(batch: Arrays, member: int) -> np.ndarray | slice:
    """Those of a batch that a member scores."""
    return ~batch[_IS_SEEN][:, member] if _IS_SEEN in batch else slice(None)
