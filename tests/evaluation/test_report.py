"""The report, in a real browser."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver

import model_zoo
from imgclsmob_tp import Config, evaluate, train
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.runs.test_table import copy_with
from tests.support import write_classes, write_image

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
HOSTILE = "<img src=x onerror=document.title=1> & \"é'"

pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on the PATH")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    quiet = ["disable-background-networking", "disable-component-update", "disable-sync", "no-first-run"]
    for name in ["headless", "disable-gpu", "disable-quic", *quiet, *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{name}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def set_width(browser, width):
    """A window cannot be as narrow as a phone, so the screen is emulated."""
    metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def opened(browser, path):
    """Open a page, and check what every report must keep to. Gives a way to the visible texts of elements."""
    browser.get(Path(path).absolute().as_uri())
    for width in (390, 1280):
        set_width(browser, width)
        assert browser.execute_script(
            "const page = document.documentElement; return page.scrollWidth <= page.clientWidth"
        )
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert (
        browser.execute_script("return performance.getEntriesByType('resource').length + document.scripts.length") == 0
    )
    assert browser.get_log("browser") == []
    return lambda selector: [
        each.text for each in browser.find_elements("css selector", selector) if each.is_displayed()
    ]


def test_a_runs_report_with_hostile_names(browser, tiny, tmp_path, cli):
    data = write_classes(tmp_path / "data", dict.fromkeys(("red", "green", "blue", "grey", HOSTILE), 12))
    folder = train(Config(**tiny(data_dir=data, val_fraction=0.2, num_epochs=6, color_jitter=0, val_interval=2))).folder
    wrong = write_image(data / HOSTILE / "<b>red.jpg", (220, 40, 40), seed=77)
    other = folder / "checkpoints" / "epoch-0004.safetensors"
    cli("eval", {"resume": folder, "val_data": data, "report": "report.html", "compare": other, "num_data_workers": 0})
    texts = opened(browser, "report.html")
    assert browser.title.startswith("tiny on")
    assert [text.splitlines()[0] for text in texts("#figures .card")][:2] == ["top-1 error", "loss"]
    assert texts("#plots figcaption") == [
        "Training loss",
        "Validation loss",
        "Validation top-1 error",
        "Learning rate",
        "Share that is right",
    ]
    assert len(browser.find_elements("css selector", "#plots circle")) == 6 + 3 + 3 + 6
    assert sorted(texts("#classes td:first-child")) == sorted(path.name for path in data.iterdir())
    assert HOSTILE in texts("#pairs td")
    assert str(wrong.relative_to(tmp_path)) in texts("#mistakes small")
    assert len(browser.find_elements("css selector", "#mistakes .heatmap")) == len(texts("#mistakes figure"))
    assert "McNemar" in texts("#comparison")[0]
    assert sum(int(text or 0) for text in texts("#matrix td")) == 11  # a comparison leaves out the 50 trained on
    assert len(texts("#matrix td")) == 25
    assert HOSTILE in texts("#class-curves td")
    assert len(browser.find_elements("css selector", "#class-curves polyline")) == 2 * 5


def paths_behind(browser, link):
    """The images that a link leads to, and the sentence above them."""
    link.click()
    shown = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
    (sentence,) = browser.execute_script(shown, ".gallery > p:not(.soft)")
    return {text.split()[0] for text in browser.execute_script(shown, "#mistakes small")}, sentence


def report_on(cli, targets, logits, labels):
    """Gives the rows of --predictions."""
    write_table("v.csv", logits, label=labels)
    flags = {"resume": write_reader("m.safetensors", targets), "val_data": "v.csv", "num_data_workers": 0}
    cli("eval", flags | {"report": "report.html", "predictions": "rows.csv"})
    return list(csv.DictReader(Path("rows.csv").read_text().splitlines()))


def test_each_class_and_cell_leads_to_its_images(browser, cli):
    names, random = ["Chrysanthemum", "Leucanthemopsis", "Taraxacum"], np.random.default_rng(0)
    rows = report_on(cli, classes(*names), random.uniform(-8, 8, (60, 3)), random.choice(names, 60))
    wrong, texts = [row for row in rows if row["correct"] == "0"], opened(browser, "report.html")
    assert len(texts("#mistakes figure")) == 24
    assert f"24 of {len(wrong)} " in texts(".gallery p")[0]
    assert paths_behind(browser, browser.find_element("css selector", "p.first a"))[0] == {row["file"] for row in wrong}
    for link in browser.find_elements("css selector", "#classes a"):
        expected = {row["file"] for row in wrong if link.text in (row["label"], row["predicted"])}
        assert paths_behind(browser, link)[0] == expected
    cells = browser.find_elements("css selector", "#matrix td a")
    for link, cell in zip(cells, [(label, answer) for label in names for answer in names], strict=True):
        own = sorted(
            (float(row["probability"]), row["file"]) for row in rows if (row["label"], row["predicted"]) == cell
        )
        expected = {file for _, file in own[: 6 if cell[0] == cell[1] else None]}
        paths, sentence = paths_behind(browser, link)
        assert paths == expected and f"{len(expected)} of {len(own)} " in sentence
    set_width(browser, 390)
    lines = "return [...document.querySelectorAll('td a')].map(name => name.getClientRects().length)"
    assert set(browser.execute_script(lines)) == {1}


def test_a_rare_cell_keeps_its_images_among_too_many_mistakes(browser, cli):
    logits = np.array([[-8, 8, 0]] * 300 + [[0, -8, 1]] * 3)
    report_on(cli, classes("a", "b", "c"), logits, ["a"] * 303)
    opened(browser, "report.html")
    common, rare = (paths_behind(browser, link) for link in browser.find_elements("css selector", "#pairs a"))
    assert len(common[0]) == 237 and "237 of 300 " in common[1]
    assert rare[0] == {"v300.png", "v301.png", "v302.png"}


def test_a_label_leads_to_every_image_that_is_wrong_about_it(browser, cli):
    logits = np.array([[-8, 2, -8], [8, 3, -8], [8, -8, 8]])
    report_on(cli, classes("a", "b", "c", multi_label=True), logits, ["a", "a b", "a b c"])
    opened(browser, "report.html")
    links = browser.find_elements("css selector", "#classes a")
    assert {link.text: paths_behind(browser, link)[0] for link in links} == {"a": {"v0.png"}, "b": {"v0.png", "v2.png"}}


def test_long_settings_leave_the_figures_of_runs_on_the_screen(browser, reference, cli):
    for number in range(3):
        long = {
            name: f"/data/{name}/{'a_long_folder_name_' * 4}{number}" for name in ("data_dir", "val_data", "resume")
        }
        copy_with(reference(), f"experiments/of_the_second_week/with_the_cleaned_labels/{'run_' * 9}{number}", **long)
    cli("runs", ["experiments", "--report", "runs.html"])
    opened(browser, "runs.html")
    edges = (
        "return [...document.querySelectorAll('#runs th')].map(th => [th.innerText, th.getBoundingClientRect().right])"
    )
    for width, title in ((1280, "best epoch"), (390, "top-1 error")):
        set_width(browser, width)
        assert dict(browser.execute_script(edges))[title] < width


def test_a_report_on_several_labels(browser, reference, lights, cli):
    folder = reference(data_dir=lights, multi_label=True, num_epochs=2, lr=0.001)
    cli("eval", {"resume": folder, "data_dir": lights, "report": "report.html", "num_data_workers": 0})
    texts = opened(browser, "report.html")
    assert texts("#figures .card")[0].startswith("mean average precision")
    assert "Validation mean average precision" in texts("#plots figcaption")
    assert sorted(texts("#class-curves td:first-child")) == ["blue", "green", "red"]
    assert any("but not found to be" in text for text in texts("#mistakes figcaption"))
    assert not texts("#matrix, #pairs")


def test_a_thousand_classes_stay_readable(browser, tmp_path):
    model_zoo.get_model("tiny", num_classes=1000, seed=0).save("net.safetensors")
    image = write_image(tmp_path / "a.jpg")
    Path("list.csv").write_text("file,label\n" + "".join(f"{image},{number}\n" for number in range(1000)))
    evaluate(Config(resume="net.safetensors", val_data="list.csv", num_data_workers=0), report="report.html")
    texts = opened(browser, "report.html")
    assert browser.execute_script("return document.body.scrollHeight") < 2900
    assert len(texts("#classes .card > table td:first-child")) == len(texts("#pairs td:first-child")) == 12
    assert texts("#plots figcaption") == ["Share that is right"]
    assert not texts("#matrix")
    browser.find_element("css selector", "summary").click()
    assert browser.execute_script("return document.querySelector('details').innerText.split('%\\n').length") >= 988
