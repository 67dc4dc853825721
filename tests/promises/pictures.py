"""Images with the structure of photos, and which of them a split holds out."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from imgclsmob_tp import Config
from tests.data.support import open_parts


def picture(seed, size=96):
    coarse = np.random.default_rng(seed).integers(30, 225, (12, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC)


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return str(path)


def parts_of(**settings):
    return open_parts(Config(**settings, num_data_workers=0).data, lazy=False)


def sides(subject_of, **settings):
    """The subjects in training and those in validation. `subject_of` has each file's."""
    by_path = {str(Path(path).resolve()): subject for path, subject in subject_of.items()}
    return [{by_path[origin] for origin in part.origins()} for part in parts_of(**settings).values()]


def result_of(cli, line, status=0):
    command, *flags = line.split()
    printed = cli(command, [*flags, "-j", 0, "--json", "r.json"], status)
    return printed if status else json.loads(Path("r.json").read_text())
