"""The real command, with its page in Chromium."""

import json
import resource
import shutil
from pathlib import Path

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys

from tests.evaluation.test_report import CHROMIUM, DRIVER, browser  # noqa: F401
from tests.support import finish, wait_until
from tests.workflows.labelling.support import Page, colour, labels, rows

HOSTILE = "<img src=x onerror=document.title=1>"
needs_chromium = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on the PATH")


class Tab:
    def __init__(self, driver, url):
        self.driver = driver
        self.resize(1280, 720)
        driver.get_log("browser")
        driver.get(url)
        self.wait("document.querySelector('.card') || sheet.innerText.includes('Nothing is left')")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def wait(self, expression="true"):
        """Until that holds, and nothing is being loaded or saved."""
        is_idle = "!document.querySelector('.loading, .saving') && saved.textContent !== 'Saving…'"
        wait_until(
            lambda: self.value(
                f"Boolean({expression}) && {is_idle} && [...grid.querySelectorAll('img')].every(i => i.complete)"
            )
        )

    def shows(self, text):
        self.wait(f"document.body.innerText.includes({json.dumps(text)})")

    def press(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()
        self.wait()

    def click(self, text):
        found = self.driver.find_elements("xpath", f"//button[starts-with(normalize-space(.), '{text}')]")
        next(each for each in found if each.is_displayed()).click()
        self.wait()

    def files(self):
        return self.value("[...grid.querySelectorAll('img')].map(image => image.alt)")

    def add_classes(self, *names):
        self.click("Add classes")
        self.press("\n".join(names))
        self.driver.find_element("id", "ask-ok").click()
        self.shows(names[-1])
        self.press(Keys.ESCAPE)


@pytest.fixture
def tab(browser, server):  # noqa: F811
    def opened(**settings):
        process, url = server(**settings)
        page = page_at(url)
        wait_until(lambda: page("status")["canReview"])
        return Tab(browser, url), process

    yield opened
    browser.get("about:blank")


def page_at(url):
    address, _, token = url.partition("?token=")
    return Page(httpx.Client(base_url=address, trust_env=False, timeout=100), token)


@needs_chromium
def test_labelling_from_the_keyboard_to_the_next_command(tab):
    tab, process = tab(json="out.json")
    tab.add_classes("blue", "green", "red")
    first, keys = tab.files(), {"blue": "1", "green": "2", "red": "3"}
    tab.press(*(keys[colour(file)] for file in first))
    assert labels() == {file: colour(file) for file in first}

    tab.press(Keys.ENTER)
    tab.shows("Confirm 20 suggestions")
    second = tab.files()
    tab.press("s", "d", "/", HOSTILE, Keys.ENTER)
    assert labels()[second[2]] == HOSTILE and len(labels()) == 25
    tab.shows(HOSTILE)
    tab.press("u")
    tab.shows("Undid the label")
    tab.press(Keys.ENTER)
    tab.shows("42 labels saved")
    tab.press(*(keys[colour(file)] for file in second[20:]))
    assert labels() == {file: colour(file) for file in first + second[2:]}
    assert [row["file"] for row in rows() if row["split"] == "val"] == second[20:]

    tab.press(Keys.ENTER)
    tab.shows("Confirm 20 suggestions")
    third = tab.files()
    ActionChains(tab.driver).key_down(Keys.SHIFT).send_keys(Keys.RIGHT, Keys.RIGHT).key_up(Keys.SHIFT).perform()
    tab.press("/", "gr", Keys.ENTER)
    assert third[0] not in labels(), "it may be a new class, or the start of green"
    tab.press(Keys.DOWN, Keys.ENTER)
    assert [labels().get(file) for file in third[:4]] == ["green"] * 3 + [None]
    tab.press("u")
    tab.shows("46 labels saved")
    tab.press(" ")
    tab.wait("zoom.querySelector('img')?.naturalWidth")
    tab.press(Keys.ESCAPE, "m")
    tab.shows("More like this image")
    assert {colour(file) for file in tab.files()[:5]} == {colour(third[0])}
    assert tab.value("example.querySelector('img').alt") == third[0]

    tab.click("Classes")
    tab.click("Rename")
    tab.press("azure", Keys.ENTER)
    tab.shows("azure")
    tab.click("View")
    assert {labels()[file] for file in tab.files()} == {"azure"}
    tab.click("Progress")
    tab.shows("Not known yet")
    tab.click("Finish")
    tab.shows("imgclsmob-tp probe --train-data labels.csv --split-column split")
    assert tab.driver.title == "Label photos" and tab.driver.get_log("browser") == []
    assert tab.value("performance.getEntriesByType('resource').every(each => each.name.startsWith(location.origin))")
    tab.click("Stop the server")
    assert "imgclsmob-tp probe --train-data labels.csv" in finish(process).stdout
    assert json.loads(Path("out.json").read_text()).items() >= {"labelled": 46, "skipped": 1, "discarded": 1}.items()


@needs_chromium
@pytest.mark.slow
def test_a_full_disk_and_a_stopped_server_show_on_the_page(tab):
    tab, process = tab()
    tab.press("blue", Keys.ENTER)
    limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10, limits[1]))
    tab.press("1")
    tab.shows("The disk is full")
    assert len(labels()) == tab.value("grid.querySelectorAll('.given').length") == 1
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
    tab.press("1")
    tab.shows("2 labels saved")
    process.kill()
    tab.shows("The server has stopped")
    tab.press("1")
    assert len(labels()) == tab.value("grid.querySelectorAll('.given').length") == 2


@needs_chromium
@pytest.mark.slow
def test_the_review_from_the_keyboard(tab):
    shutil.copy("photos/001-green.png", "photos/copy-green.png")
    given = {str(path): colour(path) for path in Path("photos").iterdir()}
    given |= dict.fromkeys(("photos/000-blue.png", "photos/003-blue.png"), "red")
    Path("labels.csv").write_text("file,label\n" + "".join(f"{file},{name}\n" for file, name in given.items()))
    tab, _ = tab()
    tab.click("Review")
    tab.shows("Wrong labels (2)")
    changed, kept = tab.files()
    tab.press("y", "n")
    assert (labels()[changed], labels()[kept]) == ("blue", "red")
    tab.press(Keys.ENTER)
    tab.shows("Nothing to review here")
    tab.click("Duplicates")
    tab.click("Swap")
    left, right, *_ = tab.files()
    tab.press("y")
    assert left in labels() and right not in labels()
    tab.press("u")
    tab.shows("Undid the decision")
    assert right in labels()


@needs_chromium
@pytest.mark.slow
def test_every_kind_of_target_is_entered(tab):
    first, _ = tab(target="size:number;level:grade=low,high")
    files = first.files()
    first.press("-12.5", Keys.ENTER, "t", Keys.LEFT, "2")
    assert rows() == [{"file": files[0], "size": "-12.5", "level": "high"}]
    second, _ = tab(multi_label=True, labels="tags.csv")
    second.add_classes("warm", "dark")
    files = second.files()
    second.press("1", "2", Keys.RIGHT, "1", "2", "1", Keys.RIGHT, "x")
    assert labels("tags.csv") == dict(zip(files, ("dark|warm", "dark", ""), strict=False))


@needs_chromium
def test_only_what_the_person_meant_is_saved(tab):
    tab, _ = tab(target="label;size:number")
    files = tab.files()
    tab.press("unripe", Keys.ENTER, "ripe", Keys.ENTER, "daisies and sundews", Keys.ENTER)
    tab.press("1", Keys.ESCAPE)  # a class has its key only once the server has answered
    assert labels() == dict(zip(files, ("unripe", "ripe", "daisies and sundews", "unripe"), strict=False))

    tab.press("t", *[Keys.LEFT] * 4, "1", Keys.ENTER, "2", Keys.ENTER, "3 cm", Keys.ENTER)
    tab.wait("search.value === '3 cm' && grid.children[2].ariaSelected === 'true'")
    tab.press(Keys.ESCAPE, Keys.RIGHT, "4", Keys.ENTER)
    assert [row["size"] for row in rows()] == ["1", "2", "", "4"] and "3 cm" in tab.value("notices.innerText")

    tab.press("t", Keys.PAGE_DOWN)
    tab.resize(390, 700)
    tab.wait("grid.querySelector('.suggested')")
    assert tab.value("[...grid.querySelectorAll('.name')].every(name => name.scrollWidth <= name.clientWidth)")
    tab.press(Keys.PAGE_DOWN)
    in_view = (
        "[...grid.children].filter(card => card.getBoundingClientRect().bottom <= grid.getBoundingClientRect().bottom)"
    )
    seen = tab.value(f"{in_view}.map(card => card.querySelector('img').alt)")
    tab.press(Keys.ENTER)
    assert 0 < len(seen) < 20 and [(row["file"], row["size"]) for row in rows()[4:]] == [(file, "") for file in seen]

    for view in ("Review", "Classes", "Progress", "History", "Finish", "Label"):
        tab.driver.find_element("css selector", f"[data-view={view.lower()}]").send_keys(Keys.ENTER)
        tab.wait(f"document.querySelector('[aria-current]').textContent === '{view}'")
        assert tab.value("document.documentElement.scrollWidth") == 390
    tab.wait("grid.querySelector('img')")
    tab.press(" ")
    assert not tab.value("zoom.hidden")
    assert [each["message"] for each in tab.driver.get_log("browser") if "409" not in each["message"]] == []


@needs_chromium
def test_a_tab_acts_only_on_what_it_shows(tab):
    shutil.copy("photos/001-green.png", "photos/copy-green.png")
    given = {str(path): colour(path) for path in sorted(Path("photos").iterdir())[:90]}
    given |= dict.fromkeys(("photos/000-blue.png", "photos/003-blue.png", "photos/copy-green.png"), "red")
    Path("labels.csv").write_text("file,label\n" + "".join(f"{file},{name}\n" for file, name in given.items()))
    tab, _ = tab()
    other = page_at(tab.driver.current_url)
    other("rename-class", column="label", name="blue", to="azure")
    tab.shows("azure?")
    tab.press(Keys.ENTER)
    assert set(labels().values()) == {"azure", "green", "red"} and len(labels()) == 111

    tab.click("Review")
    tab.shows("Wrong labels (")
    first, *others = other("review", refit=False)["cards"]["labels"]
    other.give([first], "corrected")
    tab.wait("grid.children[0].innerText.includes('corrected')")
    tab.press("y")
    assert labels()[first["file"]] == "corrected"
    ActionChains(tab.driver).double_click(tab.driver.find_element("css selector", ".finding button")).perform()
    wait_until(lambda: labels()[others[0]["file"]] != others[0]["answers"]["label"][0])
    tab.press("u")
    tab.shows("Undid")
    assert [labels()[others[0]["file"]]] == others[0]["answers"]["label"]

    pair = ["photos/001-green.png", "photos/copy-green.png"]
    for card, name in zip(other("status", images=[1, 180])["cards"], ("green", "red"), strict=True):
        other.edit([card], answers={"label": [name]}, alone=True)
    tab.click("Duplicates")
    tab.wait("grid.children[0].querySelector('p.conflict')")
    assert sorted(tab.files()[:2]) == pair
    tab.press("d")
    assert len(labels().keys() & pair) == 1
    tab.press("u")
    tab.shows("Undid")
    other.edit([other("review", refit=False)["cards"]["duplicates"][0]["twin"]], aside="discarded", alone=True)
    tab.wait("!grid.children[0].querySelector('button')")
    tab.press("y")
    assert len(labels().keys() & pair) == 1

    tab.click("History")
    tab.click("Put back")
    assert len(labels().keys() & pair) == 2
    Path("labels.csv").write_text("file,label\n")
    tab.shows("111 labels")
    tab.wait("notices.querySelector('.warning')")
    tab.click("Put them back")
    assert len(labels()) == 111


def test_labels_survive_a_kill_and_a_second_server_is_refused(server, cli, backbone):
    process, url = server()
    assert url.startswith("http://127.0.0.1:")
    flags = {"data_dir": "photos", "labels": "labels.csv", "resume": backbone}
    assert "Another `label` is working on labels.csv" in cli("label", flags, status=2)
    page = page_at(url)
    cards = page("round")["cards"]
    page.edit(cards[:1], aside="discarded")
    page.give(cards[1:])
    process.kill()
    process.wait()
    assert labels() == {card["file"]: colour(card["file"]) for card in cards[1:]}
    process, url = server()
    assert page_at(url)("status").items() >= {"labelled": 23, "discarded": 1}.items()
    process.terminate()
    assert "23 labels are in labels.csv" in finish(process).stdout
