"""The report, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver

import model_zoo
from imgclsmob_tp import Config, evaluate, train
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


def opened(browser, path):
    """Open a page, and check what every report must keep to. Gives a way to the visible texts of elements."""
    browser.get(Path(path).absolute().as_uri())
    for width in (500, 1280):
        browser.set_window_size(width, 900)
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


def test_a_report_on_several_labels(browser, reference, lights, cli):
    folder = reference(data_dir=lights, multi_label=True, num_epochs=1, lr=0.001)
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
