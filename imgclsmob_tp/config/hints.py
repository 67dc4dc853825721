"""What someone may have meant by a flag or key that does not exist."""

import difflib
from collections.abc import Collection

from imgclsmob_tp.config.schema import SETTINGS

_TYPO = 0.8  # how alike two spellings must be. Below it, short names match by chance: wandb and wd

# The usual flags of timm's scripts and of other trainers, and ours for the same.
_OURS = {
    "epochs": "--num-epochs",
    "b": "--batch-size",
    "validation-batch-size": "--batch-size",
    "arch": "--model",
    "pretrained": "--use-pretrained",
    "pretrained-path": "--resume",
    "initial-checkpoint": "--resume",
    "checkpoint": "--resume",
    "weights": "--resume",
    "data": "--data-dir",
    "dataset": "--data-dir",
    "train-split": "--train-data DIR:SPLIT",
    "val-split": "--val-data DIR:SPLIT or --val-fraction",
    "class-map": "--classes",
    "img-size": "--input-size",
    "image-size": "--input-size",
    "crop-pct": "--resize-inv-factor",
    "crop-mode": "--resize-mode",
    "opt": "--optimizer-name",
    "optimizer": "--optimizer-name",
    "opt-eps": "--epsilon",
    "opt-betas": "--momentum and --rho",
    "weight-decay": "--wd",
    "learning-rate": "--lr",
    "lr-base": "--lr",
    "sched": "--schedule",
    "decay-rate": "--lr-decay",
    "decay-epochs": "--lr-decay-epochs",
    "decay-milestones": "--lr-decay-epochs",
    "early-stopping": "--patience",
    "grad-accum-steps": "--accum-steps",
    "hflip": "--flip horizontal",
    "no-hflip": "--flip none",
    "no-flip": "--flip none",
    "vflip": "--flip vertical or --flip both",
    "no-aug": "--flip none --color-jitter 0 --min-crop-area 1",
    "scale": "--min-crop-area",
    "aa": "--rand-augment",
    "aug-repeats": "--repeats",
    "reprob": "--random-erasing",
    "smoothing": "--label-smoothing",
    "bce-loss": "--loss bce",
    "drop": "--dropout",
    "drop-connect": "--drop-path",
    "model-ema": "--ema DECAY",
    "model-ema-decay": "--ema",
    "amp": "--precision auto",
    "amp-dtype": "--precision",
    "fp16": "--precision fp16",
    "bf16": "--precision bf16",
    "torchcompile": "--xla",
    "gpus": "--num-gpus",
    "num-gpu": "--num-gpus",
    "workers": "--num-data-workers",
    "num-workers": "--num-data-workers",
    "output": "--save-dir",
    "output-dir": "--save-dir",
    "experiment": "--save-dir",
    "eval-metric": "--best-metric",
    "recovery-interval": "--checkpoint-minutes",
    "results-file": "--json",
    "topk": "--top-k",
    "wandb": "--tracker wandb",
    "log-wandb": "--tracker wandb",
    "wandb-project": "--tracker wandb and the variable WANDB_PROJECT",
    "mlflow": "--tracker mlflow",
}
_NOT_SETTINGS = {
    "mean": "The normalisation comes with the model.",
    "std": "The normalisation comes with the model.",
    "interpolation": "The interpolation comes with the model.",
    "in-chans": "Grey images are read as RGB, with no flag.",
    "channels-last": "Channels always come last here.",
    "sync-bn": "BatchNorm works on each lane's batch, so that the result does not depend on the number of GPUs.",
    "min-lr": "The linear and cosine schedules end at 0.",
    "warmup-lr": "The warm-up starts from 0.",
}


def hint_for_flag(given: str, flags: Collection[str]) -> str:
    """A sentence with a space before it, or nothing if none of `flags` is near in meaning."""
    name = given.lstrip("-").replace("_", "-").lower()
    if name in _OURS and _OURS[name].split()[0] in flags:
        return f" Did you mean {_OURS[name]}?"
    if name in _NOT_SETTINGS:
        return f" {_NOT_SETTINGS[name]}"
    if (setting := SETTINGS.get(name.replace("-", "_"))) and f"--{name}" not in flags:
        return f" It is for {', '.join(setting.commands)}."
    near = _near(name, [flag.removeprefix("--") for flag in flags if flag.startswith("--")])
    return f" Did you mean {' or '.join(f'--{each}' for each in near)}?" if near else ""


def hint_for_setting(given: str) -> str:
    """What to write in place of a key of a config file that is no setting."""
    flags = {"--" + name.replace("_", "-"): name for name in SETTINGS}
    sentence = hint_for_flag(given, flags)
    for flag in sorted(flags, key=len, reverse=True):
        sentence = sentence.replace(flag, flags[flag])
    return sentence


def _near(name: str, known: list[str]) -> list[str]:
    """A slip of the keys, or else a name that has all the given words, maybe cut short."""
    negation = "no-" if name.startswith("no-") else ""
    stems = [each.removeprefix(negation) for each in known if each.startswith("no-") == bool(negation)]
    name = name.removeprefix(negation)
    near = difflib.get_close_matches(name, stems, 1, _TYPO) or [stem for stem in stems if _has_words(stem, name)]
    return [negation + stem for stem in near[:3]]


def _has_words(stem: str, name: str) -> bool:
    stem_words = stem.split("-")
    return all(
        word in stem_words or (len(word) > 3 and any(each.startswith(word) for each in stem_words))
        for word in name.split("-")
    )
