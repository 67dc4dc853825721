"""What --pool-groups and a number's logarithm gain, with DINOv2-S at 112 px.

python benchmarks/cases.py [houses cells]

`houses` predicts the price from one photo and from all four, as it is and by its logarithm. `cells` makes panels of
four solar cells, of which a faulty panel has one with a defect, and sets a sensitivity of 90% for cells and for panels.
"""

import argparse
import csv
import json
import logging
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from data_folder import SHARED

from imgclsmob_tp import Config, calibrate, evaluate, probe

CELLS_A_PANEL = 4


def houses(folder: Path) -> None:
    data = {"train_data": SHARED / "houses/houses.csv", "split_column": "split", "group_column": "house"}
    for pools, target in product((False, True), ("price:number=linear", "price:number")):
        probe(Config(**data, target=target, pool_groups=pools, input_size=112, save_dir=folder / "run"))
        price = json.loads((folder / "run/test.json").read_text())["targets"]["price"]
        unit = "four photos" if pools else "one photo"
        print(f"houses, {unit}, {target}: R² {price['r2']:.3f}, MAE {price['mae']:,.0f}", flush=True)


def write_panels(path: Path) -> Path:
    """Half the panels are faulty. No cell is in two panels, and each stays in its part."""
    with (SHARED / "solar-cells/cells.csv").open(newline="") as file:
        cells = list(csv.DictReader(file))
    random, lines = np.random.default_rng(0), ["file,panel,label,split"]
    for part in ("train", "test"):
        good, bad = (
            random.permutation(
                [row["file"] for row in cells if (row["split"], row["defect"]) == (part, grade)]
            ).tolist()
            for grade in "03"
        )
        for number in range(len(good) // CELLS_A_PANEL):
            label = "faulty" if number % 2 else "good"
            files = [(bad if label == "faulty" else good).pop(), *(good.pop() for _ in range(CELLS_A_PANEL - 1))]
            lines += [f"{SHARED / 'solar-cells' / file},{part}{number},{label},{part}" for file in files]
    path.write_text("\n".join(lines))
    return path


def cells(folder: Path) -> None:
    data = {"train_data": write_panels(folder / "panels.csv"), "split_column": "split", "group_column": "panel"}
    for fits_panels, sets_panels in ((False, False), (False, True), (True, True)):
        run, model = folder / f"run-{fits_panels}", folder / "set.safetensors"
        if not run.exists():
            probe(Config(**data, pool_groups=fits_panels, positive_class="faulty", input_size=112, save_dir=run))
        calibrate(Config(**data, resume=run, pool_groups=sets_panels, sensitivity=0.9, unknown=False), model)
        found = evaluate(Config(**data, resume=model, pool_groups=True, split="test"))
        fitted, set_for = ("panels" if each else "cells" for each in (fits_panels, sets_panels))
        print(
            f"{found['samples']} panels, fitted to {fitted}, threshold for {set_for}: AUC {found['auc']:.3f}, "
            f"sensitivity {found['sensitivity']:.1%}, specificity {found['specificity']:.1%}",
            flush=True,
        )


def main() -> None:
    jobs = {"houses": houses, "cells": cells}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs)}")
    logging.disable(logging.WARNING)
    for name in parser.parse_args().jobs or jobs:
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](Path(folder))


if __name__ == "__main__":
    main()
