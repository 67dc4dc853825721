"""Write `timm.csv` and `imagenet21k_classes.csv` in `model_zoo/weights` from timm's registry.

python tools/timm_tags.py [RESULTS]

RESULTS is `results/results-imagenet.csv` of timm's repository, which its package lacks. Without it, the errors stay as
they are. It needs the `oracles` extra. Run `tools/catalog.py` afterwards.
"""

import csv
import importlib
import pkgutil
import sys
from functools import cache
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo

from model_zoo import families
from model_zoo.families.vit_table import vit_table
from model_zoo.weights.table import NORMALISATIONS

FOLDER = Path(__file__).parents[1] / "model_zoo" / "weights"
MODULES = ["convnext", "deit", "densenet", "efficientnet", "eva", "mobilenetv3", "regnet", "resnet", "vgg"]
MODULES += ["vision_transformer", "swin_transformer", "swin_transformer_v2", "metaformer", "maxxvit", "beit"]
MODULES += ["fastvit", "mobilevit", "efficientvit_mit", "efficientvit_msra", "repvit", "tiny_vit"]
MODULES += ["resnetv2", "nfnet", "inception_v3"]
OUR_NAMES = {"resnet26": "resnetbc26b", "seresnet50": "seresnet50b"}
OUR_NAMES |= {"mnasnet_100": "mnasnet_b1", "semnasnet_100": "mnasnet_a1"}
OUR_NAMES |= {f"vgg{layers}_bn": f"bn_vgg{layers}b" for layers in (11, 13, 16, 19)}
LICENCES = {"apache-2.0": "Apache-2.0", "mit": "MIT", "bsd-3-clause": "BSD-3-Clause", "cc-by-nc-4.0": "CC-BY-NC-4.0"}
CLASS_SETS = {11221: "imagenet-21k-miil", 11821: "imagenet-12k", 21841: "imagenet-22k", 21843: "imagenet-21k-goog"}
PROJECTIONS = (512, 640, 768, 1024, 1280)


def read(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write(name, rows):
    with (FOLDER / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def known_errors():
    """By name, tag and input size: timm scores some weights at two sizes."""
    if len(sys.argv) > 1:
        return {(row["model"], row["img_size"]): (row["top1_err"], row["top5_err"]) for row in read(sys.argv[1])}
    return {
        (f"{row['timm_name'] or row['model']}.{row['tag']}", row["input_size"]): (row["top1_error"], row["top5_error"])
        for row in read(FOLDER / "timm.csv")
    }


@cache
def known_megabytes():
    return {(row["timm_name"] or row["model"], row["tag"]): row.get("megabytes") for row in read(FOLDER / "timm.csv")}


@cache
def megabytes(name, classes, side):
    """Of the variables in float32, which is all of a file but its header."""
    with torch.device("meta"):
        model = timm.create_model(name, num_classes=classes, **({"img_size": side} if side else {}))
    return round(4 * sum(each.numel() for each in model.state_dict().values()) / 1e6, 1)


def licence(tag, stated):
    """timm lists PaliGemma's towers as Apache-2.0. Google's README in big_vision puts them under Gemma's terms.

    It gives the transferred checkpoints for research only, and calls `mix` a transfer too.
    """
    if tag.startswith(("pali_", "pali2_")):
        return "gemma" if tag.endswith("_pt") else "gemma-research-only"
    return LICENCES.get(stated, stated or "unknown")


def describe(tagged, errors):
    name, _, tag = tagged.partition(".")
    config = timm.get_pretrained_cfg(tagged)
    side, shape = config.input_size[1], (vit_table("vit") | vit_table("eva")).get(name)
    has_own_grid = shape and shape.grid and config.fixed_input_size and side // shape.patch != shape.grid
    is_projection = config.num_classes in PROJECTIONS
    top1, top5 = errors.get((tagged, str(side)), ("", ""))
    return {
        "model": OUR_NAMES.get(name, name),
        "timm_name": name if name in OUR_NAMES else "",
        "tag": tag,
        "file": "" if config.hf_hub_id == f"timm/{tagged}" else config.hf_hub_id,
        "input_size": side,
        "crop_ratio": config.crop_pct,
        "stretch": config.crop_mode == "squash" or "",
        "interpolation": config.interpolation,
        "normalisation": {pair: key for key, pair in NORMALISATIONS.items()}[tuple(config.mean), tuple(config.std)],
        "classes": 0 if is_projection else config.num_classes,
        "projection": config.num_classes if is_projection else "",
        "grid": side // shape.patch if has_own_grid else "",
        "quick_gelu": ("quickgelu" not in name and "QuickGELU" in str(config.notes)) or "",
        "licence": licence(tag, config.license),
        "top1_error": top1,
        "top5_error": top5,
        "megabytes": known_megabytes().get((name, tag))
        or megabytes(name, config.num_classes, side if has_own_grid else None),
    }


def tags():
    modules = [
        importlib.import_module(f"{families.__name__}.{m.name}") for m in pkgutil.iter_modules(families.__path__)
    ]
    built = {name for module in modules for name in getattr(module, "VARIANTS", ())}
    errors, rows = known_errors(), []
    for name in timm.list_models(module=MODULES):
        if OUR_NAMES.get(name, name) in built and timm.models.is_model_pretrained(name):
            own = timm.models.get_arch_pretrained_cfgs(name)  # the default comes first
            rows += [describe(tagged, errors) for tagged, config in own.items() if config.has_weights]
    return rows


def classes():
    members = {count: set(ImageNetInfo(subset).label_names()) for count, subset in CLASS_SETS.items()}
    everything = ImageNetInfo("imagenet-21k-goog")
    return [
        {"wnid": wnid, "name": everything.label_name_to_description(wnid).partition(",")[0]}
        | {count: "x" if wnid in wnids else "" for count, wnids in members.items()}
        for wnid in everything.label_names()
    ]


if __name__ == "__main__":
    write("timm.csv", tags())
    write("imagenet21k_classes.csv", classes())
