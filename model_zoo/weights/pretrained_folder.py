"""A checkpoint as timm or transformers saves it, in a local folder or a repository on Hugging Face."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

from model_zoo import registry
from model_zoo.errors import UserError, first_few
from model_zoo.options import unfit_options
from model_zoo.weights import timm_config, transformers_config
from model_zoo.weights.fetch import hub_file, hub_licence
from model_zoo.weights.foreign import read_foreign
from model_zoo.weights.licences import is_permissive, show_licence
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.table import published_weights

CONFIG, WEIGHTS = "config.json", "model.safetensors"
MULTI_LABEL = "multi_label_classification"  # as the problem_type of a config
_HUB, _LOCAL = ("hf-hub:", "hf_hub:"), "local-dir:"
_log = logging.getLogger("model_zoo")


def is_pretrained_folder(path: Path) -> bool:
    """A run folder has a config.yaml instead."""
    return (path / CONFIG).is_file() and not (path / "config.yaml").exists()


def local_folder(name: str) -> Path | None:
    """The folder that a model's name stands for. A network's own name wins over a folder called the same."""
    path = Path(name.removeprefix(_LOCAL)).expanduser()
    if name.startswith(_HUB):
        return None
    if name.startswith(_LOCAL) or path.name != name:
        return path
    return path if name.partition(".")[0] not in registry.list_models() and is_pretrained_folder(path) else None


@dataclass(frozen=True)
class PretrainedFolder:
    label: str
    file: Callable[[str], Path | None]  # by its name; None if there is none
    repository: str | None = None

    @classmethod
    def named(cls, name: str) -> Self | None:
        """`hf-hub:OWNER/NAME[@REVISION]` or a path. None for the name of a network."""
        if name.startswith(_HUB):
            repository = name.partition(":")[2]
            return cls(name, partial(hub_file, repository), repository)
        return cls.local(path) if (path := local_folder(name)) else None

    @classmethod
    def local(cls, folder: Path, weights: str = WEIGHTS) -> Self:
        def file(name: str) -> Path | None:
            path = folder / (weights if name == WEIGHTS else name)
            return path if path.is_file() else None

        return cls(str(folder if weights == WEIGHTS else folder / weights), file)

    def describe(self, model: str | None = None) -> ModelInfo:
        """What the config files say. `model` takes the place of timm's `architecture`."""
        config = self.config()
        try:
            if self.layout == "timm":
                info = timm_config.describe(config, model or timm_config.model_of(config))
            else:
                info = transformers_config.describe(config, self._json("preprocessor_config.json"))
        except UserError as error:
            raise UserError(f"{self.label} cannot be loaded. {error} `imgclsmob-tp models` lists what can.") from None
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise UserError(f"The config of {self.label} cannot be understood ({error!r}). Correct it.") from None
        if unfit := unfit_options(info.options, registry.find(info.name).family):
            values = first_few(f"{name} {info.options[name]}" for name in unfit)
            raise UserError(f"{self.label} has sizes or parts that are not built here: {values}. Use another.")
        return replace(info, multi_label=bool(info.classes) and config.get("problem_type") == MULTI_LABEL)

    def read(self, info: ModelInfo) -> Weights:
        if self.layout == "transformers" and not self.file("preprocessor_config.json"):
            _log.warning("%s has no preprocessor_config.json. Assuming %s.", self.label, info.preprocessing.summary())
        if self.repository:
            show_licence(self.repository, self.licence())
        return read_foreign(self._weight_files(), self.layout, info.name, info.options)

    def licence(self) -> str:
        """The one that its config states, or else its model card on the hub. Our table may know of stricter terms."""
        for published in chain.from_iterable(published_weights().values()):
            if (
                published.file == (self.repository or "").partition("@")[0]
                and published.on_hub
                and not is_permissive(published.licence)
            ):
                return published.licence
        stated = (self.config().get("pretrained_cfg") or {}).get("license")
        return stated or (hub_licence(self.repository) if self.repository else "unknown")

    @property
    def layout(self) -> str:
        config = self.config()
        return "timm" if "pretrained_cfg" in config or "architecture" in config else "transformers"

    def config(self) -> dict[str, Any]:
        config = self._json(CONFIG)
        if config is None:
            raise UserError(
                f"{self.label} has no {CONFIG}. Give a folder or repository that timm or transformers has saved, "
                "or the name of a network."
            )
        return config

    def _weight_files(self) -> list[Path]:
        if whole := self.file(WEIGHTS):
            return [whole]
        shards = set(map(str, (self._json(f"{WEIGHTS}.index.json") or {}).get("weight_map", {}).values()))
        files = {name: self.file(name) if Path(name).name == name else None for name in sorted(shards) or [WEIGHTS]}
        if missing := [name for name, path in files.items() if not path]:
            raise UserError(
                f"{self.label} lacks {first_few(missing)}. Save the model as safetensors: "
                "pytorch_model.bin is a pickle, which could run code, and is never read."
            )
        return [path for path in files.values() if path]

    def _json(self, name: str) -> dict[str, Any] | None:
        if not (path := self.file(name)):
            return None
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"{path} cannot be understood ({error}). Correct it, or move it away.") from None
        if not isinstance(content, dict):
            raise UserError(f"{path} must hold a JSON object. Correct it, or move it away.")
        return content
