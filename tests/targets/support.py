"""Images of dots, which have a colour, a brightness and a count."""

import numpy as np
from PIL import Image

GRADES = ("dim", "medium", "bright")
TARGETS = ["colour", f"light:grade={','.join(GRADES)}", "weight:number"]


def write_dots(manifest, count, seed, missing=0.0):
    """`weight` is the number of dots on a scale and at an offset that no network would reach unaided."""
    random, rows = np.random.default_rng(seed), ["file,colour,light,weight,site"]
    (manifest.parent / "images").mkdir(parents=True, exist_ok=True)
    for index in range(count):
        channel, grade, dots = random.integers(3), random.integers(3), random.integers(1, 13)
        pixels = random.integers(0, 12, (16, 16, 3)) + 50 * grade
        for cell in random.choice(16, dots, replace=False):
            top, left = 4 * (cell // 4) + 1, 4 * (cell % 4) + 1
            pixels[top : top + 2, left : left + 2, channel] += 140
        name = f"images/{manifest.stem}{index}.png"
        Image.fromarray(pixels.astype(np.uint8)).save(manifest.parent / name)
        cells = [("red", "green", "blue")[channel], GRADES[grade], f"{1e6 + 250.5 * dots:.1f}"]
        cells = ["" if random.random() < missing else cell for cell in cells]
        rows.append(",".join([name, *cells, f"{manifest.stem}{index // 4}"]))
    manifest.write_text("\n".join(rows) + "\n")
    return manifest
