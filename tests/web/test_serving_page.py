"""The pages of `serve`, in Chromium."""

import shutil

import pytest
from selenium.webdriver.common.keys import Keys

from imgclsmob_tp import Config, predict
from tests.data.writers import put
from tests.evaluation.test_report import HOSTILE, browser, pytestmark, set_width  # noqa: F401
from tests.export.test_web import drop
from tests.support import wait_until
from tests.web.serving import in_thread

DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true}));
"""


@pytest.fixture
def texts(browser):  # noqa: F811
    return lambda selector: [each.text for each in browser.find_elements("css selector", selector)]


def test_a_dropped_or_chosen_photo_gets_its_answer(browser, texts, trained, colours, tmp_path):  # noqa: F811
    photo = shutil.copy(colours / "val/red/000.jpg", tmp_path)
    (answer,) = predict(Config(resume=trained), photo)
    with in_thread({"resume": trained}, token="sesame") as (_, client):
        browser.get_log("browser")
        browser.get(str(client.base_url))
        browser.find_element("id", "token").send_keys("sesame", Keys.TAB)
        wait_until(lambda: "tiny: 3 classes" in texts("#about")[0])
        browser.execute_script(DROP, list((tmp_path / "000.jpg").read_bytes()), HOSTILE)
        wait_until(lambda: texts(".chosen"))
        assert texts(".chosen span") == ["red", f"{answer['top'][0]['probability']:.1%}"] and texts("h2") == [HOSTILE]
        assert [each for each in browser.get_log("browser") if each["level"] != "DEBUG"] == []
        browser.find_element("id", "files").send_keys(str(put("notes.txt", "text").absolute()))
        wait_until(lambda: texts(".alert"))
        assert "not a JPEG" in texts(".alert")[0]
        browser.find_element("link text", "API").click()
        assert {"POST /predict", "GET /model", "GET /health", "GET /metrics"} == set(texts("h2 code"))
        assert "503" in texts("th")
        set_width(browser, 390)
        assert min(cell.size["width"] for cell in browser.find_elements("css selector", "td:last-child")) > 200
        set_width(browser, 1280)


def test_the_page_names_the_cause_of_a_failure(browser, texts, trained, colours):  # noqa: F811
    def message_for(path):
        count = len(texts("#answers .card"))
        drop(browser, path)
        wait_until(lambda: len(texts("#answers .card:has(.alert)")) > count)
        return texts("#answers .alert")[0]

    photo = colours / "val/red/000.jpg"
    with in_thread({"resume": trained}, token="sesame") as (_, client):
        for token in ("sesam", "s\u0119same\u2019"):
            browser.get(str(client.base_url))
            browser.find_element("id", "token").send_keys(token, Keys.ENTER)
            wait_until(lambda: texts("#about.alert"))
            assert "token is wrong" in texts("#about")[0] and "token is wrong" in message_for(photo)
        browser.find_element("id", "token").send_keys(Keys.CONTROL, "a", Keys.NULL, "sesame", Keys.ENTER)
        assert "folder" in message_for(photo.parent)
    assert "does not answer" in message_for(photo)


def test_photos_that_are_chosen_together_are_one_case(browser, texts, trained, colours):  # noqa: F811
    photos = sorted(colours.glob("val/red/*"))[:3]
    (answer,) = predict(Config(resume=trained, pool_groups=True), photos)
    with in_thread({"resume": trained, "pool_groups": True}) as (_, client):
        browser.get(str(client.base_url))
        browser.find_element("id", "files").send_keys("\n".join(map(str, photos)))
        wait_until(lambda: texts(".chosen"))
        assert texts(".chosen span") == ["red", f"{answer['top'][0]['probability']:.1%}"]
        assert len(texts("#answers .card img")) == len(photos)
