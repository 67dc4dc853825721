"""New models see a picture's colours, whichever colour space its file is in. Earlier models keep its values."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from imgclsmob_tp import Config, pack, predict, probe
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import read_info
from model_zoo.weights.source import WeightSource
from tests.data.profiles import grey_ink_profile, in_space, profile, save_in_space
from tests.support import ROOT, TINY_NETS

PIXELS = blotches((48, 64), 0) // 4 * 3 + 40
NEW = RgbConversion(srgb=True)
OPTIONS = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "WEBP": {"lossless": True},
    "AVIF": {"quality": 100, "subsampling": "4:4:4"},
}


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **OPTIONS.get(format, {}), **options)
    return file.getvalue()


def decoded(data, to_rgb=NEW):
    return np.asarray(EncodedImage(data, to_rgb).decode(), int)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("space", ["ProPhoto", "Adobe RGB", "Display P3"])
def test_validation_training_and_preprocess_convert_alike(space, format):
    data = saved(Image.fromarray(in_space(PIXELS, space)), format, icc_profile=profile(space))
    found = decoded(data)
    assert np.abs(found - PIXELS).mean() < 1.6 < 3 < np.abs(decoded(data, RgbConversion()) - PIXELS).mean()
    np.testing.assert_array_equal(EncodedImage(data, NEW).crop((5, 3, 40, 20)), found[3:23, 5:45])
    np.testing.assert_array_equal(Preprocessing((48, 64), 1, srgb=True)(Image.open(io.BytesIO(data))), found)


def test_a_profile_in_several_segments_of_a_jpeg():
    data = saved(Image.fromarray(in_space(PIXELS, "ProPhoto")), "JPEG", icc_profile=profile("ProPhoto") + bytes(10**5))
    assert np.abs(EncodedImage(data, NEW).crop((0, 0, 64, 48)).astype(int) - PIXELS).mean() < 1.2


@pytest.mark.parametrize(("dtype", "pixel_range"), [("u2", None), ("u2", (0, 65535)), ("f4", None)])
def test_deep_colour(dtype, pixel_range):
    values, file = in_space(PIXELS, "ProPhoto", 65535), io.BytesIO()
    values = (values / 65535).astype(dtype) if dtype == "f4" else values
    tifffile.imwrite(file, values, photometric="rgb", iccprofile=profile("ProPhoto"))
    assert np.abs(decoded(file.getvalue(), RgbConversion(pixel_range, srgb=True)) - PIXELS).mean() < 1.2


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_linear_grey(dtype):
    values = np.array([[0, 55, 128, 255]], dtype) * (np.iinfo(dtype).max // 255)
    data = saved(Image.fromarray(values), icc_profile=profile("grey", 1))
    np.testing.assert_allclose(decoded(data)[0, :, 0], [0, 128, 188, 255], atol=1)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_inks(format):
    data = saved(Image.new("CMYK", (16, 16), (255, 0, 0, 0)), format, icc_profile=grey_ink_profile())
    np.testing.assert_allclose(decoded(data), 119, atol=2)


def test_a_palette_and_transparency_under_a_profile():
    wide = Image.fromarray(in_space(PIXELS, "ProPhoto")).quantize(16)
    expected = decoded(saved(wide.convert("RGB"), icc_profile=profile("ProPhoto")))
    expected[np.asarray(wide) == 3] = 200, 30, 30
    for image, options in (
        (wide, {"transparency": 3}),
        (Image.open(io.BytesIO(saved(wide, transparency=3))).convert("RGBA"), {}),
    ):
        data = saved(image, icc_profile=profile("ProPhoto"), **options)
        np.testing.assert_array_equal(decoded(data, RgbConversion(background=(200, 30, 30), srgb=True)), expected)


@pytest.mark.parametrize(
    ("mode", "embedded"),
    [
        ("RGB", profile("sRGB")),
        ("RGB", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()),
        ("RGB", profile("ProPhoto")[:200]),
        ("RGB", b"junk"),
        ("L", profile("ProPhoto")),
        ("CMYK", profile("ProPhoto")),
    ],
    ids=["sRGB", "Pillow's sRGB", "cut", "junk", "grey", "CMYK"],
)
def test_srgb_and_profiles_that_cannot_apply_change_nothing(mode, embedded):
    data = saved(Image.fromarray(PIXELS).convert(mode), "JPEG", icc_profile=embedded)
    np.testing.assert_array_equal(decoded(data), decoded(data, RgbConversion()))
    np.testing.assert_array_equal(EncodedImage(data, NEW).crop((0, 0, 64, 48)), decoded(data))


def gap(model):
    """Between the features of one picture in two colour spaces, of which one comes as a file and also in memory."""
    save_in_space(PIXELS, "ProPhoto", "wide.png")
    Image.fromarray(PIXELS).save("plain.png")
    config = Config(resume=model, model_code=TINY_NETS, num_data_workers=0)
    answers = predict(config, ["plain.png", "wide.png", Image.open("wide.png")], embeddings=True)
    plain, wide, in_memory = (np.array(each["embedding"]) for each in answers)
    np.testing.assert_allclose(in_memory, wide, atol=1e-5)
    return np.linalg.norm(wide - plain) / np.linalg.norm(plain)


def test_new_models_record_the_conversion_and_earlier_ones_keep_their_pixels(trained, colours):
    earlier = ROOT / "tests/released/3/bands/model.safetensors"
    probe(Config(resume=earlier, data_dir=colours, save_dir="probe", num_data_workers=0))
    assert max(gap(trained), gap("probe")) < 0.01 < 0.03 < gap(earlier)
    assert read_info(trained / "best.safetensors").preprocessing.to_json()["srgb"] is True
    assert "srgb" not in WeightSource.pretrained("resnet18").info.preprocessing.to_json()


@pytest.mark.parametrize("options", [{"encoding": "raw"}, {"encoding": "jpeg"}, {"short_side": 24}, {}])
def test_packed_images_keep_their_colours(options):
    for name in "ab":
        Path("set", name).mkdir(parents=True)
        save_in_space(np.full((48, 48, 3), (200, 40, 60)), "ProPhoto", f"set/{name}/1.jpg")
    pack(Config(val_data="set", num_data_workers=0), "packed", **options)
    with tarfile.open(next(Path("packed").glob("*.tar"))) as shard:
        data = shard.extractfile(next(each for each in shard if each.name.endswith((".jpg", ".bmp")))).read()
    np.testing.assert_allclose(decoded(data).mean((0, 1)), (200, 40, 60), atol=4)
    assert ("icc_profile" in Image.open(io.BytesIO(data)).info) == (not options)
