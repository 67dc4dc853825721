"""CPU time and memory from a huge manifest to its first batch, beside plain `csv` and a list of rows.

python benchmarks/data_scale.py [ROWS ...]
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil
from tabulate import tabulate

from imgclsmob_tp.data.resolve import Dataset

WORKERS, BATCH_SIZE, CLASSES = 2, 64, 1000
EPOCHS, STEPS_PER_EPOCH = 6, 20


def write_manifest(folder: Path, rows: int) -> Path:
    """Distinct paths as long as ImageNet's, which links lead to the demo's pictures."""
    from imgclsmob_tp.data.layouts.demo import demo_folder

    pictures = sorted(demo_folder().glob("train/*/*.jpg"))
    per_class = -(-rows // CLASSES)
    (folder / "files").mkdir()
    for number in range(per_class):
        (folder / "files" / f"n00000000_{number}.JPEG").symlink_to(pictures[number % len(pictures)])
    for label in range(CLASSES):
        (folder / f"n{label:08}").symlink_to("files")
    with (folder / "train.csv").open("w") as file:
        file.write("filename,label\n")
        for row in range(rows):
            file.write(f"n{row % CLASSES:08}/n00000000_{row // CLASSES}.JPEG,{row % CLASSES}\n")
    return folder / "train.csv"


def status_mb(name: str, process: int | str = "self") -> float:
    (line,) = (line for line in Path(f"/proc/{process}/status").read_text().splitlines() if line.startswith(name))
    return int(line.split()[1]) * 1024 / 1e6


def shared_mb(worker: int) -> float:
    """The whole of the shared index and batch slots, once, whether or not their pages have been touched."""
    files = [path.stat() for path in Path(f"/proc/{worker}/fd").iterdir() if "memfd:" in str(path.readlink())]
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1e6


def measure_loader(manifest: str) -> dict[str, float]:
    began = time.process_time()
    from imgclsmob_tp import Config
    from imgclsmob_tp.data.loading.loader import Loader
    from imgclsmob_tp.data.loading.reading import TrainingReader
    from imgclsmob_tp.data.loading.streams import Sampling
    from imgclsmob_tp.data.order import Lanes

    pass
    from imgclsmob_tp.training.learning import augmentation_of

    source = Dataset(Config(train_data=manifest).data, lazy=True).parts["train"]
    source.fingerprint()
    steps = len(source) // BATCH_SIZE
    requests = (
        request
        for epoch in range(EPOCHS)
        for request in islice(Sampling(source, Lanes(), BATCH_SIZE, 0).requests(epoch * steps), STEPS_PER_EPOCH)
    )
    figures, totals = {}, []
    with Loader(TrainingReader(source, augmentation_of(Config()), 0), (224, 224), BATCH_SIZE, WORKERS) as loader:
        for step, _ in enumerate(loader.load(requests)):
            if step % STEPS_PER_EPOCH == 0:
                seconds = time.process_time() - began
                workers = psutil.Process().children()
                private, shared = sum(status_mb("RssAnon", worker.pid) for worker in workers), shared_mb(workers[0].pid)
                totals.append(status_mb("RssAnon") + private + shared)
                peak = status_mb("VmHWM") + private + shared
                first = {"seconds": seconds, "peak MB": peak, "MB a worker": private / WORKERS}
                figures = figures or first
    return figures | {"MB in epoch 2": totals[1], f"MB in epoch {EPOCHS}": totals[-1]}


def measure_peer(manifest: str) -> dict[str, float]:
    began = time.process_time()
    with Path(manifest).open() as file:
        rows = [(row["filename"], int(row["label"])) for row in csv.DictReader(file)]
    return {"seconds": time.process_time() - began, "peak MB": status_mb("VmHWM"), "rows": len(rows)}


def in_new_process(measure: str, manifest: Path) -> dict[str, float]:
    return json.loads(subprocess.check_output([sys.executable, __file__, measure, manifest]))


def main(sizes: list[int]) -> None:
    table = []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            manifest = write_manifest(Path(folder), rows)
            ours, peer = in_new_process("loader", manifest), in_new_process("peer", manifest)
        ratios = {f"{name} / list": ours[name] / peer[name] for name in ("seconds", "peak MB")}
        table.append({"rows": rows} | ours | ratios)
    print(tabulate(table, "keys", floatfmt=".2f", intfmt=","))


if __name__ == "__main__":
    if measure := {"loader": measure_loader, "peer": measure_peer}.get("".join(sys.argv[1:2])):
        print(json.dumps(measure(sys.argv[2])))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("rows", nargs="*", type=int, default=[1_300_000, 13_000_000])
        main(parser.parse_args().rows)
