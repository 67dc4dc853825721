"""Draw the made-up study that docs/guides/study.md uses: three pictures of each patient, and a table of them.

python examples/draw_study.py FOLDER [PATIENTS]

A higher grade has more dark spots. A patient's pictures share their colour and the size of their spots, and one site's
pictures are blurred.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE, PICTURES = 112, 3
SPOTS = {"none": 1, "mild": 6, "moderate": 14, "severe": 30}
BLUR = {"north": 0.5, "south": 0.5, "west": 3.0}
PARTS = ("train", "train", "val", "test")


def picture(random: np.random.Generator, colour: np.ndarray, spots: int, radius: float, blur: float) -> Image.Image:
    image = Image.fromarray(np.clip(random.normal(colour, 12, (SIDE, SIDE, 3)), 0, 255).astype(np.uint8))
    for x, y in random.uniform(0, SIDE, (spots, 2)):
        ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour * 2 // 3))
    return image.filter(ImageFilter.GaussianBlur(blur))


def draw_study(folder: Path, patients: int = 240) -> None:
    random = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    with (folder / "study.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "patient", "site", "diagnosis", "severity", "split"])
        for patient in range(patients):
            grade, site = random.choice(list(SPOTS), p=(0.55, 0.2, 0.15, 0.1)), random.choice(list(BLUR))
            colour, radius = random.integers(140, 230, 3), random.uniform(1.5, 4)
            usual_spots = SPOTS[grade] * random.lognormal(0, 0.4)
            for number in range(PICTURES):
                name = f"images/{patient:03}-{number}.png"
                picture(random, colour, random.poisson(usual_spots), radius, BLUR[site]).save(folder / name)
                diagnosis = "normal" if grade == "none" else "disease"
                table.writerow([name, f"P{patient:03}", site, diagnosis, grade, PARTS[patient % len(PARTS)]])


if __name__ == "__main__":
    draw_study(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    print(f"The pictures are drawn, and their table is {Path(sys.argv[1], 'study.csv')}.")
