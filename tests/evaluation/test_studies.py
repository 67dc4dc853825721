"""`eval` as a study uses it: groups, parts, the positive class, comparisons, and classes that the model lacks."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Calibration, Gate
from model_zoo.weights.model_file import read_info
from tests.evaluation.conftest import rows_of
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.evaluation.test_report import CHROMIUM, DRIVER, HOSTILE, browser, opened  # noqa: F401
from tests.support import write_classes

GRADE, SIZE = GradeTarget(("0", "1", "2"), "stage"), NumberTarget((), "size", mean=10, deviation=2)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """20 patients with 4 images each, of whom 5 have cancer. The new model reads red, and the old one green too."""
    root, random = tmp_path_factory.mktemp("study"), np.random.default_rng(3)
    patient = np.repeat(np.arange(20), 4)
    is_ill, site = patient % 4 == 0, np.array(["north", "south"])[patient // 10]
    noise = (random.normal(size=(20, 3))[patient] + random.normal(size=(80, 3))) * np.where(site == "south", 2, 0.7)[
        :, None
    ]
    stage, size = patient % 3, np.round(10 + 2 * random.normal(size=80), 2)
    columns = {"label": np.where(is_ill, "cancer", "normal"), "patient": patient, "site": site, "stage": stage}
    columns |= {"size": size, "tags": np.where(is_ill, "a b", np.where(stage == 0, "c", "b"))}
    logits = write_table(root / "scans.csv", noise + np.outer(3 * is_ill - 2, [1, 0, 0]), **columns)
    two, named = classes("cancer", "normal"), Targets((GRADE, SIZE))
    return SimpleNamespace(
        **columns,
        logits=logits,
        is_ill=is_ill,
        data=("--val-data", root / "scans.csv"),
        singly=("--val-data", root / "scans.csv", "--group-column", "none"),
        grouped=("--val-data", root / "scans.csv", "--group-column", "patient"),
        new=write_reader(root / "new.safetensors", two, [[1, 0], [0, 0], [0, 0]]),
        old=write_reader(root / "old.safetensors", classes("normal", "cancer"), [[0, 0.2], [0, 1], [0, 0]]),
        named=write_reader(root / "named.safetensors", named),
        size_only=write_reader(root / "size.safetensors", Targets((SIZE,)), [[0], [0], [0.1]]),
        tagger=write_reader(root / "tags.safetensors", classes("a", "b", "c", multi_label=True)),
    )


def test_the_positive_class_is_named_chosen_and_recorded(study, result_of):
    usual, printed = result_of("eval", "--resume", study.new, *study.data)
    assert usual["positive_class"] == "normal"
    assert "commoner" in printed
    assert "--positive-class cancer" in printed
    chosen, printed = result_of("eval", "--resume", study.new, *study.data, "--positive-class", "cancer")
    assert chosen["sensitivity"] == usual["specificity"] == np.mean(study.logits[study.is_ill, 0] > 0)
    assert chosen["average_precision"] == pytest.approx(
        metrics.average_precision_score(study.is_ill, study.logits[:, 0]), abs=0.01
    )
    assert "sensitivity for cancer" in printed
    assert "commoner" not in printed
    flags = ("--positive-class", "cancer", "--sensitivity", 0.9, "--no-unknown", "--output", "set.safetensors")
    printed = result_of("calibrate", "--resume", study.new, *study.data, *flags)[1]
    assert "cancer is chosen above" in printed
    assert "sensitivity for cancer" in printed
    after = result_of("eval", "--resume", "set.safetensors", *study.data)[0]
    assert (after["positive_class"], after["sensitivity"], after["per_class"][0]["recall"]) == ("cancer", 0.9, 0.9)
    assert "Did you mean cancer" in result_of("eval", "--resume", study.new, "--positive-class", "cancr", status=2)[1]
    assert "just two" in result_of("eval", "--resume", study.tagger, "--positive-class", "a", status=2)[1]
    Path("classes.txt").write_text("cancer\nnormal")
    assert "--classes does not" in result_of("eval", "--resume", study.old, *study.data, "--classes", "classes.txt")[1]


def test_training_records_the_positive_class_and_tests_by_the_best_metric(tiny, cli):
    for part, seed in (("train", 0), ("val", 1), ("test", 2)):
        write_classes(Path("data", part), {"blue": 3, "red": 6}, seed)
    settings = tiny(data_dir="data", best_metric="sensitivity", positive_class="blue", num_epochs=1)
    printed = cli("train", settings)
    assert "Best sensitivity for blue" in printed
    tested = json.loads((settings["save_dir"] / "test.json").read_text())
    assert f"Test sensitivity for blue {tested['sensitivity']:.2%} (95%" in printed
    assert read_info(settings["save_dir"] / "best.safetensors").positive_class == "blue"
    assert "sensitivity for blue" in cli("runs", [settings["save_dir"]])


def test_groups_widen_every_interval_and_are_pooled(study, result_of):
    singly = result_of("eval", "--resume", study.new, *study.singly)[0]
    grouped = result_of("eval", "--resume", study.new, *study.grouped)[0]
    assert result_of("eval", "--resume", study.new, *study.data)[0] == grouped
    assert grouped["groups"] == 20
    for name in ("top1", "auc", "sensitivity", "balanced_accuracy", "loss"):
        assert np.ptp(grouped[f"{name}_interval"]) > np.ptp(singly[f"{name}_interval"]), name
    pooled = result_of("eval", "--resume", study.new, *study.grouped, "--pool-groups", "--predictions", "rows.csv")[0]
    means = expit(study.logits[:, 0]).reshape(20, 4).mean(axis=1)
    assert (pooled["samples"], pooled["top1_error"]) == (20, np.mean((means > 0.5) != study.is_ill[::4]))
    assert pooled["auc"] == pytest.approx(metrics.roc_auc_score(study.is_ill[::4], means))
    found = {int(row["group"]): float(row["probability_cancer"]) for row in rows_of("rows.csv")}
    assert found == pytest.approx(dict(enumerate(means)), abs=1e-4)
    assert "--group-column" in result_of("eval", "--resume", study.new, *study.singly, "--pool-groups", status=2)[1]
    mixed = result_of("eval", "--resume", study.new, *study.data, "--group-column", "site", "--pool-groups", status=2)
    assert "both 'cancer' and 'normal'" in mixed[1]


def test_grades_numbers_and_several_labels_are_pooled_too(study, result_of):
    named = result_of("eval", "--resume", study.named, *study.grouped, "--pool-groups")[0]["targets"]
    errors = (10 + 2 * study.logits[:, 2] - study.size).reshape(20, 4).mean(axis=1)
    assert named["size"]["mae"] == pytest.approx(np.abs(errors).mean(), abs=1e-4)
    above = expit(-np.sort(-study.logits[:, :2])).reshape(20, 4, 2).mean(axis=1)
    grades = -np.diff(above, prepend=1, append=0)
    assert named["stage"]["mae"] == pytest.approx(np.abs(grades.argmax(axis=1) - study.stage[::4]).mean())
    flags = ("--label-column", "tags", "--pool-groups")
    tagged = result_of("eval", "--resume", study.tagger, *study.grouped, *flags)[0]
    truth = [[name in tags for name in "abc"] for tags in study.tags[::4]]
    assert tagged["micro_f1"] == pytest.approx(
        metrics.f1_score(truth, expit(study.logits).reshape(20, 4, 3).mean(axis=1) > 0.5, average="micro")
    )


def test_by_gives_each_part_the_worst_first_and_the_table_has_its_column(study, result_of):
    result, printed = result_of("eval", "--resume", study.new, *study.grouped, "--by", "site", "--predictions", "p.csv")
    is_wrong = (study.logits[:, 0] > 0) != study.is_ill
    assert [(site, part["top1_error"], part["groups"]) for site, part in result["by"].items()] == [
        (site, is_wrong[study.site == site].mean(), 10) for site in ("south", "north")
    ]
    assert printed.index("\nsouth") < printed.index("\nnorth")
    rows = rows_of("p.csv")
    assert [row["site"] for row in rows] == study.site.tolist()
    assert [float(row["probability_normal"]) for row in rows] == pytest.approx(expit(-study.logits[:, 0]), abs=1e-4)
    both = result_of("eval", "--resume", study.named, *study.data, "--by", "site", "--by", "label")[0]["by"]
    rows = (study.site == "north") & study.is_ill
    expected = np.abs(10 + 2 * study.logits[rows, 2] - study.size[rows]).mean()
    assert both["north, cancer"]["targets"]["size"]["mae"] == pytest.approx(expected, abs=1e-4)
    assert "Did you mean site" in result_of("eval", "--resume", study.new, *study.data, "--by", "sit", status=2)[1]


def test_a_comparison_gives_both_models_and_a_margin_decides_the_exit_status(study, result_of):
    flags = ("--resume", study.new, *study.data, "--positive-class", "cancer", "--compare", study.old)
    result, printed = result_of("eval", *flags, "--margin", 0.01, "--group-column", "none")
    found, old_says = result["compare"], study.logits @ [0.2, 1, 0] > 0
    assert (found["first"]["top1_error"], found["top1_error"]) == (
        result["top1_error"],
        np.mean(old_says != study.is_ill),
    )
    assert found["sensitivity"] == old_says[study.is_ill].mean()
    assert 0 < found["difference_interval"][0] < found["difference"] < found["difference_interval"][1]
    assert found["no_worse"]
    assert "most changed" in printed
    changes = [abs(row["first_recall"] - row["other_recall"]) for row in found["changed_classes"]]
    assert changes == sorted(changes, reverse=True)
    grouped = result_of("eval", *flags, "--group-column", "patient")[0]["compare"]
    assert grouped["p_value"] > found["p_value"]
    assert np.ptp(grouped["difference_interval"]) > np.ptp(found["difference_interval"])
    worse, printed = result_of(
        "eval", "--resume", study.old, *study.data, "--compare", study.new, "--margin", "auc=0.05", status=1
    )
    assert worse["compare"]["margins"][0]["worse_by"] > 0.05
    assert "ROC AUC may be" in printed
    # 80 images cannot show that even the same answers are within one point.
    same = ("--resume", study.new, *study.data, "--compare", study.new)
    assert "right on the same images" in result_of("eval", *same, "--margin", 0.01, status=1)[1]
    assert "one point" in result_of("eval", *same, "--margin", 2, status=2)[1]
    assert "--compare" in result_of("eval", "--resume", study.new, "--margin", 0.1, status=2)[1]


def test_named_targets_are_compared_where_both_models_have_them(study, result_of):
    flags = ("--resume", study.named, *study.grouped, "--compare")
    found = result_of("eval", *flags, study.size_only, "--margin", 0.1, status=1)[0]["compare"]["targets"]
    ours, theirs = (np.abs(10 + 2 * share * study.logits[:, 2] - study.size).mean() for share in (1, 0.1))
    assert list(found) == ["size"]
    assert found["size"]["difference"] == pytest.approx(theirs - ours, abs=1e-4)
    assert (
        "--margin stage/kappa=X --margin size/mae=X"
        in result_of("eval", *flags, study.named, "--margin", 0.1, status=2)[1]
    )
    same = result_of("eval", *flags, study.named, "--pool-groups", "--margin", "stage/kappa=0.5")[0]["compare"]
    assert [(each["difference"], each["samples"]) for each in same["targets"].values()] == [(0, 20)] * 2
    assert "same task" in result_of("eval", *flags, study.new, status=2)[1]


@pytest.mark.parametrize(
    "targets",
    [
        classes("red", "green"),
        classes("red", "green", multi_label=True),
        Targets((ClassTarget(("red", "green"), "label"),)),
    ],
    ids=["class", "several labels", "named"],
)
def test_a_gate_is_scored_on_the_classes_that_the_model_lacks(targets, result_of):
    names = ["red", "green", "blue", "blue", "blue", "pink"]
    write_table(
        "all.csv", np.array([[8, -8, -8], [-8, 8, -8], [-8, -8, 8], [-8, -8, 7], [8, -8, -7], [8, -8, 8]]), label=names
    )
    gate = replace(Gate.of(np.eye(8)[:2], 1), threshold=0.1)
    model = write_reader("gated.safetensors", targets, calibration=Calibration(gate=gate))
    result, printed = result_of("eval", "--resume", model, "--val-data", "all.csv", "--predictions", "rows.csv")
    strangers = result["unknown_classes"]
    assert (result["samples"], result["unknown_share"], strangers["samples"], strangers["caught"]) == (2, 0, 4, 3)
    assert [(row["samples"], row["caught"]) for row in strangers["per_class"]] == [(3, 2), (1, 1)]
    assert "catches 3 of the 4" in printed
    assert [(row["label"], row["unknown"]) for row in rows_of("rows.csv")] == list(zip(names, "001101", strict=True))
    write_table("only.csv", np.array([[-8, -8, 8]]), label=["blue"])
    assert result_of("eval", "--resume", model, "--val-data", "only.csv")[0]["unknown_classes"]["caught"] == 1
    assert (
        "'blue'"
        in result_of("eval", "--resume", write_reader("open.safetensors", targets), "--val-data", "all.csv", status=2)[
            1
        ]
    )


@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on the PATH")
def test_the_report_has_the_parts_and_the_comparison(study, result_of, browser):  # noqa: F811
    write_table(
        "t.csv",
        study.logits[:8],
        label=study.label[:8],
        site=["north"] * 4 + [f'"{HOSTILE.replace(chr(34), chr(34) * 2)}"'] * 4,
    )
    flags = ("--by", "site", "--compare", study.old, "--margin", 0.9, "--report", "report.html")
    result = result_of("eval", "--resume", study.new, "--val-data", "t.csv", *flags)[0]
    texts = opened(browser, "report.html")
    assert texts("#by td:first-child") == list(result["by"])
    assert HOSTILE in result["by"]
    assert f"{result['compare']['top1_error']:.2%}" in texts("#comparison td")
    assert texts(".verdict")[0].startswith("No worse")
