"""`resolve_model`: the model that a command's settings name."""

import logging
import runpy
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.config.slices import ModelSettings
from imgclsmob_tp.formats.run_folder import RunFolder, is_sweep, needs_one_model
from imgclsmob_tp.models.ensemble import ensemble_of, without_promises
from imgclsmob_tp.models.exports.export import read_export
from imgclsmob_tp.models.exports.formats import format_of, refuse_export
from imgclsmob_tp.models.model import Member, Model
from imgclsmob_tp.models.names import DEFAULT_BACKBONE, is_other_network, with_named_weights
from imgclsmob_tp.models.positive_class import with_likely_positive
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import protect
from imgclsmob_tp.runtime.text import check_regular_file
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.weights.classes import readable_name
from model_zoo.weights.pretrained_folder import local_folder
from model_zoo.weights.source import WeightSource, names_weights

# For each value of --flip, the axes of a batch that each view reverses.
_VIEWS = {"horizontal": ((), (2,)), "vertical": ((), (1,)), "both": ((), (2,), (1,), (1, 2))}


class Purpose(Enum):
    """What a command does with its model, which decides what may stand for one."""

    RUN = "run"  # a trained model, an export or an ensemble
    EMBED = "embed"  # likewise, or else the default backbone
    CONVERT = "convert"  # one trained model with its weights
    FEATURES = "features"  # one network to freeze: a name means its pretrained weights
    TRAIN = "train"  # one start for a training, which may be random


class _IntoOurLog(logging.Handler):
    """The zoo's warnings, such as that of a licence, belong in a run's log too."""

    def emit(self, record: logging.LogRecord) -> None:
        log.handle(record)


logging.getLogger("model_zoo").addHandler(_IntoOurLog())


def resolve_model(config: Settings, purpose: Purpose = Purpose.RUN) -> Model:
    """A run folder means its best model, and a sweep's folder the ensemble of its winner's runs.

    The input settings may have to measure the data, so `with_inputs` applies them once that is resolved too.
    """
    config.check_combination()
    if purpose is not Purpose.TRAIN:  # a run that continues needs its code too, so `train` has run it
        run_model_code(config.model_code)
    names, only_runs = _names_for(purpose, config.weights), purpose in (Purpose.RUN, Purpose.EMBED)
    if purpose in (Purpose.TRAIN, Purpose.FEATURES):
        return replace(_load(names, takes_exports=False), code_file=config.model_code)
    first, added = names.resume or str(names.model), repeated(config.ensemble)
    models = _load_all(names, only_runs) + [
        model for name in added for model in models_named("--ensemble", name, only_runs)
    ]
    if len(models) > 1 and not only_runs:
        flags = ["--teacher", first, *(word for name in added for word in ("--ensemble", name))]
        raise needs_one_model(" + ".join([first, *added]), len(models), shlex.join(flags))
    models = [model.with_positive_class(config.positive_class) for model in models]
    if not any(target.thresholds for target in models[0].targets):  # those were set for the class that was positive
        models[0] = with_likely_positive(models[0])
    if purpose is Purpose.RUN and not config.tta and config.flip not in (None, "auto", models[0].record.flip):
        log.warning("Without effect: --flip, which chooses the flips of --tta.")
    flip = _tta_flip(config) if only_runs else None
    return replace(_as_one(models, " + ".join([first, *added]), flip), code_file=config.model_code)


def compared_model(name: str, config: Settings) -> Model:
    """The file, run, sweep, export or published model that --compare names."""
    return _as_one(models_named("--compare", name, takes_exports=True), name, _tta_flip(config))


def models_named(flag: str, name: str, takes_exports: bool = False) -> list[Model]:
    """What the value of another flag than --resume names. A sweep's folder names all the runs of its winner."""
    if Path(name).expanduser().exists():
        return _load_all(with_named_weights(ModelSettings(None, False, name)), takes_exports)
    if not names_weights(name):
        raise UserError(f"{flag} {name} is no model file, run folder or name of a pretrained model. Check it.")
    return _load_all(ModelSettings(name, True, None), takes_exports)


def run_model_code(file: str | None) -> None:
    """Run the user's own file, so that its networks are registered."""
    if file is None:
        return
    path = Path(file).expanduser()
    if not path.is_file():
        raise UserError(f"--model-code {path} is not a file. Give the Python file that calls model_zoo.register.")
    protect(path)
    load_tensorflow()
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    runpy.run_path(str(path))


def protect_model(name: str | Path | None) -> None:
    """Keep outputs off a model file, a run's files, or a folder that holds a model."""
    if name and (folder := RunFolder(name)).path.is_dir():
        protect(*(folder.files() if folder.config.exists() else folder.path.rglob("*")))
    protect(name)


def _names_for(purpose: Purpose, given: ModelSettings) -> ModelSettings:
    names = with_named_weights(given)
    if names.use_pretrained and names.resume:
        raise UserError("--use-pretrained and --resume both name the first weights. Give one of them.")
    if names.resume or purpose is Purpose.TRAIN:
        return names
    if purpose is Purpose.FEATURES and "use_pretrained" in names.given and not names.use_pretrained:
        raise UserError("Features of random weights tell little. Leave out --no-use-pretrained, or give --resume FILE.")
    if purpose is Purpose.FEATURES or (purpose is Purpose.EMBED and not names.model):
        return replace(names, model=names.model or DEFAULT_BACKBONE, use_pretrained=True)
    if not names.use_pretrained:
        raise UserError("There are no weights to use. Give --resume FILE_OR_RUN, or --model NAME --use-pretrained.")
    return names


def _load_all(names: ModelSettings, takes_exports: bool) -> list[Model]:
    if not (names.resume and is_sweep(folder := Path(names.resume).expanduser())):
        return [_load(names, takes_exports)]
    protect_model(folder)
    return [_load(replace(names, resume=str(file)), takes_exports) for file in RunFolder(folder).best_models()]


def _load(names: ModelSettings, takes_exports: bool) -> Model:
    protect_model(names.resume or (names.model and local_folder(names.model)))
    if not names.resume:
        if not names.model:
            raise UserError(
                "Name a network with --model, such as --model resnet50, or a model file with --resume. "
                "`imgclsmob-tp auto`, with the same data flags, chooses the network, the split and the training."
            )
        return Model.of(
            (WeightSource.pretrained if names.use_pretrained else WeightSource.untrained)(names.model), names
        )
    path = Path(names.resume).expanduser()
    if not takes_exports:
        refuse_export(names.resume)
    elif format := format_of(names.resume):
        export = read_export(path, format)
        if names.model and names.model != export.info.name and is_other_network(names.model, export.info.name):
            raise UserError(f"{path} holds a {export.info.name}, not a {names.model}. Leave out --model.")
        return Model.of(export, names)
    if path.is_dir():
        return _load(replace(names, resume=str(RunFolder(path).best_model())), takes_exports)
    if path.exists():
        check_regular_file(path)
    return Model.of(WeightSource.file(path, names.model), names)


def _tta_flip(config: Settings) -> str | None:
    return (config.flip or "auto") if config.tta else None


def _as_one(models: Sequence[Model], label: str, flip: str | None) -> Model:
    """The models as a command runs them: one as it is, or else their mean. `flip` is that of --tta."""
    for model in models:
        if subclass := model.record.custom_methods.get("logits"):
            log.warning(
                "%s was trained and validated through %s.logits, which a model file cannot hold. This runs the stock "
                "%s on its weights, so the results may differ. To keep such a change, register it as a network.",
                model.label,
                printable(subclass),
                model.info.name,
            )
    members = [_with_flips(model, flip) if flip else Member(model) for model in models]
    if len(members) == 1 and len(members[0].flips) == 1:
        return models[0]
    for model in models:
        model.require_head()
    ensemble = ensemble_of(members, label if len(models) > 1 else models[0].label)
    if len(models) > 1 and ensemble.info.calibration:
        log.warning(
            "The members were calibrated one by one, which promises nothing about their mean. The ensemble uses their "
            "temperatures and mean thresholds, and gives no `accepted` and no interval for a number."
        )
    return ensemble


def _safe_flip(model: Model) -> str:
    """Where the record names none, a training has mirrored its images, and so has every one on ImageNet's classes."""
    is_imagenets = any(readable_name(name) != name for name in model.info.classes[:1])
    return model.record.flip or ("horizontal" if model.record.step or is_imagenets else "none")


def _with_flips(model: Model, asked: str) -> Member:
    flip = _safe_flip(model) if asked == "auto" else asked
    if flip not in _VIEWS:
        log.info("--tta does not flip for %s, as no flip is known to be safe. --flip horizontal makes it.", model.label)
        return Member(model)
    return Member(without_promises(model, "without --tta"), _VIEWS[flip])
