"""The tables of published weight files.

`table.csv` is kept by hand and has the defaults. `timm.csv`, which `tools/timm_tags.py` writes, has all of timm's tags.
"""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.classes import imagenet_classes, readable_name, unnamed_classes

__all__ = ["NORMALISATIONS", "Published", "imagenet_classes", "published_weights", "readable_name", "timm_names"]

NORMALISATIONS = {
    "imagenet": (Preprocessing.mean, Preprocessing.std),
    "half": ((0.5,) * 3, (0.5,) * 3),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "none": ((0.0,) * 3, (1.0,) * 3),
    "satellite": ((0.43, 0.411, 0.296), (0.213, 0.156, 0.143)),
}
# timm has these networks too, but no weights for them, so `timm.csv` lacks them.
_UNTRAINED_IN_TIMM = [f"efficientnet_{size}" for size in ("b6", "b7", "b8", "l2", "lite1", "lite2", "lite3", "lite4")]
_UNTRAINED_IN_TIMM += [f"efficientnetv2_{size}" for size in ("s", "m", "l", "xl")]
_UNTRAINED_IN_TIMM += ["convnextv2_small", "mobilenetv2_075", "mobilenetv3_large_075", "resnet50t"]
_RENAMED_FROM_TIMM = {"resnet200b": "resnet200", "seresnet101b": "seresnet101", "seresnet152b": "seresnet152"}
_HUB_URL = "https://huggingface.co/{file}/resolve/{revision}/model.safetensors"
_URLS = {
    "timm": _HUB_URL,
    "transformers": _HUB_URL,
    "imgclsmob": "https://github.com/osmr/imgclsmob/releases/download/{revision}/{file}.zip",
    "keras": "https://storage.googleapis.com/tensorflow/keras-applications/{file}",
}
# The option of the CLIP weights that were trained with QuickGELU, and that timm lists under a network with GELU.
QUICK_GELU = {"mlp": "quick_gelu"}


@dataclass(frozen=True)
class Published:
    """One weight file. Errors are in percent, on ImageNet, as its source gives them."""

    model: str
    tag: str
    source: str
    file: str  # on the hub, the repository
    revision: str
    url: str
    checksum: str  # ALGORITHM:HEX, or empty where none is known
    preprocessing: Preprocessing
    options: dict[str, Any]
    licence: str
    top1_error: float | None
    top5_error: float | None
    megabytes: float | None = None  # the file's size, where it is known
    num_classes: int = 1000
    projection: int = 0  # the width of a CLIP tower's last layer, which leads to its text space and not to classes

    @property
    def on_hub(self) -> bool:
        return _URLS[self.source] == _HUB_URL

    @property
    def classes(self) -> tuple[str, ...]:
        return unnamed_classes(self.num_classes)

    def activation_of(self, outputs: int) -> dict[str, Any]:
        """The option for a file that stems from these weights. One with another head was trained on in timm, and so
        with the activation that its network has there."""
        return QUICK_GELU if "mlp" in self.options and outputs == self.projection else {}


@cache
def published_weights() -> dict[str, list[Published]]:
    """The files of each model that has any. The first is its default."""
    by_model: dict[str, dict[str, Published]] = {}
    for row in [*_rows("table.csv"), *_rows("timm.csv")]:
        by_model.setdefault(row["model"], {}).setdefault(row["tag"], _published(row))
    return {model: list(by_tag.values()) for model, by_tag in by_model.items()}


@cache
def timm_names() -> dict[str, str]:
    """timm's name for each model that it has too."""
    trained = {row["model"]: row["timm_name"] or row["model"] for row in _rows("timm.csv")}
    return trained | {name: name for name in _UNTRAINED_IN_TIMM} | _RENAMED_FROM_TIMM


def _published(row: dict[str, str]) -> Published:
    side, revision, source = int(row["input_size"]), row.get("revision") or "main", row.get("source", "timm")
    file = row["file"] or f"timm/{row['timm_name'] or row['model']}.{row['tag']}"
    mean, std = NORMALISATIONS[row["normalisation"]]
    options = {name: kind(row[name]) for name, kind in (("layer_norm_epsilon", float), ("grid", int)) if row.get(name)}
    return Published(
        model=row["model"],
        tag=row["tag"],
        source=source,
        file=file,
        revision=revision,
        url=_URLS[source].format(file=file, revision=revision),
        checksum=row.get("checksum", ""),
        preprocessing=Preprocessing(
            (side, side), float(row["crop_ratio"]), row["interpolation"], mean, std, stretch=bool(row["stretch"])
        ),
        options=options | (QUICK_GELU if row.get("quick_gelu") else {}),
        licence=row["licence"],
        top1_error=float(row["top1_error"]) if row["top1_error"] else None,
        top5_error=float(row["top5_error"]) if row["top5_error"] else None,
        megabytes=_timms_megabytes().get((row["model"], row["tag"])),
        num_classes=int(row["classes"]),
        projection=int(row.get("projection") or 0),
    )


@cache
def _timms_megabytes() -> dict[tuple[str, str], float]:
    return {(row["model"], row["tag"]): float(row["megabytes"]) for row in _rows("timm.csv")}


@cache
def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
