"""The errors and times of `--config finetune` for the networks that docs/models.md recommends.

python benchmarks/which_model.py [MODEL ...] [--data flowers leaves] [--seed N] [--flags "--lr 1e-3"]

Only the training parts of the flowers and the coffee leaves are used, and 30% of each is held out.
"""

import argparse
import csv
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from data_folder import SHARED

MODELS = ["mobilenetv3_small_100.lamb_in1k", "mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "resnet18"]
MODELS += ["convnext_tiny.fb_in22k", "swin_tiny_patch4_window7_224.ms_in1k", "vit_small_patch14_dinov2"]
RECIPE = ["--config", "finetune", "--input-size", "112", "--val-fraction", "0.3"]


def flowers(_: Path) -> Path:
    return SHARED / "flowers" / "train"


def leaves(scratch: Path) -> Path:
    """A table of the training part, with the kind of stress as the label."""
    folder, table = SHARED / "coffee-leaves", scratch / "leaves.csv"
    with (folder / "leaves.csv").open(newline="") as given, table.open("w", newline="") as written:
        rows = [(folder / row["file"], row["stress"]) for row in csv.DictReader(given) if row["split"] == "train"]
        csv.writer(written).writerows([("file", "label"), *rows])
    return table


DATA = {"flowers": flowers, "leaves": leaves}


def measure(model: str, data: str, flags: list[str]) -> tuple[float, float]:
    """The last epoch's error, since the best epoch is chosen on the held-out images, and the run's CPU minutes."""
    with tempfile.TemporaryDirectory() as scratch:
        run, before = Path(scratch, "run"), os.times()
        command = [sys.executable, "-m", "imgclsmob_tp", "train", *RECIPE, "--model", model, *flags]
        command += ["--train-data", str(DATA[data](Path(scratch))), "--save-dir", str(run)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        after = os.times()
        error = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["val_error_top1"]
    return error, (after.children_user + after.children_system - before.children_user - before.children_system) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--data", nargs="+", choices=list(DATA), default=list(DATA))
    parser.add_argument("--seed", default="1")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for train")
    arguments = parser.parse_args()
    for model in arguments.models:
        for data in arguments.data:
            error, minutes = measure(model, data, ["--seed", arguments.seed, *arguments.flags])
            print(f"{model} on the {data}: error {error:.3f}, {minutes:.1f} CPU minutes", flush=True)


if __name__ == "__main__":
    main()
