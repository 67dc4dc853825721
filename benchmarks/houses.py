"""R² of the price on the test part of the houses (Ahmed and Moustafa, arXiv:1609.08399), through the real commands.

python benchmarks/houses.py [--houses DIR] [--runs DIR]

Each line is a probe of DINOv2-S at 112 px, which makes its choices by cross-validation on its training houses. By
default it holds a fifth of them out. The last probe learns from all: it gets the test rows as its validation part,
which a probe only scores.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from data_folder import SHARED

TASK = ("--group-column", "house", "--target", "price:number", "--input-size", 112)
COLUMNS = tuple(f"--input-column={name}" for name in ("bedrooms", "bathrooms", "area", "zipcode:category"))
MODELS = {
    "one photo": (),
    "four photos": ("--pool-groups",),
    "four photos and the columns": ("--pool-groups", *COLUMNS),
}


def run(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "imgclsmob_tp", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def show(title: str, figures: dict[str, Any]) -> None:
    low, high = figures["r2_interval"]
    print(f"{title}: R² {figures['r2']:.4f} (95%: {low:.2f} to {high:.2f}), MAE {figures['mae']:,.0f}", flush=True)


def write_part(table: Path, part: str, runs: Path) -> Path:
    with table.open(newline="") as file:
        rows = [row | {"file": str(table.parent / row["file"])} for row in csv.DictReader(file) if row["split"] == part]
    with (output := runs / f"{part}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return output


def measure(table: Path, runs: Path) -> None:
    for title, flags in MODELS.items():
        folder = runs / title.replace(" ", "-")
        run("probe", "--train-data", table, "--split-column", "split", *TASK, *flags, "--save-dir", folder)
        show(title, json.loads((folder / "test.json").read_text())["targets"]["price"])
    test, whole = write_part(table, "test", runs), runs / "all-houses"
    show_export(folder, test)
    data = ("--train-data", write_part(table, "train", runs), "--val-data", test)
    run("probe", *data, *TASK, *flags, "--save-dir", whole, "--json", output := runs / "all-houses.json")
    show(f"{title}, from all the training houses", json.loads(output.read_text())["targets"]["price"])
    show_export(whole, test)


def show_export(folder: Path, test: Path) -> None:
    export, output = folder.with_suffix(".onnx"), folder.with_suffix(".onnx.json")
    run("export", "--resume", folder, "--format", "onnx", "--output", export)
    run("eval", "--resume", export, "--val-data", test, "--json", output)
    result = json.loads(output.read_text())
    show("  the same from ONNX", result["targets"]["price"])
    show("  its columns alone", result["columns_alone"]["targets"]["price"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--houses", type=Path, default=SHARED / "houses", help="the folder with houses.csv")
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.houses.resolve() / "houses.csv", arguments.runs or Path(scratch))


if __name__ == "__main__":
    main()
