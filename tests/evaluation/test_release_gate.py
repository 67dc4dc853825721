"""`eval --compare --margin` fails for whatever a new model has lost."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.multi_label_target import MultiLabelTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Acceptance, Calibration, Gate
from tests.evaluation.stand_ins import classes, write_reader, write_table

NAMES = ("red", "green", "blue")
GATE = Gate.of(np.eye(8)[:2], 1)  # it knows red and green


def named(*names):
    return Targets((ClassTarget(names, "label"),))


def gated(path, threshold, targets=None):
    calibration = Calibration(gate=replace(GATE, threshold=threshold))
    return write_reader(path, targets or classes("red", "green"), calibration=calibration)


@pytest.fixture
def gate(result_of):
    """Gives the comparison, and the figures that fail."""

    def call(new, old, *margins, status, flags=()):
        margins = [word for each in margins for word in ("--margin", each)]
        result, _ = result_of(
            "eval", "--resume", new, "--compare", old, "--val-data", "all.csv", *margins, *flags, status=status
        )
        return result["compare"], [row["figure"] for row in result["compare"]["margins"] if not row["no_worse"]]

    return call


@pytest.mark.parametrize("has_gate", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["plain", "gate"])
@pytest.mark.parametrize(
    "kind", [classes, lambda *names: classes(*names, multi_label=True), named], ids=["class", "several labels", "named"]
)
def test_a_lost_class_is_an_error_on_its_images(kind, has_gate, gate):
    write_table("all.csv", np.tile(16 * np.eye(3) - 8, (20, 1)), label=NAMES * 20, visit=np.arange(60) % 30)
    old = write_reader("old.safetensors", kind(*NAMES))
    targets = kind("red", "green")
    new = gated("new.safetensors", 0.5, targets) if has_gate else write_reader("new.safetensors", targets)
    for flags, samples in (((), 60), (("--group-column", "visit", "--pool-groups"), 30)):
        found, failed = gate(new, old, 0.2, status=1, flags=flags)
        found = found["targets"]["label"] if kind is named else found
        assert (found["samples"], found["lost_classes"], len(failed)) == (samples, ["blue"], 1)
        assert found["difference"] == pytest.approx(-1 / 3)
        assert [(row["first_recall"], row["other_recall"]) for row in found["changed_classes"]] == [(0, 1)]
    gate(old, write_reader("fewer.safetensors", targets), 0.2, status=0)


def test_a_model_that_never_answers_nothing_keeps_its_own_decisions(gate):
    """No logit is above 0, so each model gives its likeliest label."""
    write_table("all.csv", np.tile(6 * np.eye(3) - 8, (5, 1)), label=NAMES * 5)
    new, old = (
        write_reader(f"{count}.safetensors", Targets((MultiLabelTarget(NAMES[:count], needs_label=True),)))
        for count in (2, 3)
    )
    found = gate(new, old, 0.2, status=1)[0]
    assert (found["first"]["exact_match"], found["exact_match"]) == (pytest.approx(2 / 3), 1)


def test_a_lost_target_fails_unless_the_margins_name_the_others(gate):
    write_table("all.csv", np.tile([[8, -8], [-8, 8]], (20, 1)), label=["red", "green"] * 20)
    both = Targets((*named("red", "green"), ClassTarget(("no", "yes"), "spots")))
    old, new = (
        write_reader("old.safetensors", both, np.eye(3, 4)),
        write_reader("new.safetensors", named("red", "green")),
    )
    assert gate(new, old, 0.2, status=1)[0]["lost"] == ["target spots"]
    gate(new, old, "label/top1_error=0.2", status=0)


def test_the_gates_are_compared_on_known_images_and_on_others(gate):
    """Pure red has a score of 0, orange one of 0.1, and blue one of 1."""
    write_table("all.csv", np.repeat([[8, -8, -8], [8, 0, -8], [-8, -8, 8]], 30, 0), label=["red"] * 60 + ["blue"] * 30)
    usual, strict, lax = (gated(f"{name}.safetensors", cut) for name, cut in (("a", 0.5), ("b", 0.05), ("c", 1.5)))
    found, failed = gate(strict, usual, 0.2, status=1, flags=("--report", "report.html"))
    assert (found["first"]["unknown_share"], found["unknown_share"], failed) == (0.5, 0, ["unknown_share"])
    assert "-50.00%" in Path("report.html").read_text()
    found, failed = gate(lax, usual, 0.2, status=1)
    assert (found["first"]["caught_share"], found["caught_share"], failed) == (0, 1, ["caught_share"])
    assert gate(strict, usual, "top1_error=0.2", status=1)[1] == ["unknown_share"]
    gate(strict, usual, "unknown_share=0.7", 0.2, status=0)
    gate(usual, strict, 0.2, status=0)
    write_table("all.csv", np.tile([8, -8, -8], (30, 1)), label=["red"] * 30)
    assert gate(write_reader("open.safetensors", classes("red", "green")), usual, 0.2, status=1)[0]["lost"]


def test_a_threshold_that_misses_the_rare_class_fails_though_the_error_hardly_moves(gate):
    logits = np.repeat([[4, -4], [0, 1], [-4, 4]], [150, 10, 10], 0)
    write_table("all.csv", logits, label=["well"] * 150 + ["ill"] * 20)
    old, new = (
        write_reader(f"{cut}.safetensors", classes("well", "ill"), calibration=Calibration(thresholds=(cut,)))
        for cut in (0.5, 0.9)
    )
    found, failed = gate(new, old, 0.2, status=1)
    assert (found["differences"]["sensitivity"], failed) == (-0.5, ["sensitivity"])
    gate(old, new, 0.2, status=0)


def test_acceptance_is_compared_in_its_share_and_its_error(gate):
    """The sure answers are right, and half of the middling ones."""
    logits = np.repeat([[6, -6], [1, -1], [1, -1]], [40, 20, 20], 0)
    write_table("all.csv", logits, label=["red"] * 60 + ["green"] * 20)
    careful, rash = (
        write_reader(
            f"{cut}.safetensors", classes("red", "green"), calibration=Calibration(acceptance=Acceptance(cut, 0.1, 1))
        )
        for cut in (0.99, 0.6)
    )
    found, failed = gate(careful, rash, 0.1, status=1)
    assert (found["first"]["accepted_share"], found["accepted_share"], failed) == (0.5, 1, ["accepted_share"])
    found, failed = gate(rash, careful, 0.1, status=1)
    assert (found["first"]["accepted_error"], found["accepted_error"], failed) == (0.25, 0, ["accepted_error"])
    gate(careful, careful, 0.1, status=0)
