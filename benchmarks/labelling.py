"""How well `label` chooses images, beside a reference in scikit-learn, with a simulated labeller.

    python benchmarks/labelling.py [--only errors|rare|speed] [--pools 5]

It reads the flowers and the coffee leaves. A pool is a random two thirds of one, and the other third is scored.
Every side has DINOv2-S's features at 112 pixels and is scored with the same head, so only the chosen images differ.
"""

import argparse
import csv
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from data_folder import SHARED
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from tabulate import tabulate

from imgclsmob_tp import Config
from imgclsmob_tp.apps.label.label import listed_round, resolve_request
from imgclsmob_tp.apps.label.session import Session

ROUND, MARGINS, BUDGETS = 20, 100, (20, 40, 100, 200)
RARE_SHARE, RARE_WANTED = 0.02, 10
C = 1 / 30


def flowers(data):
    return {path: path.parent.name for path in sorted(data.glob("flowers/*/*/*.jpg"))}


def leaves(data):
    with (data / "coffee-leaves/leaves.csv").open() as file:
        return {data / "coffee-leaves" / row["file"]: row["stress"] for row in csv.DictReader(file)}


@contextmanager
def session_on(paths, vectors=None) -> Iterator[Session]:
    """A real session on a folder of those images, without labels. The pool has them in the same order."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "images")
        folder.mkdir()
        for number, path in enumerate(paths):
            (folder / f"{number:06}.jpg").symlink_to(path.absolute())
        session = Session(resolve_request(Config(data_dir=folder, input_size=112)), Path(name, "labels.csv"))
        session.store.file.path.write_text("file,label\n")
        if vectors is None:
            session.embedder.run()
        else:
            session.embedder.add(np.arange(len(paths)), vectors)
            session.embedder.is_done = True
        yield session


def give(session, images, classes):
    """Label them as a script would: by adding rows to the file."""
    with session.store.file.path.open("a") as file:
        file.writelines(f"{session.pool.files[image]},{classes[image]}\n" for image in images)
    session.store.refresh()


def our_round(session):
    return [session.pool.index[each["file"]] for each in listed_round(session, ROUND)]


def ours(paths, vectors, classes, _, like=None):
    """Yields each round's images. With `like`, it asks for more like the first image of that class that it meets."""
    with session_on(paths, vectors) as session:
        example = None
        while images := (example is not None and list(session.more_like(example, ROUND))) or our_round(session):
            yield images
            give(session, images, classes)
            example = next((image for image in images if classes[image] == like), example)


def reference(_, vectors, classes, seed):
    """The images nearest to k-means centres: of the whole pool at first, and then of the smallest margins."""
    unit, scaled, labelled = normalize(vectors), StandardScaler().fit_transform(vectors), []
    while len(candidates := np.setdiff1d(np.arange(len(vectors)), labelled)) >= ROUND:
        if len(set(classes[labelled])) > 1:
            scores = np.sort(head(scaled[labelled], classes[labelled]).predict_proba(scaled[candidates]))
            candidates = candidates[np.argsort(scores[:, -1] - scores[:, -2])[:MARGINS]]
        distances = KMeans(ROUND, n_init=3, random_state=seed).fit_transform(unit[candidates])
        yield (images := candidates[np.unique(distances.argmin(axis=0))].tolist())
        labelled += images


def at_random(_, vectors, __, seed):
    order = np.random.default_rng(seed).permutation(len(vectors)).tolist()
    yield from (order[start : start + ROUND] for start in range(0, len(order), ROUND))


def head(scaled, classes):
    return LogisticRegression(C=C, max_iter=500).fit(scaled, classes)


SIDES = {"label": ours, "reference": reference, "random": at_random}


def pools(count, size):
    for seed in range(count):
        order = np.random.default_rng([seed, 1]).permutation(size)
        yield seed, order[size // 3 :], order[: size // 3]


def errors(paths, vectors, classes, count):
    found = {side: [] for side in SIDES}
    for seed, pool, test in pools(count, len(paths)):
        scaled = StandardScaler().fit(vectors[pool]).transform(vectors)
        for side, rounds in SIDES.items():
            order = []
            for images in rounds(paths[pool], vectors[pool], classes[pool], seed):
                order += pool[images].tolist()
                if len(order) >= BUDGETS[-1]:
                    break
            heads = (head(scaled[order[:budget]], classes[order[:budget]]) for budget in BUDGETS)
            found[side].append([1 - own.score(scaled[test], classes[test]) for own in heads])
    rows = [(side, *np.mean(own, axis=0)) for side, own in found.items()]
    gaps = np.subtract(found["label"], found["reference"])
    rows.append(("standard error of the gap", *gaps.std(axis=0, ddof=1) / np.sqrt(count)))
    print(tabulate(rows, ("error after", *BUDGETS), floatfmt=".3f"), end="\n\n", flush=True)


def rare(paths, vectors, classes, count):
    """Each pool cuts another class. The count starts with no label, so it includes finding the first example."""
    found = {side: [] for side in ("label, with More like this", *SIDES)}
    for seed, pool, _ in pools(count, len(paths)):
        name = np.unique(classes)[seed % len(set(classes))]
        common, cut = pool[classes[pool] != name], pool[classes[pool] == name]
        pool = np.random.default_rng(seed).permutation(
            [*common, *cut[: round(len(common) * RARE_SHARE / (1 - RARE_SHARE))]]
        )
        arguments = paths[pool], vectors[pool], classes[pool], seed
        for side, counts in found.items():
            order = []
            for images in SIDES[side](*arguments) if side in SIDES else ours(*arguments, like=name):
                order += pool[images].tolist()
                if np.sum(classes[order] == name) >= RARE_WANTED:
                    break
            counts.append(int(np.searchsorted(np.cumsum(classes[order] == name), RARE_WANTED)) + 1)
    rows = [(side, np.mean(counts), " ".join(map(str, counts))) for side, counts in found.items()]
    print(
        tabulate(rows, (f"labels until {RARE_WANTED} are found", "mean", "each pool"), floatfmt=".0f"),
        end="\n\n",
        flush=True,
    )


def speed(paths, vectors, classes):
    """The larger pools repeat the real features with noise. A round reads the file, fits the head and chooses."""
    random, rows = np.random.default_rng(0), []
    for size in (10_000, 30_000, 100_000):
        drawn = random.integers(len(paths), size=size)
        noisy = vectors[drawn] + 0.3 * vectors.std(axis=0) * random.standard_normal(
            (size, vectors.shape[1]), np.float32
        )
        with session_on(paths[drawn], noisy) as session:
            seconds, images = [], []
            for _ in range(11):
                start = np.array([time.perf_counter(), time.process_time()])
                give(session, images, classes[drawn])
                images = our_round(session)
                seconds.append(np.array([time.perf_counter(), time.process_time()]) - start)
        rows.append((size, *seconds[0], *np.median(seconds[1:], axis=0)))
    print(tabulate(rows, ("images", "first round, s", "CPU s", "later rounds, s", "CPU s"), floatfmt=".2f", intfmt=","))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("errors", "rare", "speed"))
    parser.add_argument("--pools", type=int, default=5)
    flags = parser.parse_args()
    logging.getLogger("imgclsmob_tp").setLevel(logging.WARNING)
    for read in (flowers, leaves)[: 1 if flags.only == "speed" else 2]:
        labels = read(SHARED)
        with session_on(list(labels)) as session:
            data = np.array(list(labels)), np.array(session.embedder.features().vectors), np.array([*labels.values()])
        print(f"{read.__name__}: {len(labels):,} images\n")
        for work in (errors, rare):
            if flags.only in (None, work.__name__):
                work(*data, flags.pools)
        if read is flowers and flags.only in (None, "speed"):
            speed(*data)


if __name__ == "__main__":
    main()
