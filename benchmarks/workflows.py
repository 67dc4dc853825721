"""The accuracy of `probe`, `audit`, `calibrate` and distillation on the flowers, through the real commands.

python benchmarks/workflows.py [probe few_shot audit copies unknown left_out distil]
    [--flowers DIR] [--others DIR]

They share the feature cache.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from data_folder import SHARED
from PIL import Image


def command(name: str, *flags: object, **environment: str) -> Any:
    """What the command writes under --json. `train` gives nothing."""
    output = [] if name == "train" else ["--json", "out.json"]
    line = [sys.executable, "-m", "imgclsmob_tp", name, *map(str, flags), *output]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
    return json.loads(Path("out.json").read_text()) if output else None


def training_photos(flowers: Path) -> tuple[list[Path], list[str]]:
    files = sorted((flowers / "train").glob("*/*"))
    return files, [file.parent.name for file in files]


def manifest(name: str, files: list[Path], labels: list[str]) -> str:
    Path(name).write_text(
        "file,label\n" + "".join(f"{file},{label}\n" for file, label in zip(files, labels, strict=True))
    )
    return name


def draw(flowers: Path, each: int, seed: int) -> str:
    random, folders = np.random.default_rng(seed), sorted((flowers / "train").iterdir())
    files = [file for folder in folders for file in random.choice(sorted(folder.iterdir()), each, replace=False)]
    return manifest(f"draw{seed}.csv", files, [file.parent.name for file in files])


def probe(flowers: Path, _: Path) -> None:
    for size in (112, 224):
        print(f"probe at {size} px: error", command("probe", "--data-dir", flowers, "--input-size", size)["top1_error"])


def few_shot(flowers: Path, _: Path) -> None:
    results = [
        command("probe", "--train-data", draw(flowers, 20, seed), "--val-data", flowers / "val") for seed in range(5)
    ]
    errors = [result["top1_error"] for result in results]
    print(f"probe of 20 images a class: mean error {np.mean(errors):.4f} of {errors}")


def audit(flowers: Path, _: Path) -> None:
    files, labels = training_photos(flowers)
    for seed in range(10, 13):
        random, given = np.random.default_rng(seed), list(labels)
        planted = random.choice(len(files), 100, replace=False)
        for index in planted:
            given[index] = random.choice(sorted(set(labels) - {labels[index]}))
        found = command("audit", "--train-data", manifest("noisy.csv", files, given), "--input-size", 112)
        hits = {each["file"] for each in found["suspects"][:100]} & {str(files[index]) for index in planted}
        print(f"audit: {len(hits)} of 100 wrong labels in its first 100; estimate {found['estimated_wrong_labels']}")


def copies(flowers: Path, _: Path) -> None:
    (files, labels), planted = training_photos(flowers), []
    for index in np.random.default_rng(10).choice(len(files), 50, replace=False):
        image, copy = Image.open(files[index]), f"copy{index}.jpg"
        image.resize((round(0.7 * image.width), round(0.7 * image.height))).save(copy, quality=70)
        planted.append((str(files[index]), copy))
    listed = manifest(
        "copies.csv",
        files + [Path(copy) for _, copy in planted],
        labels + [Path(own).parent.name for own, _ in planted],
    )
    pairs = set(map(tuple, command("audit", "--train-data", listed, "--input-size", 112)["duplicates"]))
    print(f"audit: {len(pairs & set(planted))} of 50 copies, and these other pairs: {sorted(pairs - set(planted))}")


def unknown(flowers: Path, others: Path) -> None:
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    from model_zoo.weights.model_file import read_info

    command("probe", "--data-dir", flowers, "--input-size", 112, "--save-dir", "gate")
    kept = (
        1
        - command("calibrate", "--resume", "gate", "--data-dir", flowers, "--output", "gate.safetensors")["after"][
            "unknown_share"
        ]
    )
    rows = command("predict", "--resume", "gate.safetensors", others)
    verdicts, prepare = [row["unknown"] for row in rows], read_info(Path("gate.safetensors")).preprocessing
    print(f"gate: keeps {kept:.1%} of the flowers, and calls {np.mean(verdicts):.1%} of the others unknown")
    for kind in ("onnx", "tflite"):
        command("export", "--resume", "gate.safetensors", "--format", kind, "--output", f"gate.{kind}")
    onnx, tflite = onnxruntime.InferenceSession("gate.onnx"), Interpreter("gate.tflite").get_signature_runner()
    images = [prepare(Image.open(row["file"]))[None] for row in rows]
    print("  the same from ONNX:", [onnx.run(["unknown"], {"images": each})[0][0] for each in images] == verdicts)
    print("  the same from TFLite:", [tflite(images=each)["unknown"][0] for each in images] == verdicts)


def left_out(flowers: Path, _: Path) -> None:
    """The gate of a model of four kinds of flower, on the validation photos of the fifth."""
    shares = {}
    for kind in sorted(set(training_photos(flowers)[1])):
        data = []
        for part in ("train", "val"):
            files = [file for file in sorted((flowers / part).glob("*/*")) if file.parent.name != kind]
            data += [f"--{part}-data", manifest(f"{part}.csv", files, [file.parent.name for file in files])]
        command("probe", *data, "--input-size", 112, "--save-dir", kind)
        command("calibrate", "--resume", kind, *data, "--output", f"{kind}.safetensors")
        rows = command("predict", "--resume", f"{kind}.safetensors", flowers / "val" / kind)
        shares[kind] = float(np.mean([row["unknown"] for row in rows]))
    print(f"gate: calls {np.mean([*shares.values()]):.1%} of a left-out flower unknown: {shares}")


def distil(flowers: Path, _: Path) -> None:
    data = ["--train-data", draw(flowers, 20, seed=0), "--val-data", flowers / "val"]
    print("teacher: error", command("probe", *data, "--input-size", 112, "--save-dir", "teacher")["top1_error"])
    taught = ["--teacher", "teacher", "--unlabelled", flowers / "train", "--num-epochs", 4]
    # Alone, it takes about as many steps.
    for name, flags in (("taught", taught), ("alone", ["--num-epochs", 40])):
        command(
            "train",
            "--config",
            "distil",
            *data,
            *flags,
            "--input-size",
            128,
            "--val-interval",
            99,
            "--seed",
            0,
            "--save-dir",
            name,
        )
        print(
            f"ResNet-18, {name}: error",
            json.loads(Path(name, "metrics.jsonl").read_text().splitlines()[-1])["val_error_top1"],
        )


def main() -> None:
    groups = {each.__name__: each for each in (probe, few_shot, audit, copies, unknown, left_out, distil)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(groups))
    parser.add_argument("--flowers", type=Path, default=SHARED / "flowers")
    parser.add_argument("--others", type=Path, default=SHARED / "imagenet200" / "val")
    arguments = parser.parse_args()
    folders = arguments.flowers.resolve(), arguments.others.resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in arguments.groups or groups:
            groups[name](*folders)


if __name__ == "__main__":
    main()
