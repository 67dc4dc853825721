import os
import signal
from itertools import repeat

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imgclsmob_tp import Config, RunError
from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.images.geometry import Geometry
from imgclsmob_tp.data.layouts.folders import open_class_folders
from imgclsmob_tp.data.loading.decoded import DecodedStore
from imgclsmob_tp.data.loading.loader import Loader, Request
from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.data.order import validation_batches
from imgclsmob_tp.training.learning import augmentation_of


class FailingReader:
    store = DecodedStore()

    def read(self, index, epoch, pixels, unreadable):
        raise ZeroDivisionError("the very cause")


@pytest.fixture
def reader(colours):
    return TrainingReader(open_class_folders(colours / "train"), Augmentation(Geometry(0.08), 0.4, 9, 0.5), seed=1)


def workers():
    return [child for child in psutil.Process().children() if "imgclsmob_tp.runtime.workers.worker" in child.cmdline()]


def test_the_worker_count_changes_nothing(reader):
    requests = [
        Request(np.arange(start, 48, 2), epoch, size=size)
        for epoch, size in enumerate([None, (16, 16), (7, 9)])
        for start in (0, 1, 41)
    ]

    def load(count):
        with Loader(reader, (16, 16), 24, count) as loader:
            return list(loader.load(requests))

    reference = load(0)
    assert reference[0].images.dtype == np.uint8
    assert not np.array_equal(reference[0].images, reference[3].images)
    for count in (1, 2, 5):
        for expected, batch in zip(reference, load(count), strict=True):
            np.testing.assert_array_equal(batch.images, expected.images)
            np.testing.assert_array_equal(batch.labels, expected.labels)
    assert not workers()


class IndexReader:
    store = DecodedStore()

    def read(self, index, epoch, pixels, unreadable):
        pixels[:] = index % 256
        return index


@settings(max_examples=8)
@given(size=st.integers(1, 400), batch=st.integers(1, 70), count=st.integers(1, 4))
def test_any_number_of_workers_delivers_each_sample_once(size, batch, count):
    with Loader(IndexReader(), (1, 1), batch, count) as loader:
        batches = list(loader.load(map(Request, validation_batches(size, batch))))
    assert [label for each in batches for label in each.labels] == list(range(size))
    assert [image[0, 0, 0] for each in batches for image in each.images] == [index % 256 for index in range(size)]


def test_a_workers_exception_is_raised_with_its_cause():
    with (
        Loader(FailingReader(), (4, 4), 4, 2) as loader,
        pytest.raises(RunError, match="ZeroDivisionError: the very cause"),
    ):
        next(loader.load([Request(np.arange(4))]))


def test_a_dead_worker_is_raised_even_while_another_hangs(reader):
    with Loader(reader, (16, 16), 16, 2) as loader:
        batches = loader.load(repeat(Request(np.arange(16))))
        next(batches)
        frozen, killed = workers()
        frozen.suspend()
        os.kill(killed.pid, signal.SIGKILL)
        with pytest.raises(RunError, match="SIGKILL"):
            list(batches)


@pytest.mark.parametrize(("flip", "views"), [("horizontal", 2), ("both", 4)])
def test_alternating_flips_show_each_view_in_turn(flip, views, tmp_path):
    (tmp_path / "noise").mkdir()
    for number in range(40):
        Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save(tmp_path / f"noise/{number}.png")
    config = Config(flip=flip, alternate_flips=True, resize_mode="stretch", color_jitter=0)
    reader, pixels = TrainingReader(open_class_folders(tmp_path), augmentation_of(config), 1), np.empty((4, 4, 3), "u1")

    def corner(index, epoch):
        reader.read(index, epoch, pixels, [])
        return pixels[0, 0, 0]

    seen = np.array([[corner(index, epoch) for epoch in range(3, 3 + views)] for index in range(40)])
    assert all(len(set(epochs)) == views for epochs in seen)
    assert all(len(set(images)) == views for images in seen.T)
