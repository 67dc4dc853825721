"""A model of good parts alone, through every command that meets it."""
# ruff: noqa: F401, F811 (it imports fixtures)

import base64
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image
from sklearn.metrics import roc_auc_score

import imgclsmob_tp
import model_zoo
from imgclsmob_tp import Config
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import read_info
from tests.evaluation import test_report
from tests.evaluation.test_report import browser
from tests.export.test_web import CLASSIFY, drop, in_browser, needs_npm, visit
from tests.support import ROOT, wait_until, write_classes
from tests.web.serving import in_thread

SIDE, SPOT = 64, 6
PLACES = [(4, 4), (10, 44), (30, 28), (50, 12), (57, 57), (40, 50)]  # of the spots' corners


def write_part(path, seed, place=None):
    """A grey sheet under uneven light, which changes the whole image far more than a spot does."""
    random = np.random.default_rng(seed)
    light = Image.fromarray(random.integers(90, 200, (4, 4), np.uint8)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    pixels = np.array(light)[..., None] + random.normal(0, 3, (SIDE, SIDE, 3))
    if place:
        pixels[place[0] : place[0] + SPOT, place[1] : place[1] + SPOT] = (150, 90, 50)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    """Laid out as MVTec's sets are."""
    root = tmp_path_factory.mktemp("factory")
    for seed in range(100):
        write_part(root / f"train/good/{seed}.png", seed)
    for number in range(20):
        write_part(root / f"test/good/{number}.png", 200 + number)
    for number, place in enumerate(PLACES):
        write_part(root / f"test/rust/{number}.png", 300 + number, place)
    return root


@pytest.fixture(scope="module")
def probed(factory, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed") / "run"
    settings = {"resume": backbone, "data_dir": factory, "input_size": SIDE, "num_data_workers": 0}
    return imgclsmob_tp.probe(Config(save_dir=folder, **settings))


@pytest.fixture(scope="module")
def run(probed):
    return Path(probed["folder"])


def answers_of(model, images):
    return imgclsmob_tp.predict(Config(resume=model, num_data_workers=0), images)


def reddest(picture):
    pixels = np.asarray(picture.convert("RGB"), int)
    return np.unravel_index((pixels[..., 0] - pixels[..., 1]).argmax(), pixels.shape[:2])


def is_on_spot(point, place):
    return all(corner - 2 <= at < corner + SPOT + 2 for at, corner in zip(point, place, strict=True))


def test_probe_keeps_a_bounded_bank_and_scores_the_faults_of_the_test_part(probed, run):
    assert (probed["samples"], probed["unknown_share"]) == (20, 0.05) and "top1_error" not in probed
    info, test = read_info(run / "best.safetensors"), json.loads((run / "test.json").read_text())
    assert info.options["patch_bank"][1] == 4096 and info.preprocessing.crop_ratio == 1
    assert (test["unknown_auc"], test["caught_share"], test["unknown_classes"]["samples"]) == pytest.approx((1, 1, 6))


def test_runs_lists_the_share_of_false_alarms(probed, run):
    (listed,) = imgclsmob_tp.list_runs(run)
    assert listed["best"][listed["best_metric"]] == probed["unknown_share"]


def test_predict_says_good_or_unknown_and_shows_the_spot(cli, run, factory):
    flags = ["--json", "a.json", "--csv", "a.csv", "--heatmaps", "maps", "--sort-into", "sorted"]
    printed = cli("predict", [factory / "test/rust", factory / "test/good/0.png", "--resume", run, *flags])
    *faulty, good = json.loads(Path("a.json").read_text())
    assert [each["label"] for each in faulty] == ["unknown"] * len(PLACES) and good["label"] == "good"
    assert "top" not in good and "100.0%" not in printed
    for answer, place in zip(faulty, PLACES, strict=True):
        assert answer["unknown"] and is_on_spot(reddest(Image.open(answer["heatmap"])), place)
    assert Path("a.csv").read_text().splitlines()[0] == "file,label,unknown,unknown_score,heatmap"
    assert [len(list(Path("sorted", name).iterdir())) for name in ("good", "_unknown")] == [1, len(PLACES)]
    loaded = imgclsmob_tp.load(run)
    assert loaded.predict([faulty[0]["file"], good["file"]]).tolist() == ["unknown", "good"]
    with pytest.raises(UserError, match="one class"):
        loaded.predict_proba(good["file"])


def test_eval_gives_the_auc_and_the_rates_and_compares_with_whole_images(command, run, factory):
    command("probe", data_dir=factory, input_size=SIDE, head_stages=0, save_dir="whole")
    files = sorted(factory.glob("test/*/*.png"))
    rows = [f"{path},{path.parent.name},{'ab'[number % 2]}" for number, path in enumerate(files)]
    Path("test.csv").write_text("\n".join(["file,label,line", *rows]))
    outputs = {"predictions": "scores.csv", "report": "report.html", "by": "line"}
    result = command("eval", resume="whole", val_data="test.csv", compare=run, **outputs)
    with Path("scores.csv").open() as file:
        scores = list(csv.DictReader(file))
    is_faulty, is_unknown = np.array([(row["label"] == "rust", row["unknown"] == "1") for row in scores]).T
    assert result["unknown_auc"] == pytest.approx(
        roc_auc_score(is_faulty, [float(row["unknown_score"]) for row in scores])
    )
    assert (result["unknown_share"], result["caught_share"]) == (
        is_unknown[~is_faulty].mean(),
        is_unknown[is_faulty].mean(),
    )
    assert result.keys().isdisjoint(("top1_error", "loss", "auc", "per_class"))
    assert [(part["samples"], part["unknown_classes"]["samples"]) for part in result["by"].values()] == [(10, 3)] * 2
    assert result["compare"]["unknown_auc"] == pytest.approx(1) and result["unknown_auc"] < 0.95
    assert command("eval", resume=run, val_data="test.csv", compare="whole", margin="unknown_auc=0.3")["compare"][
        "no_worse"
    ]


def test_the_report_has_a_heat_map_for_each_fault(command, run, factory):
    result = command("eval", resume=run, data_dir=factory, split="test", report="report.html")
    assert Path("report.html").read_text().count('<img class="heatmap"') == len(PLACES) + 20 * result["unknown_share"]


def test_a_table_may_have_faulty_rows_outside_its_training_part(command, factory):
    parts = {"train": "train", "test": "val"}
    rows = [f"{path},{path.parent.name},{parts[path.parts[-3]]}" for path in factory.glob("*/*/1*.png")]
    Path("all.csv").write_text("\n".join(["file,label,split", *rows]))
    result = command("probe", train_data="all.csv", split_column="split", input_size=SIDE)
    assert (result["samples"], result["unknown_share"], result["caught_share"]) == (11, 0, 1)


def test_calibrate_moves_only_the_threshold(command, run, factory):
    result = command("calibrate", resume=run, val_data=factory / "test", keep_known=0.5, output="half.safetensors")
    before, after = (answers_of(model, factory / "test/good") for model in (run, "half.safetensors"))
    assert [each["unknown_score"] for each in before] == [each["unknown_score"] for each in after]
    assert sum(each["unknown"] for each in after) == 10 and result["after"]["unknown_share"] == 0.5


def test_an_onnx_export_answers_as_the_model_and_has_its_maps(cli, run, factory):
    cli("export", {"resume": run, "format": "onnx", "output": "parts.onnx", "data_dir": factory, "card": "card.md"})
    ours, theirs = (answers_of(model, factory / "test") for model in (run, "parts.onnx"))
    assert theirs == [each | {"unknown_score": pytest.approx(each["unknown_score"], abs=1e-3)} for each in ours]
    outputs = {each.name for each in onnxruntime.InferenceSession("parts.onnx").get_outputs()}
    assert (
        outputs == {"logits", "unknown", "unknown_score", "patch_distances"}
        and "top-1" not in Path("card.md").read_text()
    )
    cli("predict", [factory / "test/rust/1.png", "--resume", "parts.onnx", "--heatmaps", "maps"])
    assert is_on_spot(reddest(Image.open("maps/1.heatmap.png")), PLACES[1])


@pytest.mark.slow
@pytest.mark.parametrize("format", ["savedmodel", "tflite"])
def test_the_other_exports_answer_as_the_model(cli, run, factory, format):
    cli("export", {"resume": run, "format": format, "output": f"parts.{format}"})
    ours, theirs = (answers_of(model, factory / "test") for model in (run, f"parts.{format}"))
    assert theirs == [each | {"unknown_score": pytest.approx(each["unknown_score"], abs=1e-3)} for each in ours]


def test_serve_adds_the_heat_map_on_request(run, factory):
    photo = factory / "test/rust/3.png"
    with in_thread({"resume": run}) as (_, client):
        (plain,), (drawn,) = (
            client.post(url, content=photo.read_bytes()).json() for url in ("/predict", "/predict?heatmap")
        )
    picture = Image.open(io.BytesIO(base64.b64decode(drawn.pop("heatmap").partition(",")[2])))
    assert drawn == plain and plain["label"] == "unknown" and is_on_spot(reddest(picture), PLACES[3])


@test_report.pytestmark
def test_the_serving_page_shows_the_verdict_and_the_heat_map(browser, run, factory):
    with in_thread({"resume": run}) as (_, client):
        browser.get(str(client.base_url))
        drop(browser, factory / "test/rust/3.png", factory / "test/good/0.png")
        wait_until(lambda: len(browser.find_elements("css selector", ".chosen")) == 2)
        assert [each.text for each in browser.find_elements("css selector", ".chosen")] == ["unknown", "good"]
        shown = browser.find_element("css selector", "img.heatmap")
        wait_until(lambda: shown.get_property("naturalWidth") == SIDE)


@pytest.mark.slow
@needs_npm
@test_report.pytestmark
def test_the_web_export_answers_as_the_model(cli, browser, visit, run, factory):
    cli("export", {"resume": run, "format": "web", "output": "web"})
    files = [shutil.copy(factory / f"test/{name}/0.png", f"{name}.png") for name in ("rust", "good")]
    visit("web/")
    for ours, theirs in zip(answers_of(run, files), in_browser(browser, CLASSIFY, files), strict=True):
        worst = np.sort(np.ravel(theirs.pop("patch_distances")))[-3:]
        assert theirs == ours | {"unknown_score": pytest.approx(worst.mean(), rel=1e-4)}
        assert theirs["unknown_score"] == pytest.approx(ours["unknown_score"], abs=1e-3)
    drop(browser, files[0])
    wait_until(lambda: [each.text for each in browser.find_elements("css selector", ".value")] == ["unknown"])


def test_tiles_give_one_map_of_the_whole_image(command, cli, factory):
    model_zoo.get_model("staged", num_classes=0, seed=0).save("staged.safetensors")
    shutil.copytree(factory / "train", "few", ignore=shutil.ignore_patterns("??.png"))
    command("probe", resume="staged.safetensors", data_dir="few", tiles="2x2", input_size=32, save_dir="run")
    cli("predict", [factory / "test/rust/3.png", "--resume", "run", "--heatmaps", "maps"])
    assert is_on_spot(reddest(Image.open("maps/3.heatmap.png")), PLACES[3])


def test_a_model_of_many_bands_has_a_report(command):
    random = np.random.default_rng(0)
    for name in [*(f"train/good/{number}" for number in range(10)), "test/good/0", "test/stained/0"]:
        Path("bands", name).parent.mkdir(parents=True, exist_ok=True)
        pixels = random.normal(np.linspace(1000, 4000, 16)[:, None], 20, (16, 16, 5)).astype(np.uint16)
        pixels[4:8, 11:15, 4] //= 4 if "stained" in name else 1
        tifffile.imwrite(f"bands/{name}.tif", pixels, photometric="minisblack", planarconfig="contig")
    model_zoo.get_model("staged", num_classes=0, seed=0).save("staged.safetensors")
    command("probe", resume="staged.safetensors", data_dir="bands", bands="all", pixel_range="0,5000", save_dir="run")
    assert command("eval", resume="run", data_dir="bands", split="test", report="report.html")["caught_share"] == 1
    assert '<img class="heatmap"' in Path("report.html").read_text()


def test_a_classifier_with_a_gate_has_the_auc_too(command):
    write_classes(Path("two"), {"blue": 20, "green": 20})
    command("probe", data_dir="two", save_dir="run")
    command("calibrate", resume="run", data_dir="two", output="gated.safetensors")
    later = write_classes(Path("later"), {"blue": 5, "green": 5, "red": 5}, seed=9)
    result, answers = (
        command("eval", resume="gated.safetensors", val_data=later),
        answers_of("gated.safetensors", later),
    )
    expected = roc_auc_score(
        ["red" in Path(each["file"]).parts for each in answers], [each["unknown_score"] for each in answers]
    )
    assert result["unknown_auc"] == pytest.approx(expected) and result["top1_error"] == 0


def test_a_further_probe_drops_the_bank(command, run, photos):
    result = command("probe", resume=run, data_dir=photos, input_size=16, save_dir="colours")
    assert result["top1_error"] == 0 and "patch_bank" not in read_info(Path("colours/best.safetensors")).options


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("export", {"format": "timm", "output": "out"}),
        ("export", {"format": "onnx", "output": "out", "quantize": "int8", "data_dir": "."}),
        ("export", {"format": "onnx", "output": "out", "quantize": "dynamic"}),
        ("calibrate", {"output": "out.safetensors", "max_error": 0.01}),
        ("eval", {"pool_groups": True}),
    ],
)
def test_what_has_no_meaning_is_refused(cli, run, name, settings):
    cli(name, {"resume": run} | settings, status=2)
    assert not list(Path().glob("out*"))


def test_a_released_one_class_model_answers_as_it_did():
    folder = ROOT / "tests/released/3/one-class"
    recorded = json.loads((folder / "answers.json").read_text())
    found = answers_of(folder / "model.safetensors", [folder / each["file"] for each in recorded])
    for ours, theirs in zip(found, recorded, strict=True):
        assert ours == theirs | {
            "file": ours["file"],
            "unknown_score": pytest.approx(theirs["unknown_score"], abs=1e-5),
        }
