"""tensorpack's own DataFlows, augmentors and callbacks, as `imgclsmob_tp.compat` leaves them."""

import importlib
import json
import queue
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from imgclsmob_tp.training.engine.compat.patches import patch_tensorpack
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from tests.engine.test_own_model import python
from tests.support import finish

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 12, 12, 3), np.uint8)
ALL = [0, 1, 2, 3]
imgaug = tp.imgaug


@pytest.fixture(autouse=True)
def _mended():
    patch_tensorpack()


def samples():
    return tp.DataFromList([[image, np.int64(label)] for label, image in enumerate(IMAGES)], shuffle=False)


def queued():
    waiting = queue.Queue()
    for datapoint in samples():
        waiting.put(datapoint)
    return tp.FixedSizeData(tp.DataFromQueue(waiting), 4)


def saved_and_loaded(serializer, path, *arguments, **options):
    serializer.save(samples(), path, *arguments)
    return serializer.load(path, *arguments, **options)


def same(datapoint):
    return datapoint


FLOWS = {
    "PrintData": (lambda: tp.PrintData(samples(), 2), ALL),
    "BatchData": (lambda: tp.BatchData(samples(), 2), ALL),
    "BatchDataByShape": (lambda: tp.BatchDataByShape(samples(), 2, 0), ALL),
    "FixedSizeData": (lambda: tp.FixedSizeData(samples(), 3), [0, 1, 2]),
    "MapData": (lambda: tp.MapData(samples(), lambda each: each if each[1] else None), [1, 2, 3]),
    "MapDataComponent": (lambda: tp.MapDataComponent(samples(), lambda label: label + 1, 1), [1, 2, 3, 4]),
    "RepeatedData": (lambda: tp.RepeatedData(samples(), 2), sorted(2 * ALL)),
    "RepeatedDataPoint": (lambda: tp.RepeatedDataPoint(samples(), 2), sorted(2 * ALL)),
    "RandomChooseData": (lambda: tp.RandomChooseData([samples()]), ALL),
    "RandomMixData": (lambda: tp.RandomMixData([samples(), samples()]), sorted(2 * ALL)),
    "JoinData": (lambda: tp.JoinData([samples(), samples()]), ALL),
    "ConcatData": (lambda: tp.ConcatData([samples(), samples()]), sorted(2 * ALL)),
    "SelectComponent": (lambda: tp.SelectComponent(samples(), [1]), ALL),
    "LocallyShuffleData": (lambda: tp.FixedSizeData(tp.LocallyShuffleData(tp.DataFromList(4 * [[0]]), 3), 4), 4 * [0]),
    "CacheData": (lambda: tp.CacheData(samples(), shuffle=True), ALL),
    "FakeData": (lambda: tp.FakeData([[2], [1]], 2, dtype="int32"), [0, 0]),
    "DataFromQueue": (queued, ALL),
    "DataFromGenerator": (lambda: tp.DataFromGenerator(lambda: iter(samples())), ALL),
    "DataFromIterable": (lambda: tp.DataFromIterable(list(samples())), ALL),
    "AugmentImageComponent": (lambda: tp.AugmentImageComponent(samples(), [imgaug.Flip(horiz=True)]), ALL),
    "AugmentImageComponents": (lambda: tp.AugmentImageComponents(samples(), [imgaug.Resize(8)], (0,)), ALL),
    "AugmentImageCoordinates": (
        lambda: tp.AugmentImageCoordinates(
            tp.MapData(samples(), lambda each: [each[0], np.ones((2, 2), np.float32), each[1]]), [imgaug.Resize(8)]
        ),
        ALL,
    ),
    "NumpySerializer": (lambda: saved_and_loaded(tp.NumpySerializer, "data.npz"), ALL),
    "HDF5Serializer": (lambda: saved_and_loaded(tp.HDF5Serializer, "data.h5", ["images", "labels"]), ALL),
    "TFRecordSerializer": (lambda: saved_and_loaded(tp.TFRecordSerializer, "data.tfrecord", size=4), ALL),
}


@pytest.mark.parametrize("name", FLOWS)
def test_a_dataflow_gives_its_samples(name):
    make, labels = FLOWS[name]
    (flow := make()).reset_state()
    assert sorted(np.ravel([datapoint[-1] for datapoint in flow])) == labels


def test_images_come_from_files_and_make_a_sheet():
    cv2.imwrite("image.png", IMAGES[0][..., ::-1])
    (flow := tp.ImageFromFile(["image.png"])).reset_state()
    assert np.array_equal(next(iter(flow))[0], IMAGES[0])
    assert sys.modules["tensorpack.utils.viz"].stack_patches(IMAGES, 2, 2, border=0).shape == (24, 24, 3)


def test_caffes_records_are_decoded(monkeypatch):
    """Reading them for real would download Caffe's schema."""
    fields = {"data": IMAGES[0].transpose(2, 0, 1).tobytes(), "channels": 3, "height": 12, "width": 12, "label": 7}
    datum = SimpleNamespace(ParseFromString=same, **fields)
    # Without lmdb, the module replaces the function by a placeholder.
    monkeypatch.setitem(sys.modules, "lmdb", SimpleNamespace())
    module = importlib.reload(sys.modules["tensorpack.dataflow.format"])
    patch_tensorpack.__wrapped__()
    monkeypatch.setattr(module, "get_caffe_pb", lambda: SimpleNamespace(Datum=lambda: datum))
    monkeypatch.setattr(module, "LMDBData", lambda *_: None)
    monkeypatch.setattr(module, "LMDBDataDecoder", lambda _, decoder: decoder(b"key", b""))
    image, label = module.CaffeLMDB("data")
    assert (image.tolist(), label) == (IMAGES[0].tolist(), 7)


AUGMENTORS = {
    "ColorSpace": [cv2.COLOR_BGR2RGB], "Grayscale": [], "ToUint8": [], "ToFloat32": [], "RandomCrop": [8],
    "CenterCrop": [8], "RandomCropRandomShape": [4, 4], "GoogleNetRandomCropAndResize": [], "RandomCutout": [4, 4],
    "Shift": [0.1, 0.1], "Rotation": [10], "RotationAndCropValid": [10], "Affine": [(0.9, 1.1), (0.1, 0.1), 10, 5],
    "Hue": [], "Brightness": [10], "BrightnessScale": [(0.6, 1.4)], "Contrast": [(0.6, 1.4)],
    "MeanVarianceNormalize": [], "GaussianBlur": [], "Gamma": [], "Clip": [], "Saturation": [],
    "Lighting": [0.1, np.ones(3), np.eye(3)], "MinMaxNormalize": [], "MapImage": [same], "Identity": [],
    "RandomChooseAug": [[imgaug.Identity()]], "RandomApplyAug": [imgaug.Identity(), 0.5],
    "RandomOrderAug": [[imgaug.Identity()]], "AugmentorList": [[imgaug.Identity()]], "Flip": [True], "Resize": [8],
    "RandomResize": [(0.8, 1.2), (0.8, 1.2)], "ResizeShortestEdge": [8], "Transpose": [], "JpegNoise": [],
    "GaussianNoise": [], "SaltPepperNoise": [], "CenterPaste": [(16, 16)],
    "RandomPaste": [(16, 16)],
}  # fmt: skip


@pytest.mark.parametrize("name", AUGMENTORS)
def test_an_augmentor_gives_an_image(name):
    (augmentor := getattr(imgaug, name)(*AUGMENTORS[name])).reset_state()
    image = augmentor.augment(IMAGES[0].copy())
    assert image.ndim == 3
    assert image.std() > 0


MAPPING = """
import imgclsmob_tp.compat
from tensorpack import DataFromList, MultiProcessMapData

for buffer_size in (2, 2, 2, 4, 8):
    flow = MultiProcessMapData(DataFromList([[i] for i in range(2000)]), 4, list, buffer_size=buffer_size, strict=True)
    flow.reset_state()
    print("sum", sum(number for [number] in flow))
"""


def test_mapping_in_processes_loses_no_datapoint_with_a_small_buffer():
    Path("mapping.py").write_text(MAPPING)
    assert finish(python("mapping.py"), timeout=90).stdout.count(f"sum {sum(range(2000))}") == 5


@pytest.mark.slow
def test_parallel_dataflows_and_callbacks_in_a_program_of_their_own():
    finish(python(Path(__file__).with_name("legacy_pieces.py")))
    found = json.loads(Path("found.json").read_text())
    assert {tuple(labels) for labels in found.pop("flows").values()} == {(0, 1, 2, 3)}
    assert found.pop("rates") == pytest.approx([0.5, 0.25])
    assert found.pop("calls") == {"op": 2, "tensors": 8, "hook": 8, "thread": 1, "periodic": 1, "enabled": 1}
    assert {"validation_error", "val_precision", "validation_cost", "Throughput (samples/sec)"} <= set(found["figures"])
    patterns = ("checkpoint", "min-*", "max-*", "stats.json", "events.*", "DumpTensor-*", "chrome-trace-*", "*.png")
    assert [pattern for pattern in patterns if not list(Path("log").glob(pattern))] == []
    assert Path("sent").read_text()
