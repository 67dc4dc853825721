"""Training configs in iNaturalist's format, as our settings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from imgclsmob_tp.config.files import entries
from imgclsmob_tp.config.schema import SETTINGS
from imgclsmob_tp.config.setting import Setting, flag
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import visible_gpus
from model_zoo import list_models

_PLAIN_KEYS = {
    "LABEL_COLUMN_NAME": "label_column",
    "NUM_CLASSES": "num_classes",
    "BATCH_SIZE": "global_batch",
    "VALIDATION_PASS_SIZE": "val_samples",
    "DROPOUT_PCT": "dropout",
    "NUM_EPOCHS": "num_epochs",
    "INITIAL_LEARNING_RATE": "lr",
    "LR_DECAY_FACTOR": "lr_decay",
    "EPOCHS_PER_LR_DECAY": "lr_decay_epochs",
    "TENSORBOARD_LOG_DIR": "tensorboard_dir",
    "CHECKPOINT_DIR": "epochs_dir",
    "BACKUP_DIR": "save_dir",
    "FINAL_SAVE_DIR": "final_dir",
}
_RMSPROP_KEYS = {"RMSPROP_RHO": "rho", "RMSPROP_MOMENTUM": "momentum", "RMSPROP_EPSILON": "epsilon"}
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_IMPLIED = {"image_column": "filename", "wd": 0.0, "top_k": "1,3,10"}
_DATA_SETTINGS = (
    "train_data",
    "val_data",
    "test_data",
    "image_column",
    "label_column",
    "num_classes",
    "val_samples",
    "top_k",
)
_WHY_UNUSED = {
    "SHUFFLE_BUFFER_SIZE": "each epoch is shuffled whole",
    "FACT_RANK": "FACTORIZE_FINAL_LAYER is off",
    "PRETRAINED_MODEL": "CHECKPOINT has the first weights",
    **dict.fromkeys(("LABEL_SMOOTH_MODE", "LABEL_SMOOTH_PCT"), "DO_LABEL_SMOOTH is off"),
    **dict.fromkeys(_RMSPROP_KEYS, "the optimizer is another"),
}
_SWITCH, _TEXT = Setting(bool, "", ""), Setting(str, "", "")


def is_inat_config(path: Path) -> bool:
    return any(key.value.strip().upper() == "TRAINING_DATA" for key, _ in entries(path))


def read_inat_config(path: Path, command: str, given: dict[str, Any]) -> dict[str, Any]:
    """The settings that the file means. `given` are the flags, which override it."""
    file = _File(path)
    settings = _IMPLIED | {name: file.take(key, SETTINGS[name]) for key, name in _PLAIN_KEYS.items()}
    settings |= _data(file) | _network(file) | _optimizer(file)
    settings["final_dir"] = _final_path(file) or settings["final_dir"]
    settings["loss"] = _loss(file)
    settings["save_interval"] = 1 if settings["epochs_dir"] else None
    settings["schedule"] = "exponential" if settings["lr_decay"] else "constant"
    settings["precision"] = "fp16" if file.take("TRAIN_MIXED_PRECISION", _SWITCH) else "fp32"
    every_gpu = file.take("MULTIGPU", _SWITCH)
    if command != "train":  # the other commands take their weights and folder from the flags
        return {name: settings[name] for name in _DATA_SETTINGS if settings[name] is not None}
    if "num_gpus" not in given and given.get("device") != "cpu":
        settings["num_gpus"] = visible_gpus() if every_gpu else min(1, visible_gpus())
    if file.untaken:
        log.warning("These keys of %s have no meaning here: %s.", path, ", ".join(map(file.explain, file.untaken)))
    return {name: value for name, value in settings.items() if value is not None}


class _File:
    """The keys that no setting has taken yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.untaken: dict[str, yaml.Node] = {}
        self._lines: dict[str, int] = {}
        for key, node in entries(path):
            name = key.value.strip().upper()
            self._lines[name] = key.start_mark.line + 1
            if name in self.untaken:
                raise self.error(name, "is set twice. Remove one.")
            self.untaken[name] = node
        self._asked: list[str] = []

    def take(self, key: str, setting: Setting, needed_by: str | None = None) -> Any:
        """The checked value, or None."""
        values = self.take_list(key, setting)
        if len(values) > 1:
            raise self.error(key, "takes a single value.")
        if needed_by and not values:
            raise self.error(needed_by, f"needs {key}. Set it.")
        return values[0] if values else None

    def take_list(self, key: str, setting: Setting) -> list[Any]:
        self._asked.append(key)
        node = self.untaken.pop(key, None)
        if node is None or node.tag.endswith(":null") or node.value in ("", "None"):
            return []
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise self.error(key, "takes plain values.")
        try:
            return [setting.checked(key, item.value) for item in items]
        except UserError as error:
            raise self.error(key, str(error).removeprefix(f"{flag(key)} ")) from None

    def take_path(self, key: str) -> str | None:
        """From the working folder, as there; or else from the file's own."""
        text = self.take(key, _TEXT)
        is_beside = text and not Path(text).exists() and (self.path.parent / text).exists()
        return str(self.path.parent / text) if is_beside else text

    def error(self, key: str, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self._lines[key]}: {key} {problem}")

    def explain(self, key: str) -> str:
        reason = _WHY_UNUSED.get(key) or did_you_mean(key, [name for name in self._asked if name not in self._lines])
        return f"{key} ({reason.strip()})" if reason else key


def _data(file: _File) -> dict[str, Any]:
    sides = file.take_list("IMAGE_SIZE", SETTINGS["input_size"])
    if len(sides) > 2:
        raise file.error("IMAGE_SIZE", "must be [height, width].")
    training = file.take_path("TRAINING_DATA")
    if not training:
        raise file.error("TRAINING_DATA", "is empty. Give the table of training images.")
    test = file.take_path("TEST_DATA")
    if test and not Path(test).expanduser().exists():  # iNaturalist's trainer never opens it
        log.warning("%s: TEST_DATA %s does not exist, so no test is scored.", file.path, test)
        test = None
    return {
        "test_data": test,
        "train_data": training,
        "val_data": file.take_path("VAL_DATA"),
        "input_size": sides[0] if sides else None,
        "input_width": sides[-1] if len(set(sides)) == 2 else None,
    }


def _network(file: _File) -> dict[str, Any]:
    name = file.take("MODEL_NAME", _TEXT) or "xception"
    by_letters = {each.replace("_", ""): each for each in list_models()}  # Keras writes EfficientNetB0
    settings: dict[str, Any] = {"model": by_letters.get(name.lower().replace("_", ""), name)}
    key, weights = "CHECKPOINT", file.take_path("CHECKPOINT")
    if not weights:
        key, weights = "PRETRAINED_MODEL", file.take_path("PRETRAINED_MODEL")
    if weights and key == "PRETRAINED_MODEL" and weights.lower() == "imagenet":
        settings["use_pretrained"] = True
    elif weights and not Path(weights).expanduser().is_file():
        raise file.error(key, f"{weights} is not a file. Give a .safetensors model file, or null.")
    else:
        settings["resume"] = weights
    trains_all = file.take("TRAIN_FULL_MODEL", _SWITCH) is not False
    settings["freeze"] = "backbone" if not trains_all else "bn" if weights else "none"
    if file.take("FACTORIZE_FINAL_LAYER", _SWITCH):
        settings["head_rank"] = file.take("FACT_RANK", SETTINGS["head_rank"], needed_by="FACTORIZE_FINAL_LAYER")
    return settings


def _final_path(file: _File) -> str | None:
    """There it names a Keras file or a SavedModel's folder. A file gets the suffix of the format that it has here."""
    text = file.take("FINAL_SAVE_PATH", _TEXT)
    return str(Path(text).with_suffix(".safetensors")) if text and Path(text).suffix in _KERAS_SUFFIXES else text


def _loss(file: _File) -> str | None:
    """There, softmax in the network and none before a loss on logits train alike, and as the default does here."""
    activation = (file.take("ACTIVATION", _TEXT) or "softmax").lower()
    if activation not in ("softmax", "sigmoid"):
        raise file.error("ACTIVATION", f"must be softmax, sigmoid or null, not {activation!r}.")
    return "bce" if activation == "sigmoid" else None


def _optimizer(file: _File) -> dict[str, Any]:
    name = (file.take("OPTIMIZER_NAME", _TEXT) or "rmsprop").lower()
    if name not in (known := SETTINGS["optimizer_name"].choices):
        raise file.error("OPTIMIZER_NAME", f"must be one of {', '.join(known)}, not {name!r}.")
    settings: dict[str, Any] = {"optimizer_name": name}
    if name == "rmsprop":
        settings |= {setting: file.take(key, SETTINGS[setting]) for key, setting in _RMSPROP_KEYS.items()}
    if file.take("DO_LABEL_SMOOTH", _SWITCH):
        if (file.take("LABEL_SMOOTH_MODE", _TEXT) or "flat").lower() != "flat":
            raise file.error("LABEL_SMOOTH_MODE", "must be flat, the only mode there is.")
        settings["label_smoothing"] = file.take("LABEL_SMOOTH_PCT", SETTINGS["label_smoothing"], "DO_LABEL_SMOOTH")
    return settings
