"""Input past a stated limit, FIFOs, link loops and unsafe archives: each is exit 2 with its name."""

import gzip
import json
import logging
import os
import sys
import tarfile
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from imgclsmob_tp.data import archives, limits
from imgclsmob_tp.data.labels import class_names
from imgclsmob_tp.data.shards import webdataset
from imgclsmob_tp.runtime.logs import log, on_terminal
from tests.data.support import contents, opened
from tests.data.writers import put, tar
from tests.support import mentions


@pytest.fixture
def refused(cli):
    put("a.jpg")
    put("m.csv", "file,label\na.jpg,0\na.jpg,1\n")
    return lambda flags: cli("check", ["-j", "0", *flags.split()], status=2)


ALIASES = "top_k:\n- &a0 [1]\n" + "".join(f"- &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
DEEP = "[" * 100_000 + "]" * 100_000


def info(**split):
    return json.dumps({"splits": {"train": split}})


TOO_MUCH = {
    "aliases": ("c.yaml", ALIASES, "--config c.yaml"),
    "an alias in itself": ("c.yaml", "top_k: &a [*a]", "--config c.yaml"),
    "deep YAML": ("c.yaml", f"top_k: {DEEP}", "--config c.yaml"),
    "deep JSON": ("m.json", DEEP, "--train-data m.json"),
    "deep JSON Lines": ("m.jsonl", f"{DEEP}\n{DEEP}", "--train-data m.jsonl"),
    "a deep class list": ("c.json", DEEP, "--train-data m.csv --classes c.json"),
    "a deep description": ("d/_info.json", DEEP, "--data-dir d"),
    "a described range": ("d/_info.json", info(filenames="{0..999999999}.tar", shard_lengths=[]), "--data-dir d"),
    "a described length": ("d/_info.json", info(filenames=["0.tar"], shard_lengths=[10**12]), "--data-dir d"),
    "a count of shards": ("d/train-0-of-999999999999", "", "--data-dir d"),
    "a long line": ("l.csv", "file,label\n" + "a" * 2**21, "--train-data l.csv"),
    "a long cell": ("l.csv", "file,label\na.jpg,0\na.jpg," + "a" * 2**18, "--train-data l.csv"),
    "a long label": ("l.csv", "file,label\na.jpg," + "9" * 5000, "--train-data l.csv"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_file_past_a_limit(case, refused):
    name, text, flags = TOO_MUCH[case]
    put(name, text)
    message = refused(flags)
    assert "limit" in message
    assert Path(name).name in message or "999999999" in message


@pytest.mark.parametrize("pattern", ["{0..999999999}", "{0..999}{0..999}", "{a,{b,c{0..999999}}}", "{a,b}" * 40])
def test_endless_braces(pattern, refused):
    assert mentions(refused(f"--train-data x-{pattern}.tar"), "100,000")


def test_too_many_classes(refused, monkeypatch):
    monkeypatch.setattr(class_names, "MAX_CLASSES", 1)
    assert mentions(refused("--train-data m.csv"), "m.csv", 2, 1)


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path.name)], ids=["FIFO", "link loop"])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("odd.csv", "--train-data odd.csv"),
        ("odd.tar", "--train-data odd*.tar"),
        ("odd.txt", "--train-data m.csv --classes odd.txt"),
        ("odd.yaml", "--config odd.yaml"),
        ("d/cat/odd.jpg", "--data-dir d"),
        ("d/train.csv", "--data-dir d"),
        ("d/train-0.tar", "--data-dir d"),
        ("d/_info.json", "--data-dir d"),
    ],
)
def test_what_cannot_be_read_to_its_end(make, name, flags, refused):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    make(Path(name))
    assert Path(name).name in refused(flags)


def test_a_link_up_the_tree_is_refused_until_it_is_removed(refused):
    put("d/cat/1.jpg")
    put("d/dog/1.jpg")
    Path("d/cat/up").symlink_to("..")
    assert "d/cat/up is a link back" in refused("--data-dir d")
    Path("d/cat/up").unlink()
    assert len(opened("d")) == 2


@pytest.mark.parametrize(("link", "target"), [("d/cat/more", "../dog"), ("d/all", ".")])
def test_a_link_that_gives_images_a_second_class(link, target, refused):
    put("d/cat/1.jpg")
    put("d/dog/1.jpg")
    Path(link).symlink_to(target)
    assert f"{link} is a link" in refused("--data-dir d")


def test_members_that_unpack_to_too_much(refused, monkeypatch):
    for module in (archives, webdataset):
        monkeypatch.setattr(module, "MAX_MEMBER_BYTES", 10 * 1024)
    large = bytes(1_000_000)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("cat/1.jpg", large)
    tar("a.tgz", [("cat/1.jpg", large)], "w:gz")
    tar("s.tar", [("1.cls", b"0"), ("1.jpg.gz", gzip.compress(large))])
    put("l.csv.gz", gzip.compress(large))
    for name in ("a.zip", "a.tgz", "s.tar", "l.csv.gz"):
        assert mentions(refused(f"--train-data {name}"), name, "10 KiB")


LONG = "y" * 10_000


def parquet(labels, **options):
    rows = pyarrow.table({"file": ["a.jpg"] * len(labels), "label": labels})
    pyarrow.parquet.write_table(rows, "t.parquet", compression="zstd", **options)
    return "t.parquet"


def sheet(column, value):
    book = openpyxl.Workbook()
    for row in range(1, 400):
        book.active.cell(row, 1, "a.jpg"), book.active.cell(row, column, value)
    book.save("t.xlsx")
    return "t.xlsx"


SMALL_BUT_HUGE = {
    "one cell many times": lambda: parquet([LONG] * 400),
    "in lists": lambda: parquet([[LONG] * 200] * 2),
    "in a struct": lambda: parquet([{"choices": [LONG]}] * 400),
    "shared prefixes": lambda: parquet([LONG] * 400, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    "plain cells": lambda: parquet([LONG] * 400, use_dictionary=False),
    "Parquet rows": lambda: parquet([0] * 100_000),
    "Parquet items": lambda: parquet([[0] * 100_000]),
    "JSON values": lambda: put("t.json.gz", gzip.compress(b"[" + b"{}," * 30_000 + b"{}]")),
    "a JSON text": lambda: put("t.json.gz", gzip.compress(json.dumps([LONG * 50]).encode())),
    "lines": lambda: put("t.csv.gz", gzip.compress(b"\n" * 90_000)),
    "empty cells in the last column": lambda: sheet(16_384, ""),
    "one text in many cells": lambda: sheet(2, LONG),
}


@pytest.mark.parametrize("case", SMALL_BUT_HUGE)
def test_a_small_table_that_unpacks_to_a_great_deal(case, refused, monkeypatch):
    monkeypatch.setattr(limits, "MIN_TABLE_ROWS", 1000)
    monkeypatch.setattr(limits, "MIN_UNPACKED_TABLE_BYTES", 100_000)
    name = SMALL_BUT_HUGE[case]()
    assert mentions(refused(f"--train-data {name}"), name, "limit")


def test_an_archive_above_the_cache_size_needs_a_larger_one(refused):
    tar("a.tar", [("cat/1.jpg", bytes(2000))])
    assert "--cache-gb" in refused("--train-data a.tar --cache-gb 1e-6")
    assert len(opened("a.tar", cache_gb=1e-5)) == 1


@pytest.mark.parametrize("escape", ["name", "link"])
def test_an_archive_writes_nothing_outside_the_cache(escape, refused, tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", "cache")
    members = {
        "name": [("../../../../../out.jpg", b"x")],
        "link": [("up", tarfile.SYMTYPE, str(tmp_path)), ("up/out.jpg", b"x")],
    }
    assert "a.tar" in refused("--train-data " + tar("a.tar", [("cat/1.jpg", b"x"), *members[escape]]))
    assert not list(tmp_path.rglob("out.jpg"))


def test_an_archive_is_unpacked_again_when_it_changes_and_refused_when_cut(refused):
    members = [("cat/1.jpg", b"one"), ("dog/1.jpg", tarfile.LNKTYPE, "cat/1.jpg")]
    first = opened(tar("a.tar", members))
    assert contents(first) == [(b"one", "cat"), (b"one", "dog")]
    assert list(first.files()) == [Path("a.tar")]
    assert len(opened(tar("a.tar", [*members, ("dog/2.jpg", bytes(20_000))]))) == 3
    os.truncate("a.tar", 1536)
    assert "a.tar" in refused("--train-data a.tar")


def test_the_log_escapes_control_characters_and_bears_a_closed_output(capsys, monkeypatch):
    log.warning("%s\nnext", "a\x1b]0;title\x07\rb")
    assert capsys.readouterr().err == "WARNING: a\\x1b]0;title\\x07\\rb\nnext\n"
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    log.info("unheard")
    assert not on_terminal()
