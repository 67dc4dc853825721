"""DICOM, against values worked out by the standard's formulas."""

import io
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage, RLELossless

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import UnreadableImage
from model_zoo.pixels import RgbConversion
from tests.data.support import opened
from tests.data.writers import put

STORED = np.array([[0, 400, 450, 500, 600, 2000]], np.uint16)
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1000}  # gives -1000, -200, -100, 0, 200, 3000
WINDOW = {"WindowCenter": [0.5, 900], "WindowWidth": [401, 50]}
WINDOWED = [0, 0, 64, 128, 255, 255]


def item(**elements):
    made = Dataset()
    made.update(elements)
    return made


def dicom(values=STORED, kind="MONOCHROME2", is_compressed=False, **elements):
    made, file = item(SOPClassUID=CTImageStorage, **elements), io.BytesIO()
    made.set_pixel_data(values, kind, 8 if values.dtype == np.uint8 else 12)
    if is_compressed:
        made.compress(RLELossless)
    made.save_as(file, enforce_file_format=True)
    return file.getvalue()


def row(data, pixel_range=None):
    return np.asarray(EncodedImage(data, RgbConversion(pixel_range)).decode(), int)[0, :, 0]


@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(
    ("elements", "pixel_range", "expected"),
    [
        (RESCALE | WINDOW, None, WINDOWED),
        (RESCALE | WINDOW | {"is_compressed": True}, None, WINDOWED),
        (RESCALE | WINDOW | {"VOILUTFunction": "SIGMOID"}, None, [0, 30, 69, 127, 224, 255]),
        (RESCALE | WINDOW, (-1000, 0), [0, 204, 230, 255, 255, 255]),
        (RESCALE, None, [0, 51, 57, 64, 76, 255]),
        ({"RescaleSlope": -2, "RescaleIntercept": 1000} | WINDOW, None, [255 - each for each in WINDOWED]),
    ],
)
def test_rescale_window_and_inversion(kind, elements, pixel_range, expected):
    expected = np.array(expected) if kind == "MONOCHROME2" else 255 - np.array(expected)
    np.testing.assert_allclose(row(dicom(kind=kind, **elements), pixel_range), expected, atol=1)


def test_a_window_in_functional_groups_or_as_a_table():
    group = item(PixelValueTransformationSequence=[item(**RESCALE)], FrameVOILUTSequence=[item(**WINDOW)])
    np.testing.assert_allclose(row(dicom(SharedFunctionalGroupsSequence=[group])), WINDOWED, atol=1)
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [101, 400, 8])
    table.add_new("LUTData", "US", list(range(0, 202, 2)))
    assert row(dicom(VOILUTSequence=[table])).tolist() == [0, 0, 100, 200, 200, 200]


@pytest.mark.parametrize(("shape", "kind"), [((4, 5, 3), "RGB"), ((4, 5), "MONOCHROME2")])
def test_eight_bits_stay_as_they_are(shape, kind):
    values = np.random.default_rng(0).integers(50, 200, shape, np.uint8)
    assert (
        np.asarray(EncodedImage(dicom(values, kind), RgbConversion((0, 9))).decode()) == np.atleast_3d(values)
    ).all()


@pytest.mark.parametrize("name", ["CT_small.dcm", "MR_small.dcm", "examples_palette.dcm", "SC_rgb_jpeg_dcmtk.dcm"])
def test_pydicoms_own_samples(name):
    image = EncodedImage((Path(pydicom.__file__).parent / "data/test_files" / name).read_bytes())
    assert image.extension == "dcm"
    assert np.ptp(np.asarray(image.decode())) > 150


def test_what_cannot_be_read_says_why(monkeypatch):
    with pytest.raises(UnreadableImage, match=r"\b3\b"):
        row(dicom(np.stack([STORED] * 3)))
    data = dicom()
    with pytest.raises(UnreadableImage, match="less than expected"):
        row(data[:-4])
    monkeypatch.setitem(sys.modules, "pydicom.pixels", None)
    with pytest.raises(UnreadableImage, match=r'pip install ".\[dicom\]"'):
        row(data)


def test_folders_of_dicom_files_are_read_and_packed(cli):
    for name in ("ct/a/1.dcm", "ct/a/IM0002", "ct/a/DICOMDIR", "ct/b/3.DCM"):
        put(name, dicom(**RESCALE))
    cli("pack", {"val_data": "ct", "output": "packed", "pixel_range": "auto", "num_data_workers": 0})
    source = opened("packed")
    assert sorted(sample.key for sample in source) == ["a/1.dcm", "a/IM0002", "b/3.DCM"]
    assert source.details.settings == {"pixel_range": "-1000,3000"}
