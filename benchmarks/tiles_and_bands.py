"""Test errors of --tiles and --bands on drawn tasks, through the real commands.

python benchmarks/tiles_and_bands.py [cracks bands] [--model NAME] [--tiles 3x4] [--folder DIR]

`cracks` enlarges photos to 2000x1500, and draws a crack of 3 pixels on half of them. `bands` writes 16-bit TIFFs of
five bands. The first three are a photo that says nothing of the class, and each of the last two is striped or not,
which makes four classes. No photo is in two parts. With --folder, the drawn data is kept for the next time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from data_folder import SHARED
from PIL import Image, ImageDraw, ImageOps

SHARES = {"train": 0.55, "val": 0.15, "test": 0.3}
PHOTO_SIZE, CRACK_WIDTH, CRACK_STEPS, STEP_LENGTH = (2000, 1500), 3, 20, 20
BAND_SIDE, BAND_SCALES = 64, (10_000, 10_000, 10_000, 60_000, 400)


def by_part(photos: list[Path]) -> Iterator[tuple[str, int, Image.Image]]:
    parts = np.repeat(list(SHARES), [round(share * len(photos)) for share in SHARES.values()])
    for part, index in zip(parts, np.random.default_rng(0).permutation(len(photos)), strict=True):
        yield part, index, Image.open(photos[index]).convert("RGB")


def draw_cracks(root: Path) -> None:
    """Each photo gives a whole and a cracked image, from two crops."""
    for part, index, photo in by_part(sorted((SHARED / "imagenet200" / "val").glob("*/*"))):
        for is_cracked, name in enumerate(("whole", "cracked")):
            random = np.random.default_rng([index, is_cracked])
            picture = ImageOps.fit(photo, PHOTO_SIZE, bleed=random.uniform(0, 0.2), centering=tuple(random.random(2)))
            if is_cracked:
                angles = random.uniform(0, 2 * np.pi) + random.normal(0, 0.5, CRACK_STEPS)
                path = STEP_LENGTH * np.cumsum(np.stack([np.cos(angles), np.sin(angles)], 1), 0)
                path += random.uniform(-path.min(0), PHOTO_SIZE - path.max(0))
                # A dark crack could not be seen in a shadow, so there it is a light scratch.
                level = 20 if np.mean([picture.getpixel(tuple(each)) for each in path.astype(int)]) > 80 else 200
                ImageDraw.Draw(picture).line(path.ravel().tolist(), (level,) * 3, CRACK_WIDTH)
            grain = random.integers(-6, 7, (*PHOTO_SIZE[::-1], 1), np.int16)
            (root / part / name).mkdir(parents=True, exist_ok=True)
            pixels = (np.asarray(picture) + grain).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / part / name / f"{index}.jpg", quality=90)


def draw_bands(root: Path) -> None:
    places = np.indices((BAND_SIDE, BAND_SIDE))
    for part, index, photo in by_part(sorted((SHARED / "flowers" / "train").glob("*/*"))):
        random = np.random.default_rng(index)
        bands = list(np.moveaxis(np.asarray(ImageOps.fit(photo, (BAND_SIDE, BAND_SIDE))) / 255, -1, 0))
        marks = random.integers(0, 2, 2)
        for is_striped in marks:
            angle, period, phase = random.uniform((0, 6, 0), (np.pi, 14, 2 * np.pi))
            stripes = np.sin(2 * np.pi * np.tensordot([np.cos(angle), np.sin(angle)], places, 1) / period + phase)
            bands.append(random.normal(random.uniform(0.35, 0.65), 0.08, stripes.shape) + 0.1 * is_striped * stripes)
        folder = root / part / ("neither", "fourth", "fifth", "both")[marks[0] + 2 * marks[1]]
        folder.mkdir(parents=True, exist_ok=True)
        values = (np.dstack(bands).clip(0, 1) * BAND_SCALES).astype(np.uint16)
        tifffile.imwrite(folder / f"{index}.tif", values, photometric="minisblack", planarconfig="contig")


def score(data: Path, model: str, command: str, *flags: object) -> None:
    before = os.times()
    with tempfile.TemporaryDirectory() as run:
        line = [command, "--model", model, "--data-dir", data, "--save-dir", run, *flags]
        subprocess.run([sys.executable, "-m", "imgclsmob_tp", *map(str, line)], check=True, stdout=subprocess.DEVNULL)
        result = json.loads(Path(run, "test.json").read_text())
    minutes = (sum(os.times()[2:4]) - sum(before[2:4])) / 60
    title = " ".join(map(str, (command, *flags)))
    print(f"{data.name}, {title}: error {result['top1_error']:.3f} of {result['samples']}; {minutes:.1f} CPU minutes")


def main() -> None:
    drawers = {"cracks": draw_cracks, "bands": draw_bands}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(drawers))
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--tiles", default="3x4")
    parser.add_argument("--folder", type=Path, help="keep the drawn data in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(drawers):
        parser.error(f"{', '.join(unknown)} is none of {', '.join(drawers)}")
    small = "--input-size", BAND_SIDE
    commands: dict[str, list[tuple[object, ...]]] = {
        "cracks": [("probe",), ("probe", "--tiles", arguments.tiles)],
        "bands": [
            ("probe", *small, "--bands", "1,2,3"),
            ("probe", *small, "--bands", "all"),
            ("train", *small, "--bands", "all", "--config", "finetune", "--seed", 1),
        ],
    }
    with tempfile.TemporaryDirectory() as scratch:
        for work in arguments.works:
            if not (data := (arguments.folder or Path(scratch)) / work).is_dir():
                drawers[work](data)
            for command, *flags in commands[work]:
                score(data, arguments.model, str(command), *flags)


if __name__ == "__main__":
    main()
