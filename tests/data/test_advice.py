"""Where the evidence is weak, the data is refused with `Try:` lines that run, or the doubt is said."""

import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from imgclsmob_tp.data.layouts import resolver
from imgclsmob_tp.data.layouts.folders import open_class_folders
from imgclsmob_tp.data.layouts.place import Claim, Reading
from imgclsmob_tp.data.source import Labels
from tests.advice import advice_in, assert_advice_runs
from tests.data.writers import Picture, put, tar
from tests.support import mentions

FLAT = "a.jpg b.jpg c.jpg d.jpg"
FOLDERS = "train/cat/a.jpg train/cat/b.jpg train/dog/c.jpg val/cat/d.jpg val/dog/e.jpg val/dog/f.jpg"
NO_LABELS = ("no_label", "_Unsorted", "not-labeled", "images_unlabeled", "unsup", "null")
LOOK_ALIKES = ("x_ray", "X-ray", "\uff58-ray", "x-\u200bray", "x-ray.", "x`ray", "x-ray\u3164")
BIRDS = [f"images/{name}/{name}_{at}.jpg" for name in ("auk", "gull") for at in range(6)]
SIGNS = "a.jpg 1 -1\nb.jpg -1 -1\nc.jpg 1 1\nd.jpg 1 1\n"


def lay_out(images, files):
    for name in images.split():
        put(name, Picture(name, "", "").data)
    for name, content in files.items():
        if name.endswith(".tar"):
            pairs = (((f"{at}.jpg", Picture(str(at), "", "").data), (f"{at}.cls", own.encode())) for at, own in content)
            tar(name, [member for pair in pairs for member in pair])
        else:
            put(name, content)


def counts(cli, flags):
    """Each part's class counts, as text."""
    cli("check", ["-j", 0, "--json", "out/report.json", *shlex.split(flags)])
    parts = json.loads(Path("out/report.json").read_text())["parts"].values()
    return " / ".join(" ".join(f"{name}={count}" for name, count in each["class_counts"].items()) for each in parts)


# The images, the other files, the flags, and what each `Try:` line must give.
UNDECIDED = {
    "a list and JSON": (
        "my/a.jpg my/b.jpg my/c.jpg",
        {"my.txt": "a.jpg x\nb.jpg x\nc.jpg z\n", "my/labels.json": '{"a.jpg": "x", "b.jpg": "z", "c.jpg": "z"}'},
        "--train-data my",
        ["x=2 z=1", "x=1 z=2"],
    ),
    "a named table and another": (
        FLAT,
        {"train.csv": "a.jpg,x\nb.jpg,x\nc.jpg,z\n", "train_fixed.csv": "a.jpg,x\nb.jpg,z\nc.jpg,z\n"},
        "--data-dir .",
        ["x=2 z=1", "x=1 z=2"],
    ),
    "tables and folders in both parts": (
        FOLDERS,
        {"train.csv": "a.jpg,x\nb.jpg,z\nc.jpg,z\n", "val.csv": "d.jpg,x\ne.jpg,x\nf.jpg,z\n"},
        "--data-dir .",
        ["x=1 z=2 / x=2 z=1", "cat=2 dog=1 / cat=1 dog=2"],
    ),
    "folders and a table of other images": (
        f"train/cat/e.jpg train/dog/f.jpg {FLAT}",
        {"train.csv": "a.jpg,cat\nb.jpg,dog\nc.jpg,dog\n"},
        "--data-dir .",
        ["cat=1 dog=2", "cat=1 dog=1"],
    ),
    "folders and shards": (
        "train/cat/a.jpg train/dog/b.jpg",
        {"train-0.tar": [(0, "0"), (1, "1")], "train-1.tar": [(2, "1")]},
        "--data-dir .",
        ["0=1 1=2", "cat=1 dog=1"],
    ),
    "folders and described shards": (
        "train/cat/a.jpg train/dog/b.jpg",
        {
            "s.tar": [(0, "0"), (1, "1"), (2, "1")],
            "_info.json": '{"splits": {"train": {"filenames": ["s.tar"], "shard_lengths": [3]}}}',
        },
        "--data-dir .",
        ["0=1 1=2", "cat=1 dog=1"],
    ),
    "a table and shards": (
        FLAT,
        {"train.csv": "a.jpg,x\nb.jpg,z\n", "train-0.tar": [(0, "0"), (1, "1"), (2, "1")]},
        "--data-dir .",
        ["x=1 z=1", "0=1 1=2"],
    ),
    "two folders of a part": (
        "train1/x/a.jpg train1/z/b.jpg train2/u/c.jpg train2/v/d.jpg test/e.jpg",
        {},
        "--data-dir .",
        ["x=1 z=1", "u=1 v=1"],
    ),
    "a table outside the folder": (
        "my/a.jpg my/b.jpg",
        {"my.csv": "a.jpg,x\nb.jpg,z\n"},
        "--train-data my",
        ["x=1 z=1"],
    ),
    "y beside another column": (
        FLAT,
        {"it's.csv": "file,kind,y\na.jpg,x,3\nb.jpg,x,4\nc.jpg,z,4\n"},
        '--train-data "it\'s.csv"',
        ["x=2 z=1", "3=1 4=2"],
    ),
    "a category that names the parts": (
        FLAT,
        {"m.csv": "file,category,dx\na.jpg,train,x\nb.jpg,train,z\nc.jpg,test,z\n"},
        "--data-dir .",
        ["x=1 z=2"],
    ),
    "MXNet with several labels": (
        FLAT,
        {"m.lst": "0\t1.0000\t0.0000\ta.jpg\n1\t0.0000\t0.0000\tb.jpg\n2\t1.0000\t1.0000\tc.jpg\n"},
        "--train-data m.lst",
        ["2=2 3=1", "0=1 1=2", "0=2 1=1"],
    ),
    "Oxford's pets": (
        "images/Aby_1.jpg images/Aby_2.jpg images/pug_1.jpg",
        {"annotations/trainval.txt": "Aby_1 3 1\nAby_2 3 1\npug_1 4 2\n"},
        "--train-data annotations/trainval.txt",
        ["3=2 4=1", "1=2 2=1"],
    ),
    "AVA's ids after a count": (
        "images/953619.jpg images/953958.jpg images/954184.jpg",
        {"AVA.txt": "1 953619 0 5 1396\n2 953958 1 5 1396\n3 954184 1 5 1396\n"},
        "--train-data AVA.txt --image-root images",
        ["0=1 1=2"],
    ),
    "thousands beside repeated flags": (
        FLAT,
        {"m.csv": "file;kind;size\na.jpg;x;950\nb.jpg;x;1.250\nc.jpg;z;-\nd.jpg;?;?\n"},
        "--train-data m.csv --target kind --target size:number --missing ? --missing=-",
        ["kind=x=2 kind=z=1 size in its lowest fifth=1 size in its middle fifth=1"] * 2,
    ),
    "a table and described shards": (
        FLAT,
        {
            "train.csv": "a.jpg,x\nb.jpg,z\n",
            "s.tar": [(0, "0"), (1, "1"), (2, "1")],
            "_info.json": '{"splits": {"train": {"filenames": ["s.tar"], "shard_lengths": [3]}}}',
        },
        "--data-dir .",
        ["x=1 z=1", "0=1 1=2"],
    ),
    "CUB's ids": (
        " ".join(BIRDS),
        {"images.txt": "".join(f"{at} {path.removeprefix('images/')}\n" for at, path in enumerate(BIRDS, 1))},
        "--data-dir .",
        ["auk=6 gull=6", " ".join(f"{at}=1" for at in range(1, 13))],
    ),
    "a header that ends in x,y": (
        FLAT,
        {"m.csv": "Image Index,Finding Labels,Spacing[x,y]\na.jpg,x|z,0.1,0.1\nb.jpg,x,0.2,0.2\n"},
        "--data-dir . --multi-label",
        ["x=2 z=1"],
    ),
    "an id that counts rows": (
        "1.jpg 2.jpg 3.jpg",
        {"m.csv": "id,photo,label\n1,2.jpg,x\n2,3.jpg,z\n"},
        "--train-data m.csv",
        ["x=1 z=1", "x=1 z=1"],
    ),
    "one title twice": (
        FLAT,
        {"m.csv": "file,label,label\na.jpg,x,u\nb.jpg,z,v\n"},
        "--data-dir .",
        ["x=1 z=1", "u=1 v=1"],
    ),
    "MXNet": (
        "0.jpg 1.jpg 2.jpg",
        {"train.lst": "0\t1.000000\t0.jpg\n1\t0.000000\t1.jpg\n2\t1.000000\t2.jpg\n"},
        "--data-dir .",
        ["0=1 1=2"],
    ),
    "Vertex AI": (
        FLAT,
        {"m.csv": "TRAIN,gs://b/a.jpg,x\nTRAIN,gs://b/b.jpg,z\nVALIDATION,gs://b/c.jpg,z\n"},
        "--train-data m.csv",
        ["x=1 z=1 / z=1"],
    ),
    "CelebA": (
        FLAT,
        {"m.txt": f"4\nBangs Smiling \n{SIGNS}"},
        "--train-data m.txt",
        ["Bangs=3 Smiling=2", "-1=1 1=3", "-1=2 1=2"],
    ),
    "CheXpert": (
        FLAT,
        {"m.csv": "Path,Mass,Edema\na.jpg,1.0,-1.0\nb.jpg,,1.0\nc.jpg,0.0,0.0\n"},
        "--train-data m.csv",
        ["Mass=1 Edema=1", "Mass=1 Edema=2", "Mass=1 Edema=1"],
    ),
    "doubt among blanks": (
        FLAT,
        {"m.csv": "Path,Mass,Edema\na.jpg,1,\nb.jpg,,1\nc.jpg,0,-1\n"},
        "--train-data m.csv --label-column Edema",
        ["Edema=1", "Edema=2", "Edema=1"],
    ),
    "doubt in one column": (
        FLAT,
        {"m.csv": "a.jpg,0\nb.jpg,1\nc.jpg,-1\n"},
        "--train-data m.csv",
        ["0=1 1=1", "0=1 1=2", "0=2 1=1"],
    ),
    "NIH, beside a list without labels": (
        FLAT,
        {"m.csv": "Image,Finding Labels,Spacing[x,y]\na.jpg,x|z,.1,.1\nb.jpg,x,.2,.2\n", "list.txt": "a.jpg\nb.jpg\n"},
        "--data-dir . --multi-label",
        ["x=2 z=1"],
    ),
    "two sets of lists": (
        FLAT,
        {
            f"{kind}_{part}.txt": f"{first}.jpg {kind}1\n{second}.jpg {kind}2\n"
            for kind in ("make", "type")
            for part, first, second in (("train", "a", "b"), ("val", "c", "d"))
        },
        "--data-dir .",
        ["make1=1 make2=1 / make1=1 make2=1", "type1=1 type2=1 / type1=1 type2=1"],
    ),
    "spaces between an index, a label and a path": (
        FLAT,
        {"m.txt": "0 1 a.jpg\n1 0 b.jpg\n2 1 c.jpg\n"},
        "--train-data m.txt",
        ["0=1 1=2"],
    ),
    "spaces between a path, a label and a part": (
        FLAT,
        {"m.txt": "a.jpg x train\nb.jpg z train\nc.jpg z val\n"},
        "--train-data m.txt",
        ["x=1 z=1 / z=1"],
    ),
    "doubt in a table with parts": (
        FLAT,
        {"m.csv": "file,label,split\na.jpg,1,train\nb.jpg,0,train\nc.jpg,-1,train\nd.jpg,1,val\n"},
        "--train-data m.csv --split-column split",
        ["0=1 1=1 / 1=1", "0=1 1=2 / 1=1", "0=2 1=1 / 1=1"],
    ),
    "two separators": (
        FLAT,
        {"m.csv": "file,labels\na.jpg,x|z\nb.jpg,x;u\n"},
        "--train-data m.csv --multi-label",
        ["x=1 x;u=1 z=1", "u=1 x=1 x|z=1"],
    ),
    "a list of labels": (FLAT, {"m.json": '[["a.jpg", ["x", "z"]], ["b.jpg", ["z"]]]'}, "--data-dir .", ["x=1 z=2"]),
    "a name in two folders": (
        "big/1.jpg big/2.jpg small/1.jpg small/2.jpg",
        {"m.csv": "id,label\n1,x\n2,z\n"},
        "--train-data m.csv",
        ["x=1 z=1", "x=1 z=1"],
    ),
    **{
        f"{flags} for folders": (FOLDERS, {}, f"--data-dir . {flags}", ["cat=2 dog=1 / cat=1 dog=2"])
        for flags in ("--label-column dx", "--image-column 1", "--image-root val", "--uncertain ignore")
    },
    **{
        f"{flags} for a list": (FLAT, {"m.txt": "a.jpg x\nb.jpg z\n"}, f"--train-data m.txt {flags}", ["x=1 z=1"])
        for flags in ("--label-column dx", "--uncertain positive")
    },
}


@pytest.mark.parametrize("case", UNDECIDED)
def test_each_line_of_advice_runs_and_gives_its_reading(case, cli):
    images, files, flags, expected = UNDECIDED[case]
    lay_out(images, files)
    message = cli("check", ["-j", 0, *shlex.split(flags)], status=2)
    assert message.splitlines()[-1].startswith("Try: ")
    assert [counts(cli, line) for line in re.findall("^Try: (.+)$", message, re.MULTILINE)] == expected


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        ("file,age\na.jpg,1\nb.jpg,1.5\nc.jpg,2.25", "", 2),
        ("file;age;label\na.jpg;1;x\nb.jpg;1,5;x\nc.jpg;2,25;z", "--label-column age", 2),
        ("a.jpg 1\nb.jpg 1.5\nc.jpg 2.25", "", 2),
        ("0\t1.000\ta.jpg\n1\t1.500\tb.jpg\n2\t2.250\tc.jpg", "--image-column 3 --label-column 2", 0),
        ("file,age,split\na.jpg,1,train\nb.jpg,1.5,train\nc.jpg,2.25,val\nd.jpg,,test", "--split-column split", 2),
        ("file,age,mass\na.jpg,1,0.1\nb.jpg,1.5,0.2\nc.jpg,2.25,0.3", "", 2),
        ("file,age\n" + "\n".join(f"{'abcd'[at % 4]}.jpg,{at}.5" for at in range(12)), "", 2),
        ("file,zoom\na.jpg,0.5\nb.jpg,2.5\nc.jpg,2.5", "", 0),
    ],
)
def test_decimal_labels_are_pointed_to_a_number_target(text, flags, status, cli):
    lay_out(FLAT, {"m.csv": text})
    message = cli("check", ["-j", 0, "--train-data", "m.csv", *flags.split()], status=status)
    lines = re.findall("^Try: (.+)$", message, re.MULTILINE)
    assert lines
    for line in lines:
        assert "(number)" in cli("check", ["-j", 0, *shlex.split(line)])


TRAINING = "id,age,male\na,10,1\nb,20,0\n"


@pytest.mark.parametrize("flags", ["--target age:number --target male", "--target age:grade", "--label-column age"])
def test_no_advice_is_given_that_the_training_table_would_refuse(flags, cli):
    lay_out(FLAT, {"t.csv": TRAINING, "v.csv": "Image ID,Sex,Age (months)\nc,0,12\nd,1,30\n"})
    printed = cli("check", f"--train-data t.csv --val-data v.csv {flags}".split(), status=2)
    assert mentions(printed, "v.csv", "'age'")
    assert not advice_in(printed)


@pytest.mark.parametrize("test", ["id,male\nc,1\nd,0\n", "id,male,site\nc,1,x\nd,0,z\n", "id\nc\nd\n"])
@pytest.mark.parametrize("flags", ["", "--target label", "--target male --target label:number", "--label-column label"])
def test_a_test_table_without_the_labels_is_not_scored_on_another_column(test, flags, cli):
    lay_out(FLAT, {"train.csv": "id,male,label\na,1,0\nb,0,1\n", "test.csv": test})
    assert not advice_in(cli("check", f"--data-dir . -j 0 --json out/found.json {flags}".split()))
    assert list(json.loads(Path("out/found.json").read_text())["parts"]) == ["train"]
    printed = cli("check", f"--train-data train.csv --test-data test.csv {flags}".split(), status=2)
    assert all("--test-data" not in line for line in advice_in(printed))


@pytest.mark.parametrize(("part", "expected"), [("val", ["1=1 2=1 / 1=1"]), ("test", ["x=1 z=1", "1=1 2=1 / 1=1"])])
def test_advice_on_the_training_table_suits_the_other_part(part, expected, cli):
    lay_out(FLAT, {"t.csv": "id,dx,ward\na,x,1\nb,z,2\n", "other.csv": "id,ward\nc,1\n"})
    printed = cli("check", ["--train-data", "t.csv", f"--{part}-data", "other.csv"], status=2)
    assert [counts(cli, line) for line in advice_in(printed)] == expected


def test_a_line_of_advice_that_is_refused_fails_the_test_that_printed_it():
    lay_out(FLAT, {"m.csv": TRAINING})
    assert_advice_runs("check", [], "Try: --train-data m.csv --target male")
    with pytest.raises(AssertionError, match="--label-column"):
        assert_advice_runs("check", [], "Try: --train-data m.csv --target male --label-column age")


SETTLED = {
    "a position in a list": (FLAT, {"m.txt": SIGNS}, "--train-data m.txt --label-column 3", "-1=2 1=2"),
    "a position below a header": (
        FLAT,
        {"m.csv": "file,p,q\na.jpg,x,u\nb.jpg,z,v"},
        "--data-dir . --label-column 3",
        "u=1 v=1",
    ),
    "a title in a list": (FLAT, {"m.txt": f"photo p q\n{SIGNS}"}, "--train-data m.txt --label-column p", "-1=1 1=3"),
    "a flag for one part only": (
        "a.jpg b.jpg val/cat/c.jpg val/dog/d.jpg",
        {"train.csv": "file,dx,site\na.jpg,cat,1\nb.jpg,dog,2\n"},
        "--data-dir . --label-column dx",
        "cat=1 dog=1 / cat=1 dog=1",
    ),
    "a flag that chooses the table": (
        "cat/a.jpg dog/b.jpg",
        {"m.csv": "file,dx,site\ncat/a.jpg,x,1\ndog/b.jpg,z,2\n"},
        "--data-dir . --label-column dx",
        "x=1 z=1",
    ),
    "shards that copy the folders": (
        "train/cat/a.jpg train/dog/b.jpg",
        {"train-0.tar": [(0, "0"), (1, "1")]},
        "--data-dir .",
        "cat=1 dog=1",
    ),
    "a table on something else": (
        FLAT,
        {
            "train.csv": "file,label\na.jpg,x\nb.jpg,x\nc.jpg,z\n",
            "train_more.csv": "file,sex\na.jpg,f\nb.jpg,m\nc.jpg,m",
        },
        "--data-dir .",
        "x=2 z=1",
    ),
    "numbers about something else": (
        FLAT,
        {
            "train.csv": "file,label\na.jpg,0\nb.jpg,0\nc.jpg,1\n",
            "train_more.csv": "file,blur\na.jpg,0\nb.jpg,1\nc.jpg,1",
        },
        "--data-dir .",
        "0=2 1=1",
    ),
    "a table about the classes": (
        "n0/a.jpg n1/b.jpg n2/c.jpg",
        {"names.csv": "Label,Name,Images\nn0,x,26\nn1,z,26\nn2,u,27\n"},
        "--data-dir .",
        "n0=1 n1=1 n2=1",
    ),
    "vectors of 1 and -1": (FLAT, {"m.txt": SIGNS}, "--train-data m.txt --multi-label", "0=3 1=2"),
    "a chosen column of marks, with repeated images": (
        FLAT,
        {"m.csv": "file,reader,sick\na.jpg,Ann,1\na.jpg,Bo,0\nb.jpg,Ann,1\nb.jpg,Bo,1\n"},
        "--data-dir . --label-column sick",
        "0=1 1=3",
    ),
    "decimals that are few": (FLAT, {"m.txt": "a.jpg 0.25\nb.jpg 1.00"}, "--train-data m.txt", "0.25=1 1.00=1"),
    "wide digits": (FLAT, {"m.txt": "a.jpg \uff11\uff0e\uff10\nb.jpg 1\nc.jpg 0"}, "--train-data m.txt", "0=1 1=2"),
    "doubt about one finding": (
        FLAT,
        {"m.csv": "Path,Mass\na.jpg,1\nb.jpg,\nc.jpg,-1\nd.jpg,0"},
        "--train-data m.csv --multi-label --uncertain positive",
        "Mass=2",
    ),
    "y alone": (FLAT, {"m.csv": "file,y,fold\na.jpg,0,1\nb.jpg,1,2\n"}, "--data-dir .", "0=1 1=1"),
    "a mark of the whole image": (
        FLAT,
        {"m.csv": "file,label,blurry\na.jpg,x,1\na.jpg,z,1\nb.jpg,z,0\n"},
        "--data-dir . --multi-label",
        "x=1 z=2",
    ),
}


@pytest.mark.parametrize("case", SETTLED)
def test_what_the_evidence_or_a_flag_settles_is_read(case, cli):
    images, files, flags, expected = SETTLED[case]
    lay_out(images, files)
    assert counts(cli, flags) == expected


@pytest.mark.parametrize("flags", ["", "--multi-label", "--multi-label --label-column label"])
@pytest.mark.parametrize(("yes", "no"), [(1, 0), ("True", "False"), ("yes", "no"), ("T", "F"), (1, -1), (1, 0.1)])
def test_rows_that_may_say_a_label_is_absent(yes, no, flags, cli):
    rows = [f"a.jpg,x,{yes}", *[f"b.jpg,z,{yes}"] * 60, f"a.jpg,z,{no}"]
    lay_out(FLAT, {"m.csv": "\n".join(["file,label,seen", *rows])})
    assert mentions(cli("check", f"--train-data m.csv {flags}".split(), status=2), "m.csv", "'seen'")


@pytest.mark.parametrize("flags", ["", "--multi-label"])
def test_a_column_called_label_may_be_the_one_that_says_absent(flags, cli):
    lay_out(FLAT, {"m.csv": "file,finding,label\na.jpg,x,1\na.jpg,z,0\nb.jpg,x,0\nb.jpg,z,1\n"})
    assert mentions(cli("check", f"--train-data m.csv {flags}".split(), status=2), "m.csv", "'label'")


def test_rows_keep_their_numbers_after_cells_that_span_lines(cli):
    rows = ['a.jpg,x,"two\nlines"', *["b.jpg,z,"] * 600, "", 'c.jpg,x,"two\nlines"', "d.jpg,,"]
    lay_out(FLAT, {"m.csv": "\n".join(["file,label,notes", *rows])})
    assert mentions(cli("check", ["--train-data", "m.csv"]), "m.csv", 607)


def test_doubt_within_vectors_is_refused(cli):
    lay_out(FLAT, {"m.json": '{"a.jpg": [0, 1, 0], "b.jpg": [1, 0, -1]}'})
    assert mentions(
        cli("check", ["--train-data", "m.json", "--multi-label"], status=2), "m.json", "row 2", "--uncertain"
    )


@pytest.mark.parametrize(
    ("inner", "name", "flags"),
    [
        ("", "m.csv", "--data-dir ."),
        ("images/", "m.csv", "--data-dir ."),
        ("images/", "train.csv", "--data-dir ."),
        ("train/", "labels.csv", "--data-dir ."),
        ("images/", "m.csv", "--train-data m.csv"),
    ],
)
@pytest.mark.parametrize("header", ["patient,diagnosis\n", ""])
def test_a_table_that_labels_folders_is_refused_for_that(header, inner, name, flags, cli):
    lay_out(" ".join(f"{inner}p{at}/a.jpg" for at in "123"), {name: f"{header}p1,sick\np2,well\np3,sick\n"})
    assert f"{name} labels folders, such as 'p1'" in cli("check", flags.split(), status=2)


@pytest.mark.parametrize("name", ["set/notes.json", "set/results.csv", "set/old.xls", "set/images/x.txt", "set.jsonl"])
def test_a_table_that_goes_unused_is_named(name, cli):
    lay_out("set/images/cat/a.jpg set/images/dog/b.jpg", {name: "cat,Felis\ndog,Canis\n", "set/README.txt": "Hello"})
    assert f"and not from {name}." in cli("check", ["-j", 0, "--data-dir", "set"])


@pytest.mark.parametrize(
    ("folders", "words"),
    [
        ("a/abbey a/alley b/barn", "real classes, such as abbey, barn"),
        ("a/abbey b/barn misc", "real classes, such as abbey, barn"),
        ("ab/abbey ba/barn", "real classes, such as abbey, barn"),
        ("in/church out/church out/field", "folders of the same names: church"),
        *((f"cat {name}", f"{name!r}, which counts as a class") for name in NO_LABELS),
        *((f"x-ray {name}", "differ only in") for name in LOOK_ALIKES),
        ("cat/images dog/images", None),
        ("a b c", None),
        ("a/images b/images", None),
        ("1.5 15 + ! novel_class", None),
    ],
)
def test_doubtful_class_folders_are_warned_of(folders, words, cli):
    lay_out(" ".join(f"set/{name}/{at}.jpg" for at, name in enumerate(folders.split())), {})
    printed = cli("check", ["-j", 0, "--data-dir", "set"])
    assert words in printed if words else "count" not in printed and "the classes are" not in printed


def test_paths_that_end_in_one_folder_name_are_refused(cli):
    paths = ["barn/outdoor/a.jpg", "church/outdoor/b.jpg", "alley/c.jpg"]
    lay_out(" ".join(paths), {"m.txt": "\n".join(paths)})
    assert mentions(cli("check", ["--train-data", "m.txt"], status=2), "barn/outdoor", "church/outdoor")


@pytest.mark.parametrize("output", ["train.json", "test.json", "patients.csv"])
def test_no_output_replaces_a_table_that_was_only_looked_at(output, cli):
    lay_out(FLAT, dict.fromkeys(["train.json", "val.json", "test.json"], '{"a.jpg": "x"}') | {"patients.csv": "1,2"})
    assert mentions(
        cli("check", ["--data-dir", ".", "--val-data", "val.json", "--json", output], status=2), "--json", output
    )


@pytest.mark.parametrize("is_first", [True, False])
def test_a_new_layout_is_one_module_and_wins_nowhere_by_its_place(is_first, cli, monkeypatch):
    def swapped(folder):
        source = open_class_folders(folder)
        source.labels = Labels(source.targets, 1 - source.labels.indices)
        return source

    def find(place):
        if place.folder:
            yield Reading(Path("swapped.db"), Claim.NAMED, lambda: swapped(place.folder))

    layouts = (SimpleNamespace(__name__="swapped", find=find), *resolver.LAYOUTS)
    monkeypatch.setattr(resolver, "LAYOUTS", layouts if is_first else layouts[::-1])
    lay_out("set/cat/a.jpg set/dog/b.jpg", {})
    assert mentions(cli("check", ["--data-dir", "set"], status=2), "swapped.db", "--train-data")
