"""The web export, in Chromium."""
# ruff: noqa: F401, F811 (it imports fixtures)

import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp import Config, calibrate, export, predict
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.models.exports.web.runtime_files import fetch_runtime
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo.preprocessing import Preprocessing
from tests.data.profiles import in_space, profile, save_in_space
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.evaluation.test_report import HOSTILE, browser, pytestmark
from tests.export.support import exported, turned_files
from tests.support import ROOT, SHARED, mentions, needs_shared_data, wait_until, write_classes
from tests.targets.conftest import dots, three, three_settings

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not on the PATH")

# Each calls back with a result for each of some files, or with an error's message.
EACH_FILE = """
const [files, argument, done] = arguments;
const blob = async (file) => new File([await (await fetch(file)).blob()], file.slice(1));
(async () => {
  %s
  const results = [];
  for (const file of files) results.push(await one(await blob(file)));
  return results;
})().then(done, (error) => done(error.message));
"""
PREPARE = """const { prepare } = await import("/static/prepare.js");
const one = async (image) => Array.from(await prepare(image, argument));"""
CLASSIFY = """const { Classifier } = await import("/web/classifier.js");
const classifier = await Classifier.load(await import("/web/onnxruntime-web/ort.js"));
const one = (image) => classifier.classify(image);"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def visit(browser, tmp_path):
    """Serves the test's folder on loopback, and gives a function that opens a path of it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        browser.set_script_timeout(900)
        browser.get_log("browser")
        yield lambda path: browser.get(f"http://127.0.0.1:{server.server_port}/{path}")
        server.shutdown()


def in_browser(browser, script, files, argument=None):
    return browser.execute_async_script(EACH_FILE % script, [f"/{file}" for file in files], argument)


def facts(value, path=()):
    """Each leaf by its path. Only the first of `top` has a place, since the unlikely classes may tie."""
    if isinstance(value, dict):
        own = dict(value)
        if top := own.get("top"):
            own["top"] = {"first": top[0]["label"], "all": {each["label"]: each for each in top}}
        return {at: leaf for key, inner in own.items() for at, leaf in facts(inner, (*path, key)).items()}
    return facts(dict(enumerate(value)), path) if isinstance(value, list) else {path: value}


def alike(answers):
    return {
        at: pytest.approx(leaf, rel=1e-6, abs=2e-4) if isinstance(leaf, float) else leaf
        for at, leaf in facts(answers).items()
    }


def assert_answers_as_predict(browser, model, files):
    expected = predict(Config(resume=model, num_data_workers=0), files)
    assert facts(in_browser(browser, CLASSIFY, files)) == alike(expected)


def drop(browser, *paths):
    """As from a file manager, so that a folder can be dropped too."""
    data = {"items": [], "files": [str(Path(path).absolute()) for path in paths], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.execute_cdp_cmd("Input.dispatchDragEvent", {"type": step, "x": 200, "y": 150, "data": data})


def photos():
    """Files in each orientation, of odd sizes, and in each mode."""
    files = []

    def add(name, size, mode="RGB", **options):
        picture = Image.fromarray(
            np.random.default_rng(0).integers(0, 60, (*size, 3), np.uint8) + blotches(size, 1) // 4 * 3
        )
        if mode == "RGBA":
            # Chromium and Pillow read an AVIF's partly transparent pixels differently, so that one has none.
            alpha = blotches(size, 2)[..., 0]
            picture.putalpha(Image.fromarray(alpha // 128 * 255 if name.endswith(".avif") else alpha // 64 * 85))
        picture.convert(mode).save(name, **options)
        files.append(name)

    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        add(f"turned{orientation}.jpg", (70, 101), exif=exif)
        add(f"turned{orientation}.webp", (40, 61), exif=exif)
        add(f"clear{orientation}.png", (45, 37), "RGBA", exif=exif)
        add(f"clear{orientation}.webp", (45, 37), "RGBA", exif=exif, lossless=True, exact=True)
        add(f"clear{orientation}.avif", (45, 37), "RGBA", exif=exif.tobytes(), quality=100, subsampling="4:4:4")
    add("turned.png", (40, 61), exif=exif)
    # Some programs write the EXIF chunk after the pixels, where a browser ignores it.
    png = Path("turned.png").read_bytes()
    start, end = png.index(b"eXIf") - 4, png.index(b"IDAT") - 4
    Path("late.png").write_bytes(png[:start] + png[end:-12] + png[start:end] + png[-12:])
    files.append("late.png")
    add("plain.webp", (40, 61), lossless=True)
    add("large.jpg", (601, 803), progressive=True)
    add("strip.png", (9, 901))
    add("small.bmp", (7, 5))
    add("grey.jpg", (50, 50), "L")
    add("palette.gif", (33, 47), "P")
    add("clear.png", (45, 37), "RGBA")
    return files


@pytest.mark.parametrize(
    "steps",
    [
        Preprocessing((24, 24)),
        Preprocessing((16, 32), 0.95, "bicubic"),
        Preprocessing((20, 41), 1, stretch=True),
        Preprocessing((31, 24), 1, "bicubic", pad=True, background=(10, 200, 30)),
    ],
    ids=Preprocessing.summary,
)
def test_the_module_prepares_images_as_eval_does(steps, browser, visit):
    shutil.copytree(ROOT / "imgclsmob_tp/models/exports/web/static", "static")
    files = photos() + turned_files()
    visit("")
    found = in_browser(browser, PREPARE, files, steps.to_json())
    assert isinstance(found, list), found
    expected = [steps.resized(EncodedImage(Path(file).read_bytes(), steps.to_rgb).decode()) for file in files]
    levels = dict(zip(files, np.abs(np.reshape(found, np.shape(expected)) - expected).max((1, 2, 3)), strict=True))
    # Pillow may stretch the rows before the columns, which rounds otherwise.
    assert {file: level for file, level in levels.items() if level > steps.stretch} == {}


@pytest.mark.parametrize(("srgb", "background"), [(False, None), (True, None), (True, (10, 200, 30))])
def test_the_module_applies_a_profile_if_the_model_does(srgb, background, browser, visit):
    shutil.copytree(ROOT / "imgclsmob_tp/models/exports/web/static", "static")
    pixels, steps = blotches((24, 24), 1), Preprocessing((24, 24), 1, background=background, srgb=srgb)
    files = [
        save_in_space(pixels, space, f"{space.split()[0]}.{suffix}", quality=100, subsampling="4:4:4")
        for space in ("ProPhoto", "Adobe RGB", "Display P3", "sRGB")
        for suffix in ("jpg", "png", "webp", "avif")
    ]
    clear = np.dstack([in_space(pixels, "ProPhoto"), blotches((24, 24), 2)[..., 0] // 64 * 85])
    clear[clear[..., 3] == 0, :3] = 255  # a browser cannot convert a colour that is wholly hidden
    Image.fromarray(clear).save("clear.png", icc_profile=profile("ProPhoto"))
    for name in ("grey.png", "grey.jpg"):
        Image.fromarray(pixels[..., 0]).save(name, icc_profile=profile("grey", 1.8))
    files += ["clear.png", "grey.png", "grey.jpg"]
    visit("")
    found = in_browser(browser, PREPARE, files, steps.to_json())
    expected = [steps.resized(EncodedImage(Path(file).read_bytes(), steps.to_rgb).decode()) for file in files]
    gaps = np.abs(np.reshape(found, np.shape(expected)) - expected)
    assert {file: gap.mean() for file, gap in zip(files, gaps, strict=True) if gap.mean() > srgb} == {}


def test_the_module_refuses_bits_that_a_browser_would_drop(browser, visit):
    shutil.copytree(ROOT / "imgclsmob_tp/models/exports/web/static", "static")
    Image.fromarray(np.full((8, 8), 1000, np.uint16)).save("deep.png")
    visit("")
    steps = Preprocessing((8, 8), pixel_range=(0, 4095)).to_json()
    assert "16-bit PNG" in in_browser(browser, PREPARE, ["deep.png"], steps)


@needs_npm
def test_the_page_classifies_a_photo_and_loads_nothing_from_elsewhere(tiny, browser, visit, cli):
    data = write_classes(Path("data"), {"red": 16, HOSTILE: 16})
    cli("train", tiny(data_dir=data, val_fraction=0.4, save_dir="run"))
    calibrate(Config(resume="run", data_dir=data, num_data_workers=0), "model.safetensors")
    cli("export", {"resume": "model.safetensors", "format": "web", "output": "web"})

    def status():
        return browser.find_element("id", "status").text

    visit("web/")
    wait_until(lambda: status() == "The model is ready.")
    drop(browser, "data/red/000.jpg", "web/model.json", "data/red", "data/red/001.jpg")
    wait_until(lambda: len(browser.find_elements("css selector", ".card img")) == 2)
    first, text, folder, last = (card.text for card in browser.find_elements("css selector", ".card"))
    answers = predict(Config(resume="model.safetensors"), ["data/red/000.jpg", "data/red/001.jpg"])
    for card, expected in zip((first, last), answers, strict=True):
        shown = [text for each in expected["top"] for text in (each["name"], f"{each['probability']:.1%}")]
        assert card.splitlines()[-4:] == shown
    assert "cannot read the image" in text and "folder" in folder
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert all("//127.0.0.1:" in name for name in loaded)
    assert browser.get_log("browser") == []

    files = [f"data/red/{index:03}.jpg" for index in range(16)] + photos()
    assert_answers_as_predict(browser, "web", files)


@needs_npm
def test_a_returning_visitor_gets_the_names_that_belong_to_the_weights(browser, visit):
    def publish(*names, mixing=None):
        exported(write_reader("m.safetensors", classes(*names), mixing), "web", "web")
        for path in Path("web").glob("model.*"):
            os.utime(path, (1e9, 1e9))  # a browser keeps an old file for long without asking
        visit("web/")

    fetch_runtime()
    write_table("red.csv", np.array([[8, -8, -8]]))
    publish("red", "green", "blue")
    assert_answers_as_predict(browser, "m.safetensors", ["red0.png"])
    first_weights = Path("web/model.onnx").read_bytes()
    publish("blue", "red", mixing=[[0, 1], [0, 0], [1, 0]])
    assert_answers_as_predict(browser, "m.safetensors", ["red0.png"])

    publish("green", "blue", "red", mixing=np.eye(3)[:, [1, 2, 0]])
    last_weights = Path("web/model.onnx").read_bytes()
    Path("web/model.onnx").write_bytes(first_weights)  # as while an upload is half done
    browser.execute_cdp_cmd("Network.clearBrowserCache", {})
    assert "model.onnx" in in_browser(browser, CLASSIFY, ["red0.png"])
    Path("web/model.onnx").write_bytes(last_weights)
    assert_answers_as_predict(browser, "m.safetensors", ["red0.png"])


@needs_npm
@pytest.mark.slow
@pytest.mark.parametrize("labels", ["targets", "multi-label"])
def test_the_module_answers_as_predict_does(labels, request, reference, browser, visit):
    data = request.getfixturevalue("dots" if labels == "targets" else "lights")
    run = request.getfixturevalue("three") if labels == "targets" else reference(data_dir=data, multi_label=True)
    calibrate(Config(resume=run, data_dir=data, num_data_workers=0), "model.safetensors")
    files = [str(file) for file in sorted(shutil.copytree(data / "images", Path("images")).glob("val*"))]
    for model in ("model.safetensors", *[run] * (labels != "targets")):
        export(Config(resume=model), "web", "web")
        visit("")
        assert_answers_as_predict(browser, model, files)


def test_without_npm_the_page_says_what_it_needs_and_an_edited_page_is_kept(trained, browser, visit, cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", "cache")
    flags = {"resume": trained, "format": "web", "output": "web"}
    exported(trained / "best.safetensors", "web", "web")
    assert mentions(cli("export", flags), "npm")
    visit("web/")
    wait_until(lambda: "needs the folder onnxruntime-web" in browser.find_element("id", "status").text)
    browser.get(Path("web/index.html").absolute().as_uri())
    assert "python3 -m http.server" in browser.find_element("id", "status").text
    Path("web/index.html").write_text("mine")
    assert mentions(cli("export", flags, status=2), "--output")


@needs_npm
@needs_shared_data
@pytest.mark.slow
def test_chromium_agrees_with_predict_on_real_photos(browser, visit):
    config = Config(model="resnet18", use_pretrained=True, num_data_workers=0)
    export(config, "web", "web")
    Path("photos").symlink_to(SHARED / "imagenet200" / "val")
    files = sorted(map(str, Path("photos").glob("*/*")))
    visit("")
    found, expected = (
        [each["top"][0] for each in answers]
        for answers in (in_browser(browser, CLASSIFY, files), predict(config, files))
    )
    agreeing = sum(ours["label"] == theirs["label"] for ours, theirs in zip(found, expected, strict=True))
    gap = max(abs(ours["probability"] - theirs["probability"]) for ours, theirs in zip(found, expected, strict=True))
    print(f"{agreeing} of {len(files)} answers agree. Their probabilities are at most {gap:.2g} apart.")
    assert agreeing >= 0.99 * len(files) == 198
