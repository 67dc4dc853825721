"""Reading a data set's labels as a model's own were read."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import ModelInfo, read_info


def with_labelling_of(info: ModelInfo, config: Config) -> Config:
    """`config` with the model's --multi-label and --label-separator, where it does not give them."""
    if not info.multi_label or "multi_label" in config.given():
        return config
    separator = config.label_separator or info.training.get("label_separator")
    return replace(config, multi_label=True, label_separator=separator)


def with_labelling_of_first_weights(config: Config) -> Config:
    with suppress(UserError):  # a foreign file has one label, and a bad one is reported when it is loaded
        return with_labelling_of(read_info(Path(config.resume).expanduser()), config) if config.resume else config
    return config


def check_labelling(info: ModelInfo, model: str, source: Source) -> None:
    if source.multi_label and not info.multi_label:
        raise UserError(
            f"{model} gives one label, and {source.name} is read as having several. "
            "Leave out --multi-label, or train a model with it."
        )
    if info.multi_label and not source.multi_label:
        raise UserError(f"{model} gives several labels, so it is scored on several. Leave out --no-multi-label.")
