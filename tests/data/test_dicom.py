"""DICOM, against values worked out by the standard's formulas."""

import io
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate

from imgclsmob_tp import Config, predict
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import UnreadableImage
from model_zoo.pixels import RgbConversion
from tests.data.support import opened
from tests.data.writers import put
from tests.support import ROOT, TINY_NETS

STORED = np.array([[0, 400, 450, 500, 600, 2000]], np.uint16)
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1000}  # gives -1000, -200, -100, 0, 200, 3000
WINDOW = {"WindowCenter": [0.5, 900], "WindowWidth": [401, 50]}
WINDOWED = [0, 0, 64, 128, 255, 255]


def item(**elements):
    """A tuple is an element's VR and its value."""
    made = Dataset()
    for name, value in elements.items():
        made.add_new(name, *value) if isinstance(value, tuple) else made.update({name: value})
    return made


def dicom(values=STORED, kind="MONOCHROME2", is_compressed=False, **elements):
    made, file = item(SOPClassUID=uid.CTImageStorage, **elements), io.BytesIO()
    made.set_pixel_data(values, kind, 8 if values.dtype == np.uint8 else 12)
    if is_compressed:
        made.compress(uid.RLELossless)
    made.save_as(file, enforce_file_format=True)
    return file.getvalue()


def changed(data, *removed, syntax=None, **elements):
    made, file = pydicom.dcmread(io.BytesIO(data)), io.BytesIO()
    for name in removed:
        del made[name]
    made.update(item(**elements))
    made.file_meta.TransferSyntaxUID = syntax or made.file_meta.TransferSyntaxUID
    made.save_as(file)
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


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda values, bits: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits, **_as_rgb(values)),
        ),
        (
            uid.JPEGLossless,
            lambda values, bits: imagecodecs.jpeg8_encode(
                values, lossless=True, predictor=6, bitspersample=bits, **_as_rgb(values)
            ),
        ),
        (
            uid.JPEGExtended12Bit,
            lambda values, bits: imagecodecs.jpeg8_encode(values, 100, bitspersample=bits, **_as_rgb(values)),
        ),
        (uid.JPEGLSLossless, lambda values, _: imagecodecs.jpegls_encode(values)),
        (
            uid.JPEG2000Lossless,
            lambda values, bits: imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=bits, mct=False),
        ),
    ],
    ids=lambda value: getattr(value, "keyword", ""),
)
@pytest.mark.parametrize("kind", ["MONOCHROME2", "RGB"])
def test_compressed_pixels_are_the_plain_ones(syntax, encode, kind):
    values = np.arange(16 * 24 * 3, dtype=np.uint16).reshape(3, 16, 24).transpose(1, 2, 0) * 3
    values = np.ascontiguousarray(values if kind == "RGB" else values[..., 0])
    data = changed(dicom(values, kind), syntax=syntax, PixelData=("OB", encapsulate([encode(values, 12)])))
    np.testing.assert_allclose(EncodedImage(data).deep_values(), values, atol=2 * (syntax == uid.JPEGExtended12Bit))
    with pytest.raises(UnreadableImage):
        row(changed(data, Rows=2))


def _as_rgb(values):
    return {"colorspace": "RGB", "outcolorspace": "RGB", "subsampling": "444"} if values.ndim == 3 else {}


def test_a_missing_decoder_is_named_by_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(UnreadableImage, match=r'pip install ".\[dicom\]"'):
        row((Path(pydicom.__file__).parent / "data/test_files/JPGExtended.dcm").read_bytes())


@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(
    ("padding", "elements"),
    [
        ([-2000, -2000], {"PixelPaddingValue": ("SS", -2000)}),
        ([-2000, -2000], {"PixelPaddingValue": ("US", 63536)} | RESCALE),
        ([2047, 2047], {"PixelPaddingValue": ("SS", 2047)}),
        ([-2000, -1500], {"PixelPaddingValue": ("SS", -1000), "PixelPaddingRangeLimit": ("SS", -2000)}),
    ],
)
def test_padding_is_black_and_stays_out_of_the_range(kind, padding, elements):
    data = dicom(np.array([[*padding, 0, 20, 100]], np.int16), kind, **elements)
    assert row(data).tolist() == [0, 0, *([0, 51, 255] if kind == "MONOCHROME2" else [255, 204, 0])]
    assert np.isnan(EncodedImage(data).deep_values()[0]).tolist() == [True, True, False, False, False]


def test_a_padding_value_that_tissue_has_too_is_no_padding():
    assert row(dicom(np.array([[-20, 0, 80]], np.int16), PixelPaddingValue=("SS", 0))).tolist() == [0, 51, 255]


def test_only_earlier_models_keep_padding_in_the_range(trained):
    values = np.tile(np.array([-2000, 0, 20, 100], np.int16), (4, 1))
    put("padded.dcm", dicom(values, PixelPaddingValue=("SS", -2000)))
    put("unmarked.dcm", dicom(values))
    for model, is_earlier in ((ROOT / "tests/released/3/bands/model.safetensors", True), (trained, False)):
        config = Config(resume=model, model_code=TINY_NETS, num_data_workers=0)
        padded, unmarked = predict(config, ["padded.dcm", "unmarked.dcm"], embeddings=True)
        assert np.allclose(padded["embedding"], unmarked["embedding"]) == is_earlier


@pytest.mark.parametrize(("depth", "dtype", "step"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 257), (8, "<u2", 257)])
def test_a_palette_is_scaled_by_its_depth(depth, dtype, step):
    table = ("OW", (np.arange(600) // 3 * step).astype(dtype).tobytes())
    elements = {f"{colour}PaletteColorLookupTableData": table for colour in ("Red", "Green", "Blue")}
    data = dicom(kind="PALETTE COLOR", RedPaletteColorLookupTableDescriptor=("US", [600, 100, depth]), **elements)
    assert row(data).tolist() == [0, 100, 116, 133, 166, 199]


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("dtype", ["u1", "<u2"])
def test_a_table_of_8_bits_may_be_packed(sequence, dtype):
    entries = np.arange(0, 202, 2).astype(dtype).tobytes()
    table = item(LUTDescriptor=("US", [101, 400, 8]), LUTData=("OW", entries + bytes(len(entries) % 2)))
    assert row(dicom(WindowCenter=128, WindowWidth=256, **{sequence: [table]})).tolist() == [0, 0, 100, 200, 200, 200]


@pytest.mark.parametrize(("name", "dtype"), [("FloatPixelData", "<f4"), ("DoubleFloatPixelData", "<f8")])
@pytest.mark.parametrize(("scale", "window"), [(1, WINDOW), (1 / 400, {"WindowCenter": 0, "WindowWidth": 1})])
def test_floats_under_a_window(name, dtype, scale, window):
    values = ((STORED * 2.0 - 1000) * scale).astype(dtype)
    absent = ("PixelData", "BitsStored", "HighBit", "PixelRepresentation")
    data = changed(dicom(**window), *absent, BitsAllocated=8 * values.itemsize, **{name: values.tobytes()})
    np.testing.assert_allclose(row(data), WINDOWED, atol=1)


@pytest.mark.parametrize(
    "empty", ["RescaleSlope", "RescaleIntercept", "VOILUTFunction", "NumberOfFrames", "PixelPaddingValue"]
)
def test_an_empty_element_is_an_absent_one(empty):
    data = dicom(RescaleSlope=1, RescaleIntercept=0, WindowCenter=500.5, WindowWidth=201)
    element = ("US", None) if empty == "PixelPaddingValue" else None
    np.testing.assert_allclose(row(changed(data, **{empty: element})), WINDOWED, atol=1)
