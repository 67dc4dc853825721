"""Names in archives, and small archives and shards that unpack to a great deal."""

import gzip
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from imgclsmob_tp import UserError
from imgclsmob_tp.data import archives
from tests.data.support import contents, opened, serving, write_tfrecord
from tests.data.writers import tar


def zip_without_flag(names, encoding):
    """As Windows writes one, with nothing to tell the encoding."""
    stand_ins = {name: chr(ord("Q") + number) * len(name.encode(encoding)) for number, name in enumerate(names)}
    with zipfile.ZipFile("a.zip", "w") as zipped:
        for stand_in in stand_ins.values():
            zipped.writestr(stand_in, b"image")
    data = Path("a.zip").read_bytes()
    for name, stand_in in stand_ins.items():
        data = data.replace(stand_in.encode(), name.encode(encoding))
    Path("a.zip").write_bytes(data)
    return "a.zip"


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp932", "ソファ/1.jpg"), ("cp932", "机/表"), ("cp950", "許/1.jpg"), ("gbk", "乗/1.jpg")]
)
def test_half_a_character_is_not_taken_for_a_backslash(encoding, name):
    with pytest.raises(UserError, match=r"a\.zip .*UTF-8"):
        opened(zip_without_flag(["cat/1.jpg", name], encoding))
    with pytest.raises(UserError, match=r"a\.tar .*UTF-8"):
        opened(tar("a.tar", [("cat/1.jpg", b"x"), (name.encode(encoding).decode(errors="surrogateescape"), b"x")]))


@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", "\\"), ("utf-8", "/"), ("cp437", "/")])
def test_names_that_leave_no_doubt_are_read(encoding, mark):
    source = opened(zip_without_flag([f"café{mark}1.jpg", f"thé{mark}1.jpg"], encoding))
    assert source.classes == ("café", "thé")


def test_a_name_stays_within_the_folder():
    assert contents(opened(tar("a.tar", [("/cat/1.jpg", b"1"), ("cat/../dog/1.jpg", b"2")]))) == [
        (b"1", "cat"),
        (b"2", "dog"),
    ]
    for number, name in enumerate(["../1.jpg", "cat/../../1.jpg", "..\\1.jpg"]):
        with pytest.raises(UserError, match="outside"):
            opened(tar(f"{number}.tar", [("cat/1.jpg", b"1"), (name, b"2")]))
    with pytest.raises(UserError, match="cannot be made"):
        opened(tar("long.tar", [("cat/1.jpg", b"1"), (f"dog/{'x' * 300}.jpg", b"2")]))


def repeated(value, rows):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(pyarrow.scalar(0, "int32"), rows), [value])


def write_shard(name, rows, label="a", image=b"x"):
    if name.endswith(".tfrecord"):
        write_tfrecord(name, [{"image": image, "label": label}] * rows, "GZIP")
    elif name.endswith(".tgz"):
        header = tarfile.TarInfo("cat/1.jpg" if name == "folders.tgz" else "1.jpg")
        header.size = len(image)
        Path(name).write_bytes(gzip.compress((header.tobuf() + image + bytes(-len(image) % 512)) * rows + bytes(1024)))
    else:
        table = pyarrow.table({"image": pyarrow.repeat(image, rows), "label": repeated(label, rows)})
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(table, name, compression="zstd", store_schema=False)
        else:
            options = pyarrow.ipc.IpcWriteOptions(compression="zstd")
            with pyarrow.ipc.new_stream(name, table.schema, options=options) as writer:
                writer.write_table(table)
    return name


@pytest.mark.parametrize("name", ["s.parquet", "s.arrow", "s.tfrecord", "s.tgz", "folders.tgz"])
@pytest.mark.parametrize(("rows", "image"), [(3000, b"x"), (90, bytes(50_000))], ids=["rows", "bytes"])
def test_too_much_in_a_small_file(name, rows, image, monkeypatch):
    monkeypatch.setattr(archives, "MIN_MEMBERS", 100)
    monkeypatch.setattr(archives, "MAX_MEMBER_BYTES", 2_000_000)
    with pytest.raises(UserError, match=f"{name}.* limit of"):
        opened(write_shard(name, rows, image=image))


def test_one_long_label_many_times_in_one_row():
    labels = pyarrow.ListArray.from_arrays([0, 5000], repeated("y" * 2**20, 5000))
    table = pyarrow.table({"image": [b"x"], "label": labels})
    pyarrow.parquet.write_table(table, "s.parquet", compression="zstd", store_schema=False)
    with pytest.raises(UserError, match=r"s\.parquet.* 64 MiB"):
        opened("s.parquet", multi_label=True)


def test_one_long_cell_in_every_row_of_a_remote_shard():
    write_shard("s-00000-of-00001.parquet", 5000, label="y" * 2**20)
    with serving(".") as (url, _), pytest.raises(UserError, match=f"{url}/s-.* limit of"):
        opened(url + "/s-{00000..00000}-of-00001.parquet")
