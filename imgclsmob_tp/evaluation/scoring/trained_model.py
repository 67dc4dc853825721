"""The trained model that `eval`, `predict` and `export` are to use, and how they are to run it."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import decoded_hashes, is_among, no_hashes
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.opened_data import open_parts
from imgclsmob_tp.exports.description import CALIBRATED_ON
from imgclsmob_tp.exports.export import Export, read_export
from imgclsmob_tp.exports.formats import format_of, refuse_export
from imgclsmob_tp.runs.models.ensemble import Ensemble, Member, members_of
from imgclsmob_tp.runs.models.input_settings import with_input_settings
from imgclsmob_tp.runs.models.label_settings import with_labelling_of
from imgclsmob_tp.runs.models.names import is_other_network, with_named_weights
from imgclsmob_tp.runs.models.positive_class import with_positive_class
from imgclsmob_tp.runs.models.weights import choose_weights, models_in, naming_model, protect_model, require_head
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runs.storage.sweep_winner import is_sweep, needs_one_model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource

# For each value of --flip, the axes of a batch that each view reverses.
_VIEWS = {"horizontal": ((), (2,)), "vertical": ((), (1,)), "both": ((), (2,), (1,), (1, 2))}


def trained_model(
    config: Config, images: Callable[[], Source] | None = None, takes_exports: bool = False
) -> tuple[WeightSource, ModelInfo]:
    """A run folder means its best model, and a sweep's folder the ensemble of its winner's runs.

    `images` stands in for the data set under `--pixel-range auto`. `takes_exports` is for a command that only runs
    the model, through `runner_for`. Such a command takes an ensemble too.
    """
    config = with_named_weights(config)
    config.check_combination()
    if not config.resume and not config.use_pretrained:
        raise UserError("There are no weights to use. Give --resume FILE_OR_RUN, or --model NAME --use-pretrained.")
    first, added = config.resume or str(config.model), repeated(config.ensemble)
    named = [replace(config, resume=name) for name in models_in(config.resume)] if config.resume else [config]
    named += [_naming("--ensemble", each, config) for name in added for each in models_in(name)]
    if len(named) > 1 and not takes_exports:
        flags = ["--teacher", first, *(word for name in added for word in ("--ensemble", name))]
        raise needs_one_model(" + ".join([first, *added]), len(named), shlex.join(flags))
    members = [Member(*_one_model(each, images, takes_exports)) for each in named]
    if config.tta and takes_exports:
        members = list(map(_with_flips, members))
    if len(members) == 1 and len(members[0].flips) == 1:
        return members[0].weights, members[0].info
    for member in members:
        require_head(member.weights)
    ensemble = Ensemble.of(members, " + ".join([first, *added]) if len(members) > 1 else members[0].weights.label)
    return ensemble, ensemble.info


def _with_flips(member: Member) -> Member:
    flip = member.info.training.get("flip") or "horizontal"
    if flip not in _VIEWS:
        log.warning("Without effect: --tta on %s, which was trained without flips.", member.weights.label)
        return member
    if member.info.calibration:
        log.warning("%s was calibrated without --tta, so its promises may not hold under it.", member.weights.label)
    return replace(member, flips=_VIEWS[flip])


def _one_model(
    config: Config, images: Callable[[], Source] | None, takes_exports: bool
) -> tuple[WeightSource, ModelInfo]:
    weights = _named_weights(config, takes_exports)
    if subclass := weights.info.training.get("own_logits"):
        log.warning(
            "%s was trained and validated through %s.logits, which a model file cannot hold. This runs the stock %s "
            "on its weights, so the results may differ. To keep such a change, register it as a network.",
            weights.label,
            printable(str(subclass)),
            weights.info.name,
        )
    info = with_input_settings(
        weights.info, config, images or (lambda: _first_part(with_labelling_of(weights.info, config)))
    )
    if isinstance(weights, Export) and info.preprocessing.size != weights.info.preprocessing.size:
        raise UserError(f"The input size is fixed in {weights.label}. Leave out --input-size, or export at that size.")
    if info.calibration and info.preprocessing != weights.info.preprocessing:
        log.warning("%s was calibrated under other input settings. Calibrate it again under these.", weights.label)
    return weights, with_positive_class(info, config)


def _named_weights(config: Config, takes_exports: bool) -> WeightSource:
    if not config.resume:
        return choose_weights(config)
    path = Path(config.resume).expanduser()
    protect_model(path)
    if not (format := format_of(config.resume)):
        return choose_weights(replace(config, resume=str(RunFolder(path).best_model())) if path.is_dir() else config)
    if not takes_exports:
        refuse_export(config.resume)
    export = read_export(path, format)
    if config.model and config.model != export.info.name and is_other_network(config.model, export.info.name):
        raise UserError(f"{path} holds a {export.info.name}, not a {config.model}. Leave out --model.")
    return export


def _first_part(config: Config) -> Source:
    if not config.data.names_data:
        raise UserError("The model has no pixel range, and --pixel-range auto no images. Give LOW,HIGH or --data-dir.")
    return next(iter(open_parts(config.data, lazy=False).values()))


def other_model(config: Config, other: str) -> tuple[WeightSource, ModelInfo]:
    """The file, run, sweep or published model that --compare names."""
    return trained_model(
        _naming("--compare", other, replace(config, ensemble=None, positive_class=None)), takes_exports=True
    )


def _naming(flag: str, name: str, config: Config) -> Config:
    if format_of(name) or is_sweep(Path(name).expanduser()):
        return replace(config, model=None, use_pretrained=False, resume=name)
    return naming_model(flag, name, config)


def history_of(weights: WeightSource) -> History:
    return History.read(weights.info.training, weights.label)


def calibration_images(weights: WeightSource, source: Source) -> int:
    """How many of the images have set the model's calibration."""
    texts = [each.info.training.get(CALIBRATED_ON) or "" for each in members_of(weights) if each.info.calibration]
    with suppress(ValueError, TypeError):
        return int(is_among(source, np.concatenate([no_hashes(), *map(decoded_hashes, texts)])).sum())
    raise UserError(f"The description in {weights.label} is damaged. Copy it again, or use another.")
