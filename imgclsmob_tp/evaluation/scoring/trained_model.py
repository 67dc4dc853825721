"""The trained model that `eval`, `predict` and `export` are to use, and how they are to run it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import decoded_hashes, is_among
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.opened_data import open_parts
from imgclsmob_tp.exports.description import CALIBRATED_ON
from imgclsmob_tp.exports.export import Export, read_export
from imgclsmob_tp.exports.formats import format_of, refuse_export
from imgclsmob_tp.runs.models.input_settings import with_input_settings
from imgclsmob_tp.runs.models.label_settings import with_labelling_of
from imgclsmob_tp.runs.models.names import is_other_network, with_named_weights
from imgclsmob_tp.runs.models.weights import choose_weights, naming_model, protect_model
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


def trained_model(
    config: Config, images: Callable[[], Source] | None = None, takes_exports: bool = False
) -> tuple[WeightSource, ModelInfo]:
    """A run folder means its best model. `images` stands in for the data set under `--pixel-range auto`."""
    config = with_named_weights(config)
    config.check_combination()
    if not config.resume and not config.use_pretrained:
        raise UserError("There are no weights to use. Give --resume FILE_OR_RUN, or --model NAME --use-pretrained.")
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
    return weights, info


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
    """The file, run or published model that --compare names."""
    if format_of(other):
        config = replace(config, model=None, use_pretrained=False, resume=other)
    else:
        config = naming_model("--compare", other, config)
    return trained_model(config, takes_exports=True)


def history_of(weights: WeightSource) -> History:
    return History.read(weights.info.training, weights.label)


def calibration_images(weights: WeightSource, source: Source) -> int:
    """How many of the images have set the model's calibration."""
    hashes = weights.info.training.get(CALIBRATED_ON) if weights.info.calibration else None
    with suppress(ValueError, TypeError):
        return int(is_among(source, decoded_hashes(hashes or "")).sum())
    raise UserError(f"The description in {weights.label} is damaged. Copy it again, or use another.")
