import gzip
import json
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from imgclsmob_tp import Config, UserError
from tests.data.support import open_training_data, opened
from tests.support import write_image

FILES = ["a/1.jpg", "a/é, two.jpg", "3.jpg"]
CLEAN = 'filename,label\na/1.jpg,0\n"a/é, two.jpg",3\n3.jpg,1\n'
RECORDS = [{"filename": name, "label": label} for name, label in zip(FILES, (0, 3, 1), strict=True)]
BY_COLUMN = {"filename": FILES, "label": [0, 3, 1]}

SAME_TABLE = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "big-endian utf-16": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "unusual names": CLEAN.replace("filename,label", "photo,kind"),
    "a title over unusual names": "Our images, by class\n" + CLEAN.replace("filename,label", "photo,kind"),
    "header sorted in": 'a/1.jpg,0\n"a/é, two.jpg",3\nfilename,label\n3.jpg,1\n',
    "list with the label first": "0 a/1.jpg\n3 a/é, two.jpg\n1 3.jpg\n",
    "one-hot": 'filename,1,0,3\na/1.jpg,0,1,0\n"a/é, two.jpg",0.0,0.0,1.0\n3.jpg,TRUE,FALSE,FALSE\n',
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "backslashes": CLEAN.replace("/", "\\"),
    "semicolons": "filename;label\na/1.jpg;0,0\na/é, two.jpg;3,0\n3.jpg;1,0",
    "excel's hint": "sep=;\nfilename;label\na/1.jpg;0\na/é, two.jpg;3\n3.jpg;1",
    "tabs": "path\tclass\na/1.jpg\t0\na/é, two.jpg\t3\n3.jpg\t1\n",
    "title": "Our images, and each one's label\nlabel,\n\n" + CLEAN,
    "empty rows": "\n,\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "header case": CLEAN.replace("filename,label", " File Name , LABEL"),
    "floats": CLEAN.replace(",3\n", ",3.0\n"),
    "numpy's numbers": CLEAN.replace(",3\n", ",3.000e+00\n"),
    "joined files": CLEAN.replace("3.jpg", "filename,label\n3.jpg"),
    "more columns": ',id,Label,image_path,note\n0,7,0,a/1.jpg,"x\ny"\n1,8,3,"a/é, two.jpg",\n2,9,1,./3.jpg',
    "no header": CLEAN.partition("\n")[2],
    "label first": '0,a/1.jpg\n3,"a/é, two.jpg"\n1,3.jpg',
    "list": "# made by hand\na/1.jpg 0\na/é, two.jpg  3\n\n3.jpg\t1\n",
    "list with a header": "path label\na/1.jpg 0\na/é, two.jpg 3\n3.jpg 1\n",
    "json": json.dumps(RECORDS),
    "indented json": json.dumps({"version": 1, "images": RECORDS}, indent=2).encode("utf-8-sig"),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json columns": json.dumps(BY_COLUMN),
    "pandas' json": json.dumps({name: dict(enumerate(values)) for name, values in BY_COLUMN.items()}),
    "json object": json.dumps(dict(zip(FILES, (0, 3.0, "1"), strict=True))),
}


@pytest.fixture(autouse=True)
def _images(tmp_path):
    for name in FILES:
        write_image(tmp_path / "set" / name)


def manifest(content, name="set/list.data", **settings):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return opened(name, **settings)


def assert_is_the_table(source):
    assert [(source.key(index), source.label_name(index)) for index in range(len(source))] == [
        *zip(FILES, "031", strict=True)
    ]
    assert source.classes == ("0", "1", "3")
    assert source.read(1) == (Path("set") / FILES[1]).read_bytes()


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_as_people_save_it(form):
    assert_is_the_table(manifest(SAME_TABLE[form]))


@pytest.mark.parametrize("labels", [("قطة", "كلب"), ("5°", "µm"), ("кошка", "собака"), ("犬", "猫")])
def test_short_utf8_is_never_taken_for_a_code_page(labels):
    assert manifest("filename,label\n3.jpg,{}\na/1.jpg,{}\n".format(*labels)).classes == labels


@pytest.mark.parametrize(
    ("label", "encoding", "count"), [("кошка", "cp1251", 1), ("é", "cp1252", 1), ("cat", "ascii", 0)]
)
def test_a_file_that_is_read_as_windows_1252_is_warned_of_once(label, encoding, count, capsys):
    for _ in range(2):
        manifest(f"filename,label\n3.jpg,{label}\n".encode(encoding))
    assert capsys.readouterr().err.count("Save it as UTF-8") == count


def test_parquet_and_its_extra(monkeypatch):
    pyarrow.parquet.write_table(pyarrow.table(BY_COLUMN), "set/list.parquet")
    assert_is_the_table(opened("set/list.parquet"))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match=r'pip install ".\[parquet\]"'):
        opened("set/list.parquet")


def test_columns_and_root_can_be_named():
    table = CLEAN.replace("filename,label", "photo,kind")
    assert_is_the_table(manifest(table, "list.csv", image_column="Photo", label_column="kind", image_root="set"))


def test_names_sparse_numbers_and_bare_ids():
    assert manifest("a/1.jpg sea lion\n3.jpg None\n").classes == ("None", "sea lion")
    assert manifest("a/1.jpg sea lion\n3.jpg sea\xa0lion\n").classes == ("sea lion",)
    assert manifest("id,breed\na/1,47126\n3,980\n").classes == ("980", "47126")
    assert manifest("id,breed\n3,x\n").read(0) == Path("set/3.jpg").read_bytes()


def test_a_data_folder_with_tables():
    Path("set/train.csv").write_text(CLEAN)
    Path("set/validation.jsonl").write_text(json.dumps(RECORDS[0]))
    data = open_training_data(Config(data_dir="set").data)
    assert (len(data.train), len(data.val)) == (3, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("filename,label,class\n3.jpg,0,cat", "several label columns: label, class.*--label-column"),
        ("filename,kind,age\n3.jpg,cat,4", "no label column among filename, kind, age"),
        ("filename,split\n3.jpg,train", "no label column among filename, split"),
        ("photo,kind\nabsent.png,0", "absent.png in row 2.*--image-root"),
        ("photo,mask photo,scan,label\n3.jpg,,a/1.jpg,0", "several image columns: photo, scan"),
        ('filename,label,note\n3.jpg,cat,"big\na/1.jpg,dog,\n', "unclosed quote"),
        ("filename,cat,dog\n3.jpg,1,0\na/1.jpg,1,1", "row 3, has several labels: cat, dog.*--multi-label"),
        ("filename,cat,dog\n3.jpg,1,0\na/1.jpg,0,0", "row 3, has no 1 under cat, dog"),
        ('[{"filename": "3.jpg", "label": "cat"}, {"filename": "a/1.jpg", "label": null}]', "row 2, has no label"),
        ('[{"filename": "3.jpg", "label": "cat"}, {"filename": "a/1.jpg", "label": NaN}]', "row 2, .*missing"),
        *(
            (f"filename,label\n3.jpg,cat\na/1.jpg,{gap}", "row 3, .*missing")
            for gap in ("NaN", "#N/A", "#REF!", "NULL")
        ),
        ("filename,label\n3.jpg,ねこ\na/1.jpg,いぬ\n3.jpg,ライオン、虎\n".encode("shift_jis"), "Save it as UTF-8"),
        ("filename,label\n3.jpg,Ábaco\n".encode() + "a/1.jpg,Ábaco\n".encode("cp1252"), "Save it as UTF-8"),
        ("3.jpg,0,cat", "no header"),
        ("filename,label\n3.jpg,0\na/1.jpg,", "row 3, has no label"),
        ("filename,label\n,0", "row 2, names no image"),
        ("3.jpg 1\na/1.jpg\n", "row 2, has no label"),
        ("filename,label\n3.jpg,1.000\na/1.jpg,inf", "row 3, has the label 'inf' among whole numbers"),
        ('// exported\n[["3.jpg", "cat"]]', "line 1, is not valid JSON"),
        ("filename,label\n3.jpg,0\na/1.jpg,NaN", "row 3, has the label 'NaN' among whole numbers"),
        ("filename,label\n3.jpg,0\na/1.jpg,1.5", "row 3, has the label '1.5'"),
        ("filename,label\n3.jpg,0\na/1.jpg,1.000", "may mean thousands"),
        ("filename,label\n3.jpg,0\na/1.jpg,-1", "row 3, has the label -1"),
        ("filename,label\n3.jpg,sea,lion", "row 2, has 3 cells"),
        ('filename,label\n3.jpg,"cat\na/1.jpg,dog\n', "unclosed quote"),
        ("filename,label\nabsent.jpg,0", "absent.jpg in row 2.*--image-root"),
        ("filename,label\n3.jpg,4\nTotal,4", "row 3, has 'Total' in place of an image"),
        ("filename,label\n", "lists no images"),
        ('[{"filename": "3.jpg", "label": [1, 2]}]', "row 1, holds a list"),
        ('{"filename": "3.jpg", "label": 1}\n{"filename": ', "line 2, is not valid JSON"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "save the sheet as CSV"),
    ],
)
def test_a_doubtful_table_is_refused_by_row(content, message):
    with pytest.raises(UserError, match=message) as caught:
        manifest(content)
    assert "list.data" in str(caught.value)


def test_an_out_of_range_label_names_its_row_before_the_first_step(tiny, cli):
    Path("set/val.csv").write_text(CLEAN)
    settings = tiny(val_data="set/val.csv")
    assert "(row 3 of set/val.csv) has the label '3'" in cli("train", settings, status=2)
    assert not settings["save_dir"].exists()
