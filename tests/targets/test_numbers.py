"""Columns of numbers: their decimal marks, their codes for a missing value, and what a model remembers of them."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from imgclsmob_tp import Config, UserError, evaluate, probe
from imgclsmob_tp.config.advice import Undecided
from tests.support import mentions, write_image
from tests.targets.test_data import opened

SIZE = "size:number"


def table(cells, delimiter=",", name="all.csv"):
    files = [
        write_image(Path(f"{Path(name).stem}{at}.png"), seed=[len(name), at], size=(8, 8)) for at in range(len(cells))
    ]
    rows = [f'{file}{delimiter}"{cell}"' for file, cell in zip(files, cells, strict=True)]
    Path(name).write_text("\n".join([f"file{delimiter}size", *rows]))
    return name


def values(spec, part="train", **settings):
    source = opened(train_data=spec, **{"target": SIZE} | settings)[part]
    return source.labels_of(np.arange(len(source)))[:, -1].tolist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        ("1.250 12.500 3.125", ",", [1.25, 12.5, 3.125]),
        ("1.234 7 12.0", ",", [1.234, 7, 12]),
        ("1,234 7 2,5", ";", [1.234, 7, 2.5]),
        ("1,250 0,125 2,500", "\t", [1.25, 0.125, 2.5]),
        ("1.234 2.5 3.25 4.125", ";", [1.234, 2.5, 3.25, 4.125]),
        ("950 1.250 1.250.000", ";", [950, 1250, 1_250_000]),
        ("1.250,5 12.500 7", ";", [1250.5, 12_500, 7]),
        ("1\u202f250,5 12\u00a0500 -7,25", ";", [1250.5, 12_500, -7.25]),
        ("1'250.5 12\u2019500", ";", [1250.5, 12_500]),
        ("1,25,000 2,500", ",", [125_000, 2500]),
        ("\uff11\uff12\uff0e\uff15 3", ",", [12.5, 3]),
        ("1,25E+03 5E-01", ";", [1250, 0.5]),
    ],
)
def test_a_column_that_shows_its_decimal_mark_is_read(cells, delimiter, expected):
    assert values(table(cells.split(" "), delimiter)) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "readings"),
    [
        *(("950 1.250 12.500", each, {"point": [950, 1.25, 12.5], "comma": [950, 1250, 12_500]}) for each in ",;\t|"),
        ("950 1,250", ",", {"point": [950, 1250], "comma": [950, 1.25]}),
        ("3.125 -1.250", ";", {"point": [3.125, -1.25], "comma": [3125, -1250]}),
        # One cell may be a typing error, so it does not decide for the others.
        ("950 1,250 12,50", ",", {"comma": [950, 1.25, 12.5]}),
        ("1,250 2,345 12,5", ";", {"comma": [1.25, 2.345, 12.5]}),
        ("1.250 2.375 12,50", ";", {"comma": [1250, 2375, 12.5]}),
        ("1,250 2,375 0.125", ";", {"point": [1250, 2375, 0.125]}),
    ],
)
def test_two_readings_are_refused_and_each_is_offered(cells, delimiter, readings):
    table(cells.split(), delimiter)
    with pytest.raises(Undecided, match=r"all\.csv.*1[.,]250|3\.125") as refusal:
        values("all.csv")
    assert {each["decimal"]: values("all.csv", **each) for each in refusal.value.choices} == readings


def test_a_cell_with_the_other_mark_is_named():
    with pytest.raises(UserError, match=r"row 4.*'2,5'"):
        values(table(["1.5", "3.25", "2,5"]))
    with pytest.raises(UserError, match=r"row 2.*'1\.5'"):
        values(table(["1.5", "3"]), decimal="comma")


def test_each_table_has_its_own_mark_and_validation_follows_training():
    assert values([table(["1,5", "2,5"], ";", "a.csv"), table(["1.250", "3.125"], ",", "bb.csv")]) == [
        1.5,
        2.5,
        1.25,
        3.125,
    ]
    assert values("a.csv", "val", val_data=table(["1,250"], ";", "val.csv")) == [1.25]


@pytest.mark.parametrize(("masses", "sizes"), [("1,5 2,25", [950, 1250]), ("1.250,5 7", [950, 1250]), ("1,5 2", None)])
def test_another_targets_column_shows_the_mark_unless_by_a_single_cell(masses, sizes):
    table(["950", "1.250"], ";")
    lines = Path("all.csv").read_text().splitlines()
    Path("all.csv").write_text("\n".join(map("{};{}".format, lines, ["mass", *masses.split()])))
    with nullcontext() if sizes else pytest.raises(Undecided):
        source = opened(train_data="all.csv", target=[SIZE, "mass:number"])["train"]
        assert source.labels_of(np.arange(2))[:, 0].tolist() == sizes


def test_numbers_that_are_stored_as_such_have_no_decimal_mark(cli):
    rows = [
        {"file": str(write_image(Path(f"{at}.png"), seed=at)), "size": size} for at, size in enumerate((950, 1.234))
    ]
    Path("all.json").write_text(json.dumps(rows))
    book = openpyxl.Workbook()
    for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(row)
    book.save("all.xlsx")
    cli("pack", {"train_data": "all.json", "target": SIZE, "output": "packed", "num_data_workers": 0})
    for spec in ("all.json", "all.xlsx", "packed"):
        assert sorted(values(spec, decimal="comma")) == [1.234, 950]


@pytest.mark.parametrize(
    ("codes", "others"),
    [
        *(([code], range(10, 33)) for code in ("-9999", "-999.0", "999", "99", "-1", "65535", "-999.25", "1e+20")),
        (["-99"], [1, 2, 5, 40, 900, 70_000]),
        (["-9999"], range(-30, 30, 5)),
        (["0"], range(150, 190, 4)),
        (["-8", "-9"], range(1, 9)),
        (["999", "9999"], range(10, 33)),
        (["99"], [0, 1]),
    ],
)
def test_a_code_far_outside_the_others_is_refused(codes, others):
    table([*codes, *others])
    with pytest.raises(Undecided, match=r"row [23] of all\.csv") as refusal:
        values("all.csv")
    missing, meant = refusal.value.choices
    assert values("all.csv", **missing) == list(others)
    assert values("all.csv", **meant) == [*map(float, codes), *others]


@pytest.mark.parametrize(
    "cells",
    [
        [*range(10, 33), 5000],
        [*range(0, 99, 7), 99],
        [*range(-1, 20)],
        [0, 0.5, 40, 90, 3000, 80_000],
        [5, 9, 12, 15, 19, 25, 29, 39, 49, 120, 399, 999],
        [-120, -99, -80, -75, -60, -55],
        [0, 100, 110],
        [9, 99],
    ],
)
def test_a_long_tail_and_a_code_among_the_others_pass(cells):
    assert values(table(cells)) == cells


def test_missing_values_of_one_target_leave_the_image_to_the_others():
    rows = [f"{write_image(Path(f'{at}.png'), seed=at)},{row}" for at, row in enumerate(["a,-9", "unsure,2", "b,n.d."])]
    Path("all.csv").write_text("\n".join(["file,kind,size", *rows]))
    source = opened(train_data="all.csv", target=["kind", SIZE], missing=["-9.0", "n.d.", "unsure"])["train"]
    assert [source.label_names(at) for at in range(3)] == [("kind=a",), ("size=2",), ("kind=b",)]


def test_check_shows_each_numbers_range_and_median(cli):
    printed = cli("check", ["--train-data", table([12.5, 3, 700]), "--target", SIZE, "-j", 0, "--json", "out.json"])
    found = json.loads(Path("out.json").read_text())["parts"]["train"]["numbers"]
    assert found == {"size": {"min": 3, "median": 12.5, "max": 700}}
    assert mentions(printed, 12.5, 700)


@pytest.mark.parametrize("flag", ["--decimal=comma", "--missing=9"])
def test_the_flags_need_a_target(flag, cli):
    flags = ["--train-data", table(["a", "b"]), "--label-column", "size", flag]
    assert mentions(cli("check", flags, status=2), "--target")


def test_a_model_remembers_the_decimal_mark_and_the_missing_code(trained):
    table(["-9.999", *(f"{1 + at}.250" for at in range(12))], ";")
    quiet = {"num_data_workers": 0}
    run = probe(Config(resume=trained, train_data="all.csv", target=SIZE, decimal="comma", missing=-9999, **quiet))

    def scored(spec):
        result = evaluate(Config(resume=run["folder"], val_data=spec, **quiet))
        return result["samples"], result["targets"]["size"]["mae"]

    later = scored(table(["3.250", "-9999", "950"], ";", "later.csv"))
    assert later == scored(table(["3250.0", "-9999", "950.0"], ",", "later.csv"))
    assert later[0] == 2


@pytest.mark.parametrize(
    ("cells", "scale"),
    [
        ("1 2 10", "1 2 3 4 5 6 7 8 9 10"),
        ("0 10 40", "0 10 20 30 40"),
        ("0,5 1 2,5", "0.5 1 1.5 2 2.5"),
        ("0 0.33 0.67 1", "0 0.33 0.67 1"),
    ],
)
def test_a_grade_that_no_image_has_is_a_step(cells, scale):
    source = opened(train_data=table(cells.split()), target="size:grade")["train"]
    assert source.targets.first.classes == tuple(scale.split())


@pytest.mark.parametrize("cells", ["1,2,500", "0,0.4,1"])
def test_grades_on_no_even_scale_must_be_listed(cells):
    with pytest.raises(UserError, match=f"size:grade={cells}"):
        values(table(cells.split(",")), target="size:grade")
    assert values("all.csv", target=f"size:grade={cells}") == [0, 1, 2]


@pytest.mark.parametrize(("images", "fraction", "held_out"), [(3, 0.2, 1), (10, 0.2, 2), (15, 0.2, 3), (30, 0.1, 3)])
def test_a_small_table_holds_out_its_fraction(images, fraction, held_out):
    assert len(values(table(range(10, 10 + images)), "val", val_fraction=fraction)) == held_out
