"""How well a one-class model finds faults, and whether its heat map shows them, through the real commands.

python benchmarks/good_parts.py [cells leaves] [--on test|train] [--runs DIR] [any flags of probe]

`probe` gets only the good images of the training part: solar cells of grade 0, or healthy coffee leaves. `eval` then
scores good images and faulty ones, which are cells of grade 3 and leaves of severity 1, the mildest. With `--on train`
those come from a quarter of the training part, which is the place to compare settings.

Scored good images also get a drawn spot and, apart, a drawn scratch. The heat map's peak counts as on the defect if
it lies within half a patch of it, since the map has one value for each patch.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from data_folder import SHARED
from PIL import Image, ImageDraw

from imgclsmob_tp import Config
from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.models.overlays import defect_heat
from imgclsmob_tp.models.predictor import PATCH_DISTANCES, UNKNOWN_SCORE, Predictor
from imgclsmob_tp.models.resolve import resolve_model

MOST_DRAWN = 100  # photos for each kind of defect


class Parts(NamedTuple):
    table: Path
    label_of: Callable[[dict[str, str]], str | None]


DATA = {
    "cells": Parts(SHARED / "solar-cells/cells.csv", lambda row: {"0": "good", "3": "faulty"}.get(row["defect"])),
    "leaves": Parts(
        SHARED / "coffee-leaves/leaves.csv",
        lambda row: "good" if row["stress"] == "healthy" else "faulty" if row["severity"] == "1" else None,
    ),
}


def command(name: str, output: Path, *flags: object) -> Any:
    line = [sys.executable, "-m", "imgclsmob_tp", name, "--json", output, *flags]
    subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL)
    return json.loads(output.read_text())


def split_rows(parts: Parts, scored_part: str) -> tuple[list[tuple[Path, str]], list[tuple[Path, str]]]:
    """The files and labels to learn from, and those to score."""
    with parts.table.open(newline="") as file:
        rows = [(parts.table.parent / row["file"], parts.label_of(row), row["split"]) for row in csv.DictReader(file)]
    train, test = (
        [(path, label) for path, label, split in rows if label and split == part] for part in ("train", "test")
    )
    if scored_part == "train":
        train, test = [row for number, row in enumerate(train) if number % 4], train[::4]
    return [row for row in train if row[1] == "good"], test


def write_table(path: Path, rows: list[tuple[Path, str]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label"), *rows])
    return path


def with_defect(photo: Image.Image, kind: str, random: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """The photo with a darker or lighter spot or scratch, and its mask. Sizes are shares of the shorter side."""
    mask, side, centre = Image.new("L", photo.size), min(photo.size), random.uniform(0.1, 0.9, 2) * photo.size
    if kind == "scratch":
        angle = random.uniform(0, np.pi)
        half = random.uniform(0.06, 0.12) * side * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(mask).line([*(centre - half), *(centre + half)], 255, round(side / 100))
    else:
        radii = random.uniform(0.02, 0.045, 2) * side
        ImageDraw.Draw(mask).ellipse([*(centre - radii), *(centre + radii)], 255)
    pixels, is_inside = np.array(photo.convert("RGB")), np.array(mask) > 0
    under = pixels[is_inside]
    pixels[is_inside] = 0.4 * under if under.mean() > 80 else 255 - 0.5 * (255 - under)
    return Image.fromarray(pixels), mask


def measure_drawn(name: str, run: Path, photos: list[Path]) -> None:
    model, random = resolve_model(Config(resume=str(run))), np.random.default_rng(1)
    steps, threshold = model.info.preprocessing, model.info.calibration.gate.threshold
    with Predictor(model, Hardware()).open() as predict:
        for kind in ("spot", "scratch"):
            found = []
            for path in photos:
                photo, mask = with_defect(Image.open(path), kind, random)
                (outputs,) = predict([{"images": steps(photo)[None]}])
                distances = outputs[PATCH_DISTANCES][0]
                peak = np.unravel_index(defect_heat(distances, steps.size, threshold).argmax(), steps.size)
                is_outside = (steps(mask)[..., 0] < 128).astype(np.uint8)
                gap = cv2.distanceTransform(is_outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[peak]
                found.append(
                    [gap <= steps.size[0] / len(distances) / 2, gap == 0, outputs[UNKNOWN_SCORE][0] > threshold]
                )
            words = "the peak is on the defect in {:.1%} (on its very pixels in {:.1%}), and {:.1%} are called unknown"
            print(f"{name}, {len(photos)} with a drawn {kind}: {words.format(*np.mean(found, axis=0))}", flush=True)


def measure(name: str, scored_part: str, folder: Path, flags: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (train, scored), run = split_rows(DATA[name], scored_part), folder / "run"
    good, mixed = write_table(folder / "good.csv", train), write_table(folder / "scored.csv", scored)
    command("probe", folder / "probe.json", "--train-data", good, "--save-dir", run, *flags)
    result = command("eval", folder / "eval.json", "--resume", run, "--val-data", mixed)
    print(
        "{}: AUC {unknown_auc:.3f} (95%: {:.3f} to {:.3f}). Unknown are {unknown_share:.1%} of {samples} good images "
        "and {caught_share:.1%} of {unknown_classes[samples]} faulty ones".format(
            name, *result["unknown_auc_interval"], **result
        ),
        flush=True,
    )
    if result["calibration"]["judges"] == "patches":
        measure_drawn(name, run, [path for path, label in scored if label == "good"][:MOST_DRAWN])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(DATA))
    parser.add_argument("--on", choices=("test", "train"), default="test", help="the part that is scored")
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
    arguments, flags = parser.parse_known_args()
    if unknown := set(arguments.works) - set(DATA):
        parser.error(f"{', '.join(unknown)} is none of {', '.join(DATA)}. Name the data before any flag of probe")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.works:
            measure(name, arguments.on, (arguments.runs or Path(scratch)) / name, flags)


if __name__ == "__main__":
    main()
