"""Groups of `bench.py`: each command and Python entry point, on small and large inputs that nothing was tuned to.

Beside each stands a bound: the time that the network alone takes for its images, or for one that runs no network,
Pillow's time to decode them. A command without either has only its seconds and its memory.
"""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from rows import Data, Row
from turns import to_the_end

CORES = len(os.sched_getaffinity(0))


class Work(NamedTuple):
    name: str
    images: int
    classes: int
    size: tuple[int, int]  # of a file, as width and height
    model: str
    input_size: int


WORKS = {
    "few_photos": Work("60 small photos", 60, 3, (400, 300), "vit_small_patch14_dinov2", 224),
    "large_photos": Work("60 photos of 12 megapixels", 60, 4, (4000, 3000), "efficientnet_b0", 224),
    "many_images": Work("50,000 tiny images in 1,000 classes", 50_000, 1000, (32, 32), "efficientnet_b0", 32),
}


def draw(work: Work, folder: Path) -> list[Path]:
    """Each class has its own coarse pattern. Each image adds another, and grain that gives it a photo's bytes."""
    grain = np.random.default_rng(0).integers(0, 12, (*work.size[::-1], 3), np.uint8)

    def save(number: int) -> Path:
        label = number % work.classes
        coarse = [np.random.default_rng(seed).integers(0, 120, (6, 8, 3), np.uint8) for seed in ([label], [1, number])]
        path = folder / f"class{label}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        smooth = Image.fromarray(coarse[0] + coarse[1]).resize(work.size, Image.Resampling.BILINEAR)
        Image.fromarray(np.asarray(smooth) + grain).save(path, quality=90)
        return path

    with ThreadPoolExecutor(CORES) as threads:
        return list(threads.map(save, range(work.images)))


def seconds_to_decode(files: list[Path]) -> float:
    began, sample = time.perf_counter(), files[:: 1 + len(files) // 500][:500]
    for file in sample:
        Image.open(file).load()
    return (time.perf_counter() - began) / len(sample) * len(files) / CORES


def seconds_in_network(work: Work) -> float:
    count = max(16, 2**19 // work.input_size**2)
    code = (
        f"import time, numpy, model_zoo; net = model_zoo.get_model({work.model!r}, in_size={work.input_size}); "
        f"images = numpy.zeros(({count}, {work.input_size}, {work.input_size}, 3), 'uint8'); net(images); "
        "began = time.perf_counter(); net(images); print(time.perf_counter() - began)"
    )
    return float(to_the_end("-c", code).printed.split()[-1]) / count * work.images


def jobs(work: Work, folder: Path, network: float, decoding: float) -> dict[str, tuple[str, float | None]]:
    """Each one's arguments, and its bound."""
    data, run = f"--data-dir {folder}/photos", f"--resume {folder}/probe"
    model = f"--model {work.model} --input-size {work.input_size}"
    tuning = f"--config finetune {model} {data} --val-fraction 0.2 --num-epochs {3 if work.images < 1000 else 1}"
    once = network + decoding
    return {
        "check": (f"check {data}", decoding),
        "pack": (f"pack {data} --val-fraction 0.2 --short-side 256 --output {folder}/shards", decoding),
        "probe": (f"probe {model} {data} --save-dir {folder}/probe", once),
        "audit": (f"audit {model} {data}", once),
        "label": (f"label {model} {data} --labels {folder}/labels.csv --ignore-labels --next 20", once),
        "eval": (f"eval {run} {data}", 0.2 * once),
        "calibrate": (f"calibrate {run} {data} --output {folder}/sure.safetensors", once),
        "predict": (f"predict {run} {folder}/photos --csv {folder}/answers.csv", once),
        "export to ONNX": (f"export {run} --format onnx --output {folder}/model.onnx", None),
        "export to TFLite": (f"export {run} --format tflite --output {folder}/model.tflite", None),
        "train": (f"train {tuning} --save-dir {folder}/tuned", (3 if work.images < 1000 else 1) * 0.8 * 3 * network),
        "runs": (f"runs {folder}", None),
    }


def commands(data: Data, work: Work) -> Iterator[Row]:
    """They share one cache, in the order that a user would run them. Each one's Python entry point is what it calls."""
    folder = data.photos.with_name(f"commands-{work.images}-{work.size[0]}")
    decoding, network = seconds_to_decode(draw(work, folder / "photos")), seconds_in_network(work)
    lines = {
        name: (["-m", "imgclsmob_tp", *line.split()], bound)
        for name, (line, bound) in jobs(work, folder, network, decoding).items()
    }
    in_memory = (
        f"import glob, imgclsmob_tp, PIL.Image; files = glob.glob('{folder}/photos/*/*')[:1000]; "
        f"imgclsmob_tp.load('{folder}/probe').predict(list(map(PIL.Image.open, files)))"
    )
    lines["load().predict on Pillow images"] = ["-c", in_memory], (network + decoding) * min(1, 1000 / work.images)
    for name, (line, bound) in lines.items():
        done = to_the_end(*line, cache=folder / "cache")
        print(f"{name}, {work.name}: {done.seconds:.1f} s, {done.megabytes:,.0f} MB at the peak", file=sys.stderr)
        if bound:
            yield Row(f"{name}, {work.name} / its bound", None, [done.seconds], [bound], "s")
