"""Reading a data set's labels as a model's own were read."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo, read_info


def with_labelling_of(info: ModelInfo, config: Config) -> Config:
    """`config` with the settings under which the model's labels were read, where it does not give them."""
    wanted = Targets.of(info).data_settings
    if not wanted or not config.given().keys().isdisjoint(
        (*wanted, "target", *(["label_column"] if info.targets else []))
    ):
        return config
    return replace(config, **wanted, label_separator=config.label_separator or info.training.get("label_separator"))


def with_labelling_of_first_weights(config: Config) -> Config:
    with suppress(UserError):  # a foreign file has one label, and a bad one is reported when it is loaded
        return with_labelling_of(read_info(Path(config.resume).expanduser()), config) if config.resume else config
    return config


def check_labelling(info: ModelInfo, model: str, source: Source) -> None:
    trained, read = Targets.of(info).flag_words, source.targets.flag_words
    if trained != read:
        raise UserError(
            f"{model} was trained {trained}, and {source.name} is read {read}. "
            f"Leave out the flags that choose the kind of label, or train a model {read}."
        )
