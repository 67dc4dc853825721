"""`predict --submission`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax

from imgclsmob_tp import Config, predict
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from tests.evaluation.conftest import rows_of
from tests.evaluation.stand_ins import classes, write_reader, write_table

LOGITS = np.array([[3, -1, 1], [-2, 2, -4], [-3, -2, -1], [1, 0.5, 0]])


@pytest.fixture
def logits():
    """Of the images test/-0.png to test/-3.png."""
    Path("test").mkdir()
    found = write_table("test/-.csv", LOGITS)
    Path("test/-.csv").unlink()
    return found


@pytest.fixture
def submit(cli, logits):
    def call(targets, sample, *flags, status=0):
        Path("sample.csv").write_bytes(sample if isinstance(sample, bytes) else sample.encode())
        model = write_reader("model.safetensors", targets)
        printed = cli("predict", ["--resume", model, "test", "--submission", "sample.csv", "-j", 0, *flags], status)
        return Path("submission.csv").read_text() if Path("submission.csv").exists() else None, printed

    return call


def test_a_sweep_over_folds_gives_a_valid_submission(folds, competition, cli, tiny):
    sample = competition / "sample_submission.csv"
    cli("predict", ["--resume", folds, competition / "test_images", "--submission", sample, "--csv", "mine.csv"])
    answers = predict(Config(resume=folds), competition / "test_images")
    labels = {Path(each["file"]).stem: each["top"][0]["label"] for each in answers}
    assert rows_of("mine.csv") == [row | {"label": labels[row["image_id"]]} for row in rows_of(sample)]
    printed = cli("check", {"data_dir": competition, "val_fraction": 0.2, "num_data_workers": 0})
    printed += cli("eval", {"resume": folds, "data_dir": competition, "split": "test"}, 2)
    assert "devkit" not in printed
    assert "sample_submission.csv. predict --submission takes" in printed and "To use a table" not in printed


@pytest.mark.parametrize(
    ("targets", "sample", "expected"),
    [
        (classes("a", "b", "c"), "id,y\n-2,a\n-0,a\n-1,a", "id,y\n-2,c\n-0,a\n-1,b\n"),
        (
            classes("0", "1"),
            "y;file\r\n0;test/-1.png\r\n\r\n0;-0.png\r\n".encode("utf-16"),
            "y;file\n1;test/-1.png\n0;-0.png\n",
        ),
        (classes("a", "b", "c", multi_label=True), "id,tags\n-0,a b\n-2,a b", "id,tags\n-0,a c\n-2,\n"),
        (classes("a", "b", "c"), "id,y,Usage\n-2,a,Public", "id,y,Usage\n-2,c,Public\n"),
        (classes("a", "b", "c", multi_label=True), "id,tags\n-0,a|b", "id,tags\n-0,a|c\n"),
        (Targets((GradeTarget(("0", "1", "2"), "level"),)), "id,y\n-0,0\n-2,0", "id,y\n-0,1\n-2,0\n"),
    ],
)
def test_labels_keep_the_samples_ids_order_and_columns(targets, sample, expected, submit):
    assert submit(targets, sample)[0] == expected


def test_probabilities_and_numbers(submit, logits):
    def numbers(*arguments):
        text = submit(*arguments)[0]
        return np.array([line.split(",")[1:] for line in text.splitlines()[1:]], float)

    def close(expected):
        return pytest.approx(np.atleast_2d(expected), abs=1e-4)

    assert numbers(classes("a", "b", "c"), "id,c,a,b\n-3,0,0,0") == close(softmax(logits[3])[[2, 0, 1]])
    assert numbers(classes("a", "b", "c", multi_label=True), "id,c,a\n-0,0,0") == close(expit(logits[0, [2, 0]]))
    assert numbers(classes("0", "1"), "id,y\n-0,0.5") == close(softmax(logits[0, :2])[1])
    assert numbers(classes("0", "1"), "id,y\n-0,0", "--positive-class", "0") == close(softmax(logits[0, :2])[0])
    named = Targets((GradeTarget(("0", "1", "2"), "level"), NumberTarget((), "size", mean=10, deviation=2)))
    assert numbers(named, "id,size,level\n-0,0,0") == close([10 + 2 * logits[0, 2], 1])
    assert len(list(Path().glob("submission*"))) > 1  # the earlier ones are kept


def cells_of(text):
    return [line.split(",")[-1] for line in text.splitlines()[1:]]


@pytest.mark.parametrize(
    ("names", "column", "filler", "place"),
    [
        *((("cancer", "normal"), "cancer_probability", filler, 0) for filler in ("", "0", "n/a", '"0,5"')),
        (("cancer", "normal"), "P(normal)", "5E-01", 1),
        (("cancer", "normal"), "isCancer", "0", 0),
        *((("0", "1"), "label", filler, 1) for filler in ("", "0.0", "5E-01")),
        (("Yes", "no"), "target", ".5", 0),
    ],
)
def test_the_class_whose_probability_one_column_gets(names, column, filler, place, submit, logits):
    written = submit(classes(*names), f"id,{column}\n-0,{filler}\n-1,{filler}")[0]
    assert [*map(float, cells_of(written))] == pytest.approx(softmax(logits[:2, :2], 1)[:, place], abs=1e-4)


def test_a_probability_of_no_known_class_is_asked_about(submit):
    assert "--positive-class cat" in submit(classes("cat", "dog"), "id,label\n-0,0.5", status=2)[1]
    assert cells_of(submit(classes("cat", "dog"), "id,label\n-0,\n-1,")[0]) == ["cat", "dog"]


SIZES = Targets(tuple(NumberTarget((), name, mean=10, deviation=2) for name in ("Dry_Green_g", "Green_g")))


@pytest.mark.parametrize(
    ("header", "row"), [("id", "{}__{}"), ("id", "{}.png_{}"), ("id", "{1}-{0}"), ("image,name", "{},{}")]
)
def test_a_row_for_each_image_and_target(header, row, submit, logits):
    pairs = [(1, 1), (0, 0), (1, 0), (0, 1)]
    ids = [row.format(f"-{image}", SIZES.members[target].name) for image, target in pairs]
    written = submit(SIZES, "\n".join([f"{header},target", *(f"{each},0" for each in ids)]))[0]
    assert [line.rpartition(",")[0] for line in written.splitlines()[1:]] == ids
    assert [*map(float, cells_of(written))] == pytest.approx([10 + 2 * logits[pair] for pair in pairs], abs=1e-3)


def test_a_row_for_each_class_or_a_row_of_probabilities_for_each_target(submit, logits):
    written = submit(classes("any", "epidural", "c", multi_label=True), "ID,Label\n-1_epidural,0\n-1_any,0")[0]
    assert [*map(float, cells_of(written))] == pytest.approx(expit(logits[1, [1, 0]]), abs=1e-4)
    levels = Targets((GradeTarget(("mild", "severe"), "l1_l2"), GradeTarget(("mild", "severe"), "l2_l3")))
    written = submit(levels, "row_id,mild,severe\n-0_l2_l3,0.5,0.5\n-0_l1_l2,0.5,0.5")[0]
    assert [*map(float, cells_of(written))] == pytest.approx(expit(logits[0, [1, 0]]), abs=1e-4)
    assert "-0_l5_s1" in submit(levels, "row_id,mild,severe\n-0_l5_s1,0,0\n-0_l1_l2,0,0", status=2)[1]


@pytest.mark.parametrize(
    "sample",
    [
        "id,y,\n-1,a,\n-0,a,\n",
        "id,y\n-1,a,\n-0,a,\n",
        "\ufeffSample of 2027,\n,\nid, y\r\n -1 ,a\n\nid,y\n-0,a\n,\n",
        ",id,y\n0,-1,a\n1,-0,a\n",
        '[{"id": "-1", "y": "a"}, {"id": "-0", "y": null}]',
    ],
)
def test_a_sample_as_people_save_it(sample, submit):
    assert submit(classes("a", "b", "c"), sample)[0] == "id,y\n-1,b\n-0,a\n"


@pytest.mark.parametrize(
    ("sample", "words"),
    [("id,y\n-0,a\n-7,a", "no image for 1 of the 2 rows"), ("id,a,x\n-0,0,0", "the columns x"), ("id\n-0", "header")],
)
def test_a_sample_that_does_not_fit_is_refused(sample, words, submit):
    written, printed = submit(classes("a", "b", "c"), sample, status=2)
    assert written is None
    assert words in printed


def test_doubtful_names_the_sample_itself_and_unreadable_images(submit):
    targets, sample = classes("a", "b", "c"), "id,y\n-0,c\n-1,c"
    assert "would replace" in submit(targets, sample, "--csv", "sample.csv", status=2)[1]
    Path("test/-0.png").write_bytes(b"broken")
    assert submit(targets, sample, status=1)[0] == "id,y\n-0,c\n-1,b\n"
    Path("test/-1.jpg").write_bytes(Path("test/-1.png").read_bytes())
    assert "Several images" in submit(targets, sample, status=2)[1]
