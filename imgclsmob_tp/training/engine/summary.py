"""What the log says at the start of a run: what each open setting came to, and advice on the hardware."""

from contextlib import suppress

import tensorflow as tf
from tabulate import tabulate

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.pixel_range import warn_of_flat_images
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.models.inputs import log_hidden_share
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import counted, log, versions
from imgclsmob_tp.targets.pooling import pooling_in_words
from imgclsmob_tp.training.plan import Plan
from imgclsmob_tp.training.schedule import Schedule
from imgclsmob_tp.training.startup import Run
from model_zoo import registry
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import shared_classes

_RECIPE_GROUPS = ("fine-tuning", "augmentation", "regularisation")
_SMALL_SIDE, _IMAGENET_SIDE = 64, 128
_FLATNESS_SAMPLE = 16
_ORDER = (
    "model",
    "teacher",
    "training",
    "unlabelled",
    "validation",
    "cases",
    "hardware",
    "frozen part",
    "batch",
    "optimizer",
    "recipe",
    "run",
    "versions",
)


def log_summary(run: Run, devices: Devices, dtype: tf.DType, workers: int, of_job: dict[str, str]) -> None:
    plan, settings, lanes = run.plan, run.plan.settings, run.plan.lanes
    hardware = [f"{devices} on each of {lanes.hosts} hosts" if lanes.hosts > 1 else str(devices)]
    if lanes.accum_steps > 1:
        hardware.append(f"{lanes.accum_steps} passes a step")
    if plan.is_classifier:
        hardware += [f"{dtype.name} under XLA" if settings.xla else dtype.name]
    hardware += [f"{settings.trainer} trainer", counted(workers, "data worker")]
    rows = {
        "hardware": ", ".join(hardware),
        "batch": f"{plan.batch_size} a tower, {plan.global_batch} a step",
        "versions": versions(settings.log_packages, settings.log_pip_packages),
        **of_job,
    }
    if not settings.fake_data:
        rows["batch"] += f", {counted(plan.steps_per_epoch, 'step')} an epoch"
        rows["run"] = f"{run.folder.path}, seed {settings.seed}, attempt {settings.attempt}"
    log.info("%s", tabulate([(name, rows[name]) for name in _ORDER if rows.get(name)], tablefmt="plain"))
    info, train = plan.model.info, plan.learnt.train
    if plan.is_classifier and plan.model.weights.read:
        _log_new_head(plan.model.weights, info)
    if train and train.is_indexed:
        warn_of_flat_images(fixed_sample(train, _FLATNESS_SAMPLE), info.preprocessing.to_rgb)
        log_hidden_share(train, info.preprocessing)
    if plan.is_classifier and not settings.fake_data and _wants_small_network(info, plan.learnt.val):
        log.info(
            "These images are under %d px, and %s shrinks them as it would ImageNet's. Networks made for that size, "
            "such as resnet20_cifar10, wrn16_10_cifar10 and airbench94, mostly do better: try --config cifar.",
            _SMALL_SIDE,
            info.name,
        )
    if run.position.step:
        log.info("Continuing at step %d, in epoch %d.", run.position.step, run.position.closed_epochs + 1)


def describe_classifier(plan: Plan, schedule: Schedule, params: int) -> dict[str, str]:
    settings, info, train, val = plan.settings, plan.model.info, plan.learnt.train, plan.learnt.val
    recipe = {name: value for name, value in settings.changed().items() if SETTINGS[name].group in _RECIPE_GROUPS}
    rows = {
        "model": f"{info.name} from {plan.model.label}, {params:,} parameters, {plan.model.targets.in_brief}",
        "training": describe_images(train),
        "validation": describe_images(val, f"; {info.preprocessing.summary()}"),
        "optimizer": f"{settings.optimizer_name}, {_rates(plan, schedule)}, weight decay {settings.wd:g}",
        "recipe": " ".join(f"{flag(name)} {value}" for name, value in recipe.items()),
    }
    if plan.cases:
        rules = dict.fromkeys(map(pooling_in_words, plan.model.record.pooling.values()))
        rows["cases"] = (
            f"{len(plan.cases):,} for training, of up to {counted(int(plan.cases.sizes.max()), 'image')}; each fills "
            f"{plan.images_per_case} rows of a batch; the loss and the figures take {' and '.join(rules)}"
        )
    return rows | {"training": "noise", "validation": ""} if settings.fake_data else rows


def describe_images(source: Source | None, note: str = "") -> str:
    return f"{len(source):,} images of {source.name}{note}\n{describe(source)}" if source else f"a DataFlow{note}"


def _wants_small_network(info: ModelInfo, val: Source | None) -> bool:
    if registry.find(info.name).input_size < _IMAGENET_SIDE:
        return False
    sides = [max(info.preprocessing.size)]
    if val and val.is_indexed:  # remote shards that are still unread stay so
        sample = fixed_sample(val, 4)
        with suppress(UnreadableImage):
            images = [EncodedImage(sample.read(index)) for index in range(len(sample))]
            sides.append(max(max(image.width, image.height) for image in images))
    return min(sides) < _SMALL_SIDE


def _log_new_head(start: WeightSource, info: ModelInfo) -> None:
    if not start.info.classes:
        log.info("The head is new: %s has none.", start.label)
    elif info.classes != start.info.classes and (shared := shared_classes(start.info, info)):
        log.info("The head is replaced, but for the rows of the %d classes that %s has too.", len(shared), start.label)
    elif info.classes != start.info.classes:
        before, after = len(start.info.classes), len(info.classes)
        log.info("The head is replaced: %s has %d other classes, and the data %d.", start.label, before, after)
    elif not info.has_head_of(start.info):
        log.info(
            "The head is replaced: that of %s has another --head-hidden, --head-rank, --head-stages, "
            "--tiles or --bands.",
            start.label,
        )


def _rates(plan: Plan, schedule: Schedule) -> str:
    settings = plan.settings
    warmup = f" after {settings.warmup_epochs:g} epochs of warm-up" if settings.warmup_epochs else ""
    if schedule.shape in ("linear", "cosine"):
        fall = f"falling to 0 by the end of epoch {settings.num_epochs} ({schedule.shape})"
    elif drops := [str(step // plan.steps_per_epoch) for step in schedule.drops]:
        fall = f"x {schedule.factor:g} after epochs {first_few(drops, 4)}"
    else:
        fall = "constant"
    return f"lr {settings.lr:g}{warmup}, {fall}"


def advise_on_hardware(plan: Plan, devices: Devices, dtype: tf.DType) -> None:
    settings, on_gpu = plan.settings, devices.kind == "GPU"
    has_all_reduce = plan.lanes.hosts > 1 or (settings.trainer == "replicated" and devices.count > 1)
    if settings.all_reduce == "nccl" and not (on_gpu and has_all_reduce):
        log.warning(
            "Without effect: --all-reduce nccl, which is for GPUs under --trainer replicated or on several hosts."
        )
    if not on_gpu:
        return
    if not settings.fake_data and (warning := machine.too_few_cores(devices.count)):
        log.warning("%s", warning)
    # TensorFlow's NHWC kernel for training needs a mode of cuDNN's that can overflow, so that stays off.
    is_half = dtype != tf.float32 and not settings.xla and settings.freeze == "none"
    if (
        plan.is_classifier
        and is_half
        and any(name.endswith("moving_mean") for name in trace(plan.model.info).variables)
    ):
        log.info("In half precision, TensorFlow transposes the maps around every BatchNorm. --xla avoids that.")
