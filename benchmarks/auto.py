"""`auto` beside `probe` and AutoGluon: the error on the test part, and the time from launch to that result.

python benchmarks/auto.py [leaves solar flowers cifar5k small] [--sides auto probe autogluon] [--seeds 1 2]
    [--minutes 5] [--autogluon-python PATH] [--runs DIR]

Every run starts with an empty cache, but for downloaded weights. The flowers and CIFAR have no test part of their own,
so their validation part is given as one. Where `auto` has scored a sample of it, `eval` scores all, outside the time.
`small` is the flowers under --max-size 10. AutoGluon needs an environment of its own:
python -m venv .venv-autogluon && .venv-autogluon/bin/pip install autogluon.multimodal
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from data_folder import SHARED

TABLES = {"leaves": ("coffee-leaves/leaves.csv", "stress"), "solar": ("solar-cells/cells.csv", "defective")}
WORK = [*TABLES, "flowers", "cifar5k", "small"]
AUTOGLUONS_SHARE = 0.94  # of the time, for its fit. The rest is for its start and for the test part


def write_table(work: str, scratch: Path) -> Path:
    """All sides read the same table."""
    if work in TABLES:
        name, column = TABLES[work]
        with (given := SHARED / name).open(newline="") as file:
            rows = [(given.parent / row["file"], row[column], row["split"]) for row in csv.DictReader(file)]
    else:
        root = scratch / "cifar5k" if work == "cifar5k" else SHARED / "flowers"
        if work == "cifar5k":
            zipfile.ZipFile(SHARED / "cifar5k.zip").extractall(root)
        parts = {"train": "train", "val": "test"}
        rows = [(path, path.parent.name, parts[path.parts[-3]]) for path in sorted(root.rglob("*.jpg"))]
    with (table := scratch / f"{work}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label", "split"), *rows])
    return table


def measure(side: str, work: str, table: Path, seed: int, flags: argparse.Namespace) -> tuple[float, float, str]:
    """The error, the seconds, and what won."""
    with tempfile.TemporaryDirectory() as scratch:
        run, result = Path(flags.runs or scratch, f"{side}-{work}-{seed}"), Path(scratch, "result.json")
        program, data = [sys.executable, "-m", "imgclsmob_tp"], ["--data-dir", table, "--split-column", "split"]
        line: list[object] = [*program, side, *data, "--save-dir", run, "--json", result]
        if side == "auto":
            line += ["--minutes", flags.minutes, "--seed", seed, *(["--max-size", 10] if work == "small" else [])]
        elif side == "autogluon":
            script = Path(__file__).with_name("sides") / "with_autogluon.py"
            line = [flags.autogluon_python, script, table, AUTOGLUONS_SHARE * flags.minutes, seed, run, result]
        began, environment = time.monotonic(), os.environ | {"IMGCLSMOB_TP_CACHE": f"{scratch}/cache"}
        subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL, env=environment)
        seconds = time.monotonic() - began
        found = json.loads((run / "test.json" if side == "probe" else result).read_text())
        winner = "{name}; {megabytes:.1f} MB".format(**found["leaderboard"][0]) if side == "auto" else ""
        if side == "auto" and found["samples"] < table.read_text().count(",test\n"):
            line = [*program, "eval", *data, "--split", "test", "--resume", run, "--json", result]
            subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL, env=environment)
            found = json.loads(result.read_text())
    return found["top1_error"], seconds, winner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="*", default=WORK)
    parser.add_argument("--sides", nargs="+", default=["auto", "probe", "autogluon"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--autogluon-python", default=".venv-autogluon/bin/python")
    parser.add_argument("--runs", help="keep the run folders here")
    flags = parser.parse_args()
    for work in flags.work:
        with tempfile.TemporaryDirectory() as scratch:
            table, errors = write_table(work, Path(scratch)), {}
            for side in (side for side in flags.sides if work != "small" or side == "auto"):
                found = []
                for seed in flags.seeds[: 1 if side == "probe" else None]:  # a probe has no seed
                    found.append(measure(side, work, table, seed, flags))
                    print(
                        "{} {}, seed {}: error {:.3f} in {:.0f} s. {}".format(work, side, seed, *found[-1]), flush=True
                    )
                errors[side] = statistics.mean(error for error, *_ in found)
            for side in errors.keys() - {"auto"} if errors.get("auto") else ():
                print(f"{work}: {side}'s error is {errors[side] / errors['auto']:.2f} times auto's.", flush=True)


if __name__ == "__main__":
    main()
