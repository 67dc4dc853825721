"""One preprocessing for training, `eval`, `predict`, `net.preprocess`, the SavedModel and the manual's snippets."""

import io
import json
import re
import struct
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, predict
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.models.exports.graphs.preprocessing import preprocess_encoded
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import read_info
from tests.data.profiles import in_space, save_in_space
from tests.export.support import turned_files
from tests.support import ROOT, SHARED, as_flags, needs_shared_data

PREPARE, ONNX, TFLITE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[:3]
STEPS = [
    Preprocessing((24, 24)),
    Preprocessing((21, 32), 0.9, "bicubic", pixel_range=(100, 4000), background=(255, 200, 0)),
    Preprocessing((20, 31), 1.0, stretch=True),
    Preprocessing((25, 20), 1.0, pad=True, background=(9, 99, 199)),
    Preprocessing((24, 24), 0.8, pad=True, pixel_range=(0, 4095)),
]


def snippets(*texts):
    names = {}
    exec("\n".join(texts), names)
    return names


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each kind of image, in shapes that round in every direction."""
    folder = tmp_path_factory.mktemp("files")
    for number, shape in enumerate([(37, 50), (51, 36), (29, 29), (20, 93), (11, 7)]):
        pixels = blotches(shape, number % 2)
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
        Image.fromarray(np.dstack([pixels, pixels[::-1, :, 0]])).save(folder / f"{number}-alpha.png")
        Image.fromarray(pixels).quantize(8).save(folder / f"{number}-palette.png", transparency=2)
        Image.fromarray(pixels[..., 0].astype(np.uint16) * 16).save(folder / f"{number}-grey.png")
        cv2.imwrite(str(folder / f"{number}-colour16.png"), pixels.astype(np.uint16) * 16)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("steps", STEPS, ids=Preprocessing.summary)
def test_every_way_gives_the_loaders_pixels(steps, files):
    prepare, in_graph = snippets(PREPARE)["prepare"], tf.function(lambda data: preprocess_encoded(data, steps))
    for file in files:
        loaded = steps.resized(EncodedImage(file.read_bytes(), steps.to_rgb).decode())
        np.testing.assert_array_equal(steps(Image.open(file)), loaded, file.name)
        if "colour16" not in file.name:
            np.testing.assert_array_equal(prepare(file, json.loads(json.dumps(steps.to_json()))), loaded, file.name)
        assert np.abs(in_graph(tf.constant([file.read_bytes()]))[0].numpy().astype(int) - loaded).max() <= 2, file.name


@pytest.fixture(scope="module")
def graph_and_loader():
    steps = Preprocessing((20, 28), 1.0, stretch=True, background=(9, 99, 199))
    graph = tf.function(
        lambda data: preprocess_encoded(data, steps), [tf.TensorSpec((None,), tf.string)], autograph=False
    )
    return (
        lambda data: graph([data])[0].numpy().astype(int),
        lambda data: steps.resized(EncodedImage(data, steps.to_rgb).decode()),
    )


def encoded(mode, format, **options):
    picture = Image.fromarray(np.dstack([blotches((21, 30), 0), blotches((21, 30), 1)[..., 0]]))
    (picture.convert("RGB").quantize(8) if mode == "P" else picture.convert(mode)).save(
        file := io.BytesIO(), format, **options
    )
    return file.getvalue()


def bmp_with_masks(*masks):
    """As GIMP saves one of 32 bits. The masks are those of red, green, blue and alpha."""
    pixels = np.asarray(Image.open(io.BytesIO(encoded("RGBA", "PNG")))).tobytes()
    header = struct.pack("<IiiHHI20x4I52x", 108, 30, 21, 1, 32, 3, *masks)
    return struct.pack("<2sI4xI", b"BM", 122 + len(pixels), 122) + header + pixels


def test_the_graph_gives_the_loaders_pixels_however_a_file_is_turned_or_stored(graph_and_loader):
    graph, loader = graph_and_loader
    files = {name: Path(name).read_bytes() for name in turned_files()}
    kinds = [("RGBA", "WEBP"), ("P", "GIF"), ("CMYK", "JPEG"), *((mode, "BMP") for mode in ("L", "P", "RGB", "RGBA"))]
    files |= {kind: encoded(*kind) for kind in kinds}
    files |= {alpha: bmp_with_masks(0xFF0000, 0xFF00, 0xFF, alpha) for alpha in (0, 0xFF000000)}
    gaps = {name: np.abs(graph(data) - loader(data)).max() for name, data in files.items()}
    assert {name: gap for name, gap in gaps.items() if gap > 2} == {}


def test_the_graph_refuses_what_it_would_decode_to_other_pixels(graph_and_loader):
    animated = encoded("RGB", "WEBP", save_all=True, append_images=[Image.new("RGB", (30, 21))])
    odd_bmps = encoded("1", "BMP"), bmp_with_masks(0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    for data in (animated, encoded("P", "GIF", transparency=2), *odd_bmps, encoded("RGB", "TIFF"), b""):
        with pytest.raises(tf.errors.InvalidArgumentError, match="cannot decode"):
            graph_and_loader[0](data)


@pytest.mark.parametrize("srgb", [False, True])
def test_the_manuals_function_applies_a_profile_if_the_model_does(srgb):
    steps = Preprocessing((20, 20), background=(9, 99, 199), srgb=srgb)
    file = Path(save_in_space(blotches((30, 30), 0), "ProPhoto", "wide.png"))
    loaded = steps.resized(EncodedImage(file.read_bytes(), steps.to_rgb).decode())
    np.testing.assert_array_equal(snippets(PREPARE)["prepare"](file, steps.to_json()), loaded)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_range_reaches_the_low_bits_of_grey_and_colour(suffix, channels):
    levels = blotches((16, 16), 0)[..., :channels]
    values = (1000 + 2 * levels.astype(np.uint16)).squeeze()
    if suffix == "tif":
        tifffile.imwrite("deep.tif", values)
    else:
        cv2.imwrite("deep.png", values if channels == 1 else values[..., ::-1])
    steps, expected = Preprocessing((16, 16), 1.0, pixel_range=(1000, 1510)), np.broadcast_to(levels, (16, 16, 3))
    np.testing.assert_array_equal(EncodedImage(Path(f"deep.{suffix}").read_bytes(), steps.to_rgb).decode(), expected)
    np.testing.assert_array_equal(steps(Image.open(f"deep.{suffix}")), expected)
    np.testing.assert_array_equal(steps(values), expected)


def test_preprocess_scales_a_16_bit_image():
    net = model_zoo.get_model("tiny")
    assert (net.preprocess(Image.fromarray(np.full((20, 20), 257 * 100, np.uint16))) == 100).all()


@pytest.mark.parametrize(("kind", "snippet"), [("onnx", ONNX), ("tflite", TFLITE)], ids=["onnx", "tflite"])
def test_the_manuals_snippets_agree_with_predict(kind, snippet, trained, files, cli):
    model = {"resume": trained, "resize_mode": "pad", "pixel_range": "-16,4095", "background": "teal"}
    cli("export", model | {"format": kind, "output": f"model.{kind}"})
    flags = [f"--{name.replace('_', '-')} {value}".split() for name, value in model.items()]
    cli("predict", [*(word for pair in flags for word in pair), files[0].parent, "--json", "out.json", "-j", 0])
    classify = snippets(PREPARE, snippet)["classify"]
    for row in json.loads(Path("out.json").read_text()):
        if "colour16" not in row["file"]:
            found = classify(files[0].parent / Path(row["file"]).name)
            assert found == pytest.approx({each["label"]: each["probability"] for each in row["top"]}, abs=1e-4)


def write_grey_copies(source, root, to_values, side):
    for file in sorted(source.glob("*/*/*.jpg")):
        path = root / file.relative_to(source).with_suffix(".png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(to_values(np.asarray(Image.open(file).convert("L").resize((side, side))))).save(path)
    return root


@needs_shared_data
@pytest.mark.slow
def test_12_bit_flowers_score_as_the_8_bit_ones_in_eval_and_through_onnx(tiny, cli, tmp_path):
    plain = write_grey_copies(SHARED / "flowers", tmp_path / "8", lambda levels: levels, 32)
    deep = write_grey_copies(SHARED / "flowers", tmp_path / "12", lambda x: np.round(x * (4095 / 255)).astype("u2"), 32)
    errors = []
    for data, pixel_range in ((plain, None), (deep, "auto")):
        settings = tiny(data_dir=data, pixel_range=pixel_range, batch_size=50, num_epochs=2, min_crop_area=0.7)
        assert "nearly flat" not in cli("train", settings | {"color_jitter": 0})
        cli("eval", {"resume": settings["save_dir"], "data_dir": data, "json": "out.json", "num_data_workers": 0})
        errors.append(json.loads(Path("out.json").read_text())["top1_error"])
    assert read_info(settings["save_dir"] / "best.safetensors").preprocessing.pixel_range == (0, 4095)
    cli("export", {"resume": settings["save_dir"], "format": "onnx", "output": "model.onnx"})
    classify = snippets(PREPARE, ONNX)["classify"]
    wrong = [max(scores := classify(file), key=scores.get) != file.parent.name for file in deep.glob("val/*/*")]
    assert errors[0] < 0.74
    assert max(abs(errors[1] - errors[0]), abs(np.mean(wrong) - errors[0])) <= 0.01


@needs_shared_data
@pytest.mark.slow
def test_the_gap_that_an_ignored_profile_leaves():
    """The manual's table. A SavedModel sees the values that the file stores."""
    config = Config(model="resnet18", use_pretrained=True, num_data_workers=0)
    steps = model_zoo.get_model("resnet18", pretrained=True).preprocess
    photos = [steps(Image.open(file)) for file in sorted((SHARED / "imagenet200/val").glob("*/*"))]

    def run(images):
        answers = predict(replace(config, resize_inv_factor=1), images, embeddings=True)
        return np.array([each["embedding"] for each in answers]), np.array(
            [each["top"][0]["label"] for each in answers]
        )

    (features, labels), gaps = run(photos), []
    for space in ("Display P3", "Adobe RGB", "ProPhoto"):
        stored = [in_space(photo, space) for photo in photos]
        moved, other_labels = run(stored)
        gaps.append(np.mean(np.linalg.norm(moved - features, axis=1) / np.linalg.norm(features, axis=1)))
        levels = np.abs(np.array(stored, np.int16) - photos).mean()
        print(f"{space}: {levels:.1f} levels, features {gaps[-1]:.1%}, answers {np.mean(labels != other_labels):.1%}")
    assert 0.02 < gaps[0] < gaps[2] < 0.5


def test_auto_takes_one_range_for_all_images_and_ignores_hot_pixels(tiny, cli, trained):
    for index, (name, high) in enumerate([("a", 500), ("b", 3000)] * 4):
        values = np.linspace(100, high, 64 * 64).reshape(64, 64).astype(np.uint16)
        values[0, index] = 65535
        Path("scans", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(f"scans/{name}/{index}.png")
    settings = tiny(data_dir="scans", val_fraction=0.5, pixel_range="auto", num_epochs=1)
    cli("train", settings)
    assert read_info(settings["save_dir"] / "last.safetensors").preprocessing.pixel_range == pytest.approx(
        (100, 3000), abs=4
    )
    assert "is finished" in cli("train", settings)
    assert "is finished" in cli("train", {"resume": settings["save_dir"], "model_code": settings["model_code"]})
    assert "Give LOW,HIGH" in cli(
        "export", {"resume": trained, "format": "onnx", "output": "x", "pixel_range": "auto"}, 2
    )


@pytest.mark.parametrize(
    "flags", [{"pixel_range": "5,5"}, {"pixel_range": "0,inf"}, {"background": "whyte"}, {"background": "300,0,0"}]
)
def test_bad_values_are_refused(flags, tiny, cli):
    assert as_flags(flags)[0] in cli("train", tiny(**flags), status=2)
