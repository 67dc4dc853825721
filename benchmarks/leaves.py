"""Errors on the test part of the coffee leaves (Esgario et al., arXiv:1907.11561), through the real commands.

python benchmarks/leaves.py [probe recipe missing] [--leaves DIR] [--seeds 1 2] [--runs DIR]

`probe` fits heads to DINOv2-S, `recipe` trains with --config leaves, and `missing` does so with 30% of each column's
training labels removed. Each has one model for stress and severity. With --runs, a stopped benchmark continues.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from data_folder import SHARED

COLUMNS = ("stress", "severity")
TARGETS = ("--split-column", "split", "--target", "stress", "--target", "severity:grade")
MISSING_SHARE = 0.3


def scored(command: str, table: Path, folder: Path, *flags: object) -> list[float]:
    """The errors for stress and severity and the latter's kappa on the test part, and the command's CPU minutes."""
    before = os.times()
    line = [sys.executable, "-m", "imgclsmob_tp", command, "--train-data", table, *TARGETS, "--save-dir", folder]
    subprocess.run([*map(str, line), *map(str, flags)], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    minutes = (after.children_user + after.children_system - before.children_user - before.children_system) / 60
    stress, severity = map(json.loads((folder / "test.json").read_text())["targets"].get, COLUMNS)
    return [stress["top1_error"], severity["top1_error"], severity["kappa"], minutes]


def show(title: str, figures: list[float]) -> None:
    line = "{}: stress error {:.3f}, severity error {:.3f}, kappa {:.3f}; {:.1f} CPU minutes"
    print(line.format(title, *figures), flush=True)


def with_missing_labels(table: Path, output: Path, seed: int) -> Path:
    """Each column loses its labels independently of the other, and only in the training part."""
    with table.open(newline="") as file:
        rows = [row | {"file": str(table.parent / row["file"])} for row in csv.DictReader(file)]
    random, training = np.random.default_rng(seed), [row for row in rows if row["split"] == "train"]
    for column in COLUMNS:
        for index in random.choice(len(training), round(MISSING_SHARE * len(training)), replace=False):
            training[index][column] = ""
    with output.open("w", newline="") as file:
        writer = csv.DictWriter(file, ("file", *COLUMNS, "split"), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return output


def measure(work: str, table: Path, runs: Path, seeds: list[int]) -> None:
    if work == "probe":
        show(work, scored("probe", table, runs / work, "--input-size", 160))
        return
    results = []
    for seed in seeds:
        own = with_missing_labels(table, runs / f"missing{seed}.csv", seed) if work == "missing" else table
        results.append(scored("train", own, runs / f"{work}{seed}", "--config", "leaves", "--seed", seed))
        show(f"{work}, seed {seed}", results[-1])
    show(f"{work}, mean", np.mean(results, axis=0).tolist())


def main() -> None:
    known = ("probe", "recipe", "missing")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", default=known)
    parser.add_argument("--leaves", type=Path, default=SHARED / "coffee-leaves", help="the folder with leaves.csv")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(known):
        parser.error(f"{', '.join(unknown)} is none of {', '.join(known)}")
    with tempfile.TemporaryDirectory() as scratch:
        runs = arguments.runs or Path(scratch)
        runs.mkdir(parents=True, exist_ok=True)
        for work in arguments.works:
            measure(work, arguments.leaves.resolve() / "leaves.csv", runs, arguments.seeds)


if __name__ == "__main__":
    main()
