"""What we write into a manifest reads back the same."""

import csv
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from imgclsmob_tp import Config
from imgclsmob_tp.data.labels.class_names import in_class_order, normalised
from imgclsmob_tp.data.layouts.manifest import open_manifest
from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.tables.writing import image_of, names_of, write_manifest
from tests.data.support import open_parts, opened
from tests.data.writers import put

ODD = ["01", "1", "007", "0", "2", "47126", "nan", "NA", "1.0", "1.5", "1,000", "-1", "+1", "=x", "'x", "'=x", "'01"]
ODD += ["a", "b", "a|b", "a\nb", " a", "a ", "a\r", "[1]", '["a"]', "a,b", '"', "%0A", "'%0A", "#N/A", "label", "file"]
ODD += ["a\\b", "é", "猫", "\x1b[2J", "\x1a", "\ufeffa", "\udce9", "# a", "a;b", "a\tb", "sea lion", "'", "true"]
names = st.sampled_from(ODD) | st.text("'%0A1.|=- \né,\"", min_size=1, max_size=4).map(normalised)


@settings(max_examples=120)
@given(
    classes=st.lists(names, min_size=2, max_size=4, unique=True),
    stems=st.lists(names, min_size=5, max_size=5),
    several=st.booleans(),
)
@example(classes=["01", "1", "007"], stems=list("abcde"), several=False)
@example(classes=["1", "2", "5"], stems=list("abcde"), several=False)
@example(classes=["0", "1"], stems=list("abcde"), several=True)
@example(classes=["a", "b", "a|b"], stems=list("abcde"), several=True)
def test_any_names_read_back(classes, stems, several):
    labels = [(name,) for name in classes] + [tuple(classes[:2])] * several
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        manifest = Path(scratch, "m.csv")
        images = [put(Path(scratch, f"{stem}{at}.jpg").resolve()) for at, stem in enumerate(stems[: len(labels)])]
        rows = list(zip(images, labels, stems, strict=False))
        write_manifest(manifest, ["file", "label", "group"], rows, classes)
        flags = {"multi_label": True, "label_separator": "|"} if several else {}
        config = Config(train_data=manifest, val_data=manifest, num_data_workers=0, **flags)
        for source in open_parts(config.data, lazy=False).values():
            assert list(source.classes) == in_class_order(classes)
            assert [set(source.label_names(at)) for at in range(len(source))] == list(map(set, labels))
            assert list(source.origins()) == list(map(str, images))
        grouped = open_manifest(manifest, Options(Columns(has_labels=False, group="group"), None, 0, 0, False))
        groups = grouped.details.columns["group"]
        assert [groups.texts[code] for code in groups.codes] == stems[: len(labels)]
        with manifest.open(newline="", encoding="utf-8") as file:
            cells = list(csv.reader(file))[1:]
        assert [(image_of(row[0], manifest), names_of(row[1])) for row in cells] == [row[:2] for row in rows]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in cells for cell in row)


@pytest.mark.parametrize(("root", "spelt"), [(None, "../set/a.jpg"), (Path("set"), "a.jpg")])
def test_paths_are_relative_and_ordinary_names_stay_plain(root, spelt):
    image = put("set/a.jpg")
    write_manifest(Path("out/m.csv"), ["file", "label", "score"], [(image, ("'Gala'",), "0.25")], ["'Gala'"], root)
    assert Path("out/m.csv").read_text().splitlines() == ["file,label,score", f"{spelt},'Gala',0.25"]
    assert opened("out/m.csv", image_root=root).classes == ("'Gala'",)


def test_further_columns_are_collected_by_name():
    put("a.jpg"), put("=b.jpg")
    put("m.csv", "file,label,Age,duplicate_of\n./a.jpg,0.5,,\n'=b.jpg,1,40,.\\a.jpg\n")
    source = open_manifest(Path("m.csv"), Options(Columns(others=("age", "absent")), None, 0, 0, False))
    found = {name: [own.texts[code] for code in own.codes] for name, own in source.details.columns.items()}
    assert found == {"column:age": ["", "40"], "column:duplicate_of": ["", source.key(0)]}
    assert (source.details.has_raw_labels, source.classes) == (True, ("0.5", "1"))
