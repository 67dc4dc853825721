"""`check`, `audit` and `predict --embeddings` on data that lacks labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config, predict
from imgclsmob_tp.models.names import DEFAULT_BACKBONE
from model_zoo.weights.source import WeightSource
from tests.data.writers import put
from tests.workflows.labelling.support import colour, labels


@pytest.fixture(params=["none", "folders", "empty cells", "missing rows"])
def partly(request, unsorted):
    """The data's flags, and how many of its 62 files have a label. 000-blue is labelled red, and has a copy."""
    paths = sorted(unsorted.iterdir())
    for path in paths[60:]:
        path.unlink()
    shutil.copy(paths[0], "photos/copy.png")
    put("photos/broken.png", "no image")
    given = {path: colour(path) for path in paths[:45]} | {paths[0]: "red"}
    if request.param == "folders":
        for path, name in given.items():
            put(Path("photos", name, path.name), path.read_bytes())
            path.unlink()
    elif request.param != "none":
        listed = given if request.param == "missing rows" else sorted(unsorted.iterdir())
        put("photos/labels.csv", "file,label\n" + "".join(f"{path.name},{given.get(path, '')}\n" for path in listed))
    return {"data_dir": "photos", "num_data_workers": 0}, 0 if request.param == "none" else 45


def test_check_counts_and_reads_the_images_without_a_label(partly, cli, request):
    flags, labelled = partly
    printed, report = cli("check", flags | {"json": "r.json", "sheet": "s.png"}), json.loads(Path("r.json").read_text())
    assert sum(part["samples"] for part in report["parts"].values()) == labelled
    assert (report["unlabelled"]["samples"], report["unlabelled"]["unreadable"]) == (62 - labelled, 1)
    assert [len(group) for group in report["unlabelled_copies"]] == [2] and not report["under_two_labels"]
    assert f"Images without a label: {62 - labelled}." in printed
    assert ("Training refuses" in printed) == ("empty cells" in request.node.name)


def test_audit_compares_all_images_and_doubts_only_labels(partly, command):
    flags, labelled = partly
    found = command("audit", **flags, csv="audit.csv", report="audit.html")
    assert (found["images"], found["unlabelled"], found["duplicates_across_parts"]) == (62, 62 - labelled, 0)
    assert {"000-blue.png", "copy.png"} in [{Path(file).name for file in pair} for pair in found["duplicates"]]
    assert [Path(each["file"]).name for each in found["suspects"]][:1] == (["000-blue.png"] if labelled else [])
    listed = labels("audit.csv")
    assert (len(listed), sum(map(bool, listed.values()))) == ((45, 45) if labelled else (61, 0))


def test_other_faults_of_a_table_are_still_refused(unsorted, cli):
    put("photos/labels.csv", "file,label\n000-blue.png,blue\n001-green.png,green,more\n")
    assert "row 3" in cli("check", {"data_dir": "photos"}, status=2)


def test_check_refuses_labels_that_seem_lost(unsorted, cli):
    put("lookup.csv", "file,label\nphotos/000-blue.png,blue\nphotos/001-green.png,green\nphotos/002-red.png,#N/A\n")
    assert "#N/A" in cli("check", {"train_data": "lookup.csv"}, status=2)
    shutil.copytree(unsorted, "set/train")
    assert "no labels" in cli("check", {"data_dir": "set"}, status=2)


def test_embeddings_need_no_model_to_be_named(unsorted, backbone, cli, monkeypatch):
    published = {DEFAULT_BACKBONE: backbone}  # a tiny network stands in for the download
    monkeypatch.setattr(WeightSource, "pretrained", lambda name: WeightSource.file(Path(published[name])))
    cli("predict", [unsorted, "--embeddings", "default.npy", "-j", 0])
    np.testing.assert_allclose(
        np.load("default.npy")[0],
        predict(Config(resume=backbone), unsorted / "000-blue.png", embeddings=True)[0]["embedding"],
        atol=1e-5,
    )
    assert "no weights" in cli("predict", [unsorted, "--embeddings", "default.npy", "--csv", "answers.csv"], status=2)
