"""Wherever a model answers, it gives every key of `predict --json`."""

# ruff: noqa: F401, F811 (it imports fixtures)
import csv
import json
from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config, calibrate, export, predict
from imgclsmob_tp.models.exports.web.runtime_files import fetch_runtime
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.evaluation.test_report import browser, pytestmark
from tests.export.support import exported
from tests.export.test_web import CLASSIFY, alike, facts, in_browser, needs_npm, visit
from tests.support import wait_until
from tests.web.serving import in_thread

KINDS = {
    "class": (classes("a", "b", "c"), {}, {"top"}),
    "labels": (classes("a", "b", "c", multi_label=True), {"label_column": "tags"}, {"top", "labels"}),
    "targets": (
        Targets((GradeTarget(("0", "1", "2"), "stage"), NumberTarget((), "size"))),
        {},
        {"top", "targets", "value", "interval", "coverage"},
    ),
}


def write_model(targets, flags):
    """With a gate, and a bound on the error of the answers that it accepts."""
    for seed, (name, count) in enumerate({"train.csv": 40, "val.csv": 300}.items()):
        random, names = np.random.default_rng(seed), np.array(list("abc"))
        noisy = (logits := random.uniform(-8, 8, (count, 3))) + random.normal(0, 1.5, (count, 3))
        columns = {"label": names[noisy.argmax(axis=1)], "tags": [" ".join(names[own > 0]) for own in noisy]}
        write_table(name, logits, **columns, size=noisy[:, 2].round(2), stage=(noisy[:, :2] > 0).sum(axis=1))
    data = {"train_data": "train.csv", "val_data": "val.csv", "num_data_workers": 0}
    config = Config(resume=write_reader("plain.safetensors", targets), max_error=0.12, keep_known=0.8, **data | flags)
    return calibrate(config, "m.safetensors")["output"]


def warnings_on_page(browser, field, files, selector):
    """For each file, the start of the warning on its card."""
    browser.find_element("id", field).send_keys("\n".join(str(Path(file).absolute()) for file in files))
    wait_until(lambda: len(browser.find_elements("css selector", "#answers .card:has(progress)")) == len(files))
    cards = browser.find_elements("css selector", "#answers .card")
    return ["".join(each.text.split(":")[0] for each in card.find_elements("css selector", selector)) for card in cards]


@needs_npm
@pytest.mark.parametrize("kind", KINDS)
def test_every_surface_gives_every_key_of_predict(kind, browser, visit, cli):
    targets, flags, own_keys = KINDS[kind]
    model, files = write_model(targets, flags), [f"val{index}.png" for index in range(30)]
    cli("predict", ["--resume", model, "-j", 0, "--json", "p.json", "--csv", "p.csv", *files])
    written = json.loads(Path("p.json").read_text())
    keys = {key for each in written for path in facts(each) for key in path}
    assert keys >= own_keys | {"file", "accepted", "unknown", "unknown_score"}
    warnings = ["Unknown" if each["unknown"] else "" if each["accepted"] else "Not accepted" for each in written]
    assert len(set(warnings)) == 3

    assert predict(Config(resume=model, num_data_workers=0), files) == written
    header = " ".join(next(csv.reader(Path("p.csv").read_text().splitlines())))
    flat_keys = (own_keys | written[0].keys()) - {"top", "targets", "interval"}  # those three are spread over columns
    assert [key for key in flat_keys if key not in header] == []
    fetch_runtime()
    for format in ("tflite", "web"):
        export(Config(resume=model), format, format)
        found = predict(Config(resume=format, num_data_workers=0), files)
        assert facts(found) == alike(written)

    visit("web/")
    assert facts(in_browser(browser, CLASSIFY, files)) == alike(written)
    wait_until(browser.find_element("id", "file").is_enabled)
    assert warnings_on_page(browser, "file", files, ".warning") == warnings

    with in_thread({"resume": model}) as (_, client):
        reply = client.post("/predict", files=[("file", (file, Path(file).read_bytes())) for file in files])
        assert facts(reply.json()) == alike(written)
        schemas = client.get("/openapi.json").json()["components"]["schemas"]
        assert written[0].keys() <= schemas["Prediction"]["properties"].keys()
        for answer in written[0].get("targets", {}).values():
            assert answer.keys() <= schemas["TargetAnswer"]["properties"].keys()
        browser.get(str(client.base_url))
        assert warnings_on_page(browser, "files", files, ".alert") == warnings
