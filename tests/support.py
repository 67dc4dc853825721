"""Tiny data sets and networks, and ways to run the commands."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.advice import assert_advice_runs

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("IMGCLSMOB_TP_TEST_DATA") or ROOT.parent / "shared" / "data").expanduser().absolute()
TINY_NETS = Path(__file__).with_name("tiny_nets.py")
COLOURS = {"blue": (40, 40, 220), "green": (40, 200, 40), "red": (220, 40, 40)}

needs_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no test data at {SHARED}: see CONTRIBUTING.md")


def write_image(path, colour=(128, 128, 128), seed=0, size=(24, 20)):
    noise = np.random.default_rng(seed).normal(0, 40, (*size, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(noise + colour, 0, 255).astype(np.uint8)).save(path)
    return path


def write_classes(root, counts, seed=0):
    """Class folders of noisy colours; a class that is not named for a colour gets one from its place."""
    for place, (name, count) in enumerate(counts.items()):
        colour = COLOURS.get(name, np.random.default_rng(place).integers(0, 256, 3))
        for index in range(count):
            write_image(root / name / f"{index:03}.jpg", colour, seed=[seed, place, index])
    return root


def as_flags(settings):
    flags = []
    for name, value in settings.items():
        for each in [] if value is None else value if isinstance(value, list) else [value]:  # a list repeats the flag
            flags += ["--" + name.replace("_", "-")] + ([] if each is True else [str(each)])
    return flags


def command_line(command, settings):
    start = [str(ROOT / f"{command}_tf.py")] if command in ("train", "eval") else ["-m", "imgclsmob_tp", command]
    return [sys.executable, *start, *as_flags(settings)]


def commands_in(page):
    """The lines of a page's shell blocks that run the product, each as its command and arguments."""
    blocks = "\n".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    lines = re.sub(r"python3? (train|eval)_tf\.py", r"imgclsmob-tp \1", blocks.replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in re.findall(r"\bimgclsmob-tp (\w[^\n&]*)", lines)]


def user_environment(**extra):
    """The environment without what loading TensorFlow in this process has added."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TF_")} | extra


def start(command, settings, env=None, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command_line(command, settings), env=user_environment(**(env or {})), **pipes | options)


def finish(process, status=0, timeout=500):
    """Wait for a process, check its status, and give its output."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, f"status {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, status, out, err)


def run(command, settings, status=0, timeout=500, **options):
    done = finish(start(command, settings, **options), status, timeout)
    with contextlib.chdir(options.get("cwd", ".")):
        assert_advice_runs(command, as_flags(settings), done.stdout + done.stderr)
    return done


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return result


def metrics(folder, timed=False):
    rows = [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]
    return [
        {key: value for key, value in row.items() if timed or key not in ("images_per_s", "data_wait")} for row in rows
    ]


def weights(folder, name="last"):
    return load_file(Path(folder) / f"{name}.safetensors")


def distance(first, second):
    """The largest difference between two sets of weights."""
    assert first.keys() == second.keys()
    return max(float(np.abs(first[name] - second[name]).max()) for name in first)


def write_strips(root):
    """Grey images of 4:1 in two parts. Their class is the colour of their ends, which a centre crop never sees."""
    for seed, (part, count) in enumerate({"train": 16, "val": 4}.items()):
        for place, name in enumerate(("blue", "red")):
            (root / part / name).mkdir(parents=True)
            for index in range(count):
                pixels = np.random.default_rng([seed, place, index]).normal(128, 20, (16, 64, 3))
                pixels[:, :12] = pixels[:, -12:] = COLOURS[name]
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / part / name / f"{index}.png")
    return root


def overridden(flags, changes):
    """`flags` and then `changes`, without the flags that `changes` has too: one with two values would be refused."""
    replaced, kept, is_replaced = {word for word in map(str, changes) if re.match("-+[a-z]", word)}, [], False
    for word in map(str, flags):
        is_replaced = word in replaced if re.match("-+[a-z]", word) else is_replaced
        kept += [] if is_replaced else [word]
    return [*kept, *changes]


def mentions(text, *facts):
    """Whether a message has each of those names and values as a whole word, however it is phrased."""
    return all(re.search(rf"(?<![\w-]){re.escape(str(fact))}(?![\w-])", text) for fact in facts)
