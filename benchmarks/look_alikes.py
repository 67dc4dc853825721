"""What knowing the training images costs, in CPU time: python benchmarks/look_alikes.py [PHOTOS ...]

The photos are random parts of ImageNet's, at 500x375. One in twenty is saved a second time at half the size.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from data_folder import SHARED

from imgclsmob_tp import Config
from imgclsmob_tp.data.layouts.folders import open_class_folders
from imgclsmob_tp.data.loading.reading import TrainingReader, fill
from imgclsmob_tp.data.splits.hashes import content_hashes, hash_of_bytes
from imgclsmob_tp.data.splits.look_alikes import find_look_alikes
from imgclsmob_tp.training.learning import augmentation_of


def write_photos(folder: Path, count: int) -> None:
    originals = [cv2.imread(str(path)) for path in sorted((SHARED / "imagenet200/val").glob("*/*"))]
    random = np.random.default_rng(0)
    (folder / "a").mkdir(parents=True)
    for number in range(count - count // 20):
        photo = originals[number % len(originals)]
        top, left, bottom, right = (random.uniform(0, 0.3, 4) * (photo.shape[:2] * 2)).astype(int)
        photo = cv2.resize(photo[top : -bottom - 1, left : -right - 1], (500, 375))
        cv2.imwrite(str(folder / f"a/{number}.jpg"), photo)
        if number < count // 20:
            cv2.imwrite(
                str(folder / f"a/{number}-small.jpg"), cv2.resize(photo, (250, 188), interpolation=cv2.INTER_AREA)
            )


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(folder: Path, count: int) -> None:
    write_photos(folder / "photos", count)
    os.environ["IMGCLSMOB_TP_CACHE"] = str(folder / "cache of bytes")
    hashing = seconds(lambda: content_hashes(open_class_folders(folder / "photos")))
    os.environ["IMGCLSMOB_TP_CACHE"] = str(folder / "cache")
    first, later = (seconds(lambda: find_look_alikes(open_class_folders(folder / "photos"))) for _ in range(2))
    source = open_class_folders(folder / "photos")
    found = count - len(np.unique(find_look_alikes(source).firsts))
    print(f"{count:,} photos: {first:.1f} s at first, of which bytes alone take {hashing:.1f} s; then {later:.2f} s")
    print(f"  {found:,} look-alikes found, of {count // 20:,}")

    rows = np.arange(0, count, 1 + count // 1000)
    reader, pixels = TrainingReader(source, augmentation_of(Config()), 0), np.empty((1, 224, 224, 3), np.uint8)
    loading = seconds(lambda: [fill(reader, row, 0, pixels) for row in rows[:, None]])
    files = list(map(source.read, rows.tolist()))
    share = seconds(lambda: list(map(hash_of_bytes, files))) / loading
    print(
        f"  hashing adds {share:.1%} to the loader's {1000 * loading / len(rows):.2f} ms an image, in the first epoch"
    )


if __name__ == "__main__":
    for photos in map(int, sys.argv[1:] or (2_000, 20_000)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), photos)
