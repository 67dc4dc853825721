"""Shards as each format's own library writes and reads them."""

import gzip
import hashlib
import http.server
import json
import os
import socket
import tarfile
import threading
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import huggingface_hub.constants
import pyarrow.parquet
import pytest
import webdataset

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.layouts.specs import absolute_spec
from tests.data.support import contents, open_parts, opened, write_tfrecord
from tests.data.writers import Picture, arrow_table, hub_parquet, put, tar
from tests.support import SHARED, needs_shared_data

DOWNLOADS = Counter()  # of the `hub`
TWO = [("1.jpg", b"one"), ("1.cls", b"0"), ("2.jpg", b"two"), ("2.cls", b"1")]
BOTH = [(b"one", "0"), (b"two", "1")]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_sample_of_links_and_stray_files(mode):
    links = [("3.jpg", tarfile.LNKTYPE, "1.jpg"), ("3.cls", tarfile.SYMTYPE, "2.cls")]
    members = [("README.md", b"Notes"), *TWO, *links, ("stats.json", b'{"count": 3}')]
    assert contents(opened(tar("s.tar", members, mode))) == [*BOTH, (b"one", "1")]
    with pytest.raises(UserError, match=r"3\.jpg, a link to no file"):
        opened(tar("t.tar", [*TWO, ("3.jpg", tarfile.LNKTYPE, "gone.jpg")], mode))


@pytest.mark.parametrize("extension", ["cls2", "index", "id", "output.cls"])
def test_the_members_that_webdataset_decodes_as_integers(extension):
    path = tar("s.tar", [("a.input.img", b"one"), (f"a.{extension}", b"3")][::-1])
    (theirs,) = webdataset.WebDataset(path, shardshuffle=False).decode()
    ours = opened(path, image_column="input.img", num_classes=4)
    assert list(ours) == [(theirs["input.img"], theirs[extension], theirs["__key__"])]


def test_joined_tars_may_repeat_their_keys():
    assert contents(opened(tar("s.tar", TWO + TWO))) == BOTH + BOTH


def test_a_v7_tar():
    data = bytearray(Path(tar("s.tar", TWO)).read_bytes())
    for start in range(0, 4096, 1024):
        data[start + 257 : start + 512] = bytes(255)
        data[start + 148 : start + 156] = b" " * 8
        data[start + 148 : start + 156] = b"%06o\0 " % sum(data[start : start + 512])
    assert contents(opened(put("v7", bytes(data)))) == BOTH


def test_variables_are_webdatasets(monkeypatch):
    tar("in/0.tar", TWO)
    with pytest.raises(UserError, match="WDS_ROOT"):
        opened("${ROOT}/{0..0}.tar")
    monkeypatch.setenv("WDS_ROOT", str(Path("in").absolute()))
    monkeypatch.setenv("PLAIN", "0.tar")
    assert (
        contents(opened(absolute_spec("${ROOT}/{0..0}.tar"))) == contents(opened("pipe:cat ${ROOT}/${PLAIN}")) == BOTH
    )


def test_chmod_does_not_fail_a_run():
    source = opened(tar("s.tar", TWO))
    Path("s.tar").chmod(0o400)
    os.link("s.tar", "backup")
    assert contents(source) == BOTH


def test_zlib_records_and_an_empty_gzip_shard():
    records = [{"image": data * 50_000, "label": int(label)} for data, label in BOTH]
    write_tfrecord("d/train-00000-of-00002", records, "ZLIB")
    write_tfrecord("d/train-00001-of-00002", [], "GZIP")
    assert gzip.decompress(Path("d/train-00001-of-00002").read_bytes()) == b""
    assert contents(opened("d:train")) == [(data * 50_000, label) for data, label in BOTH]
    os.truncate("d/train-00000-of-00002", Path("d/train-00000-of-00002").stat().st_size - 3)
    with pytest.raises(UserError, match="cut short"):
        opened("d:train")


PARTS = {"train": [Picture("1", ".jpg", "a"), Picture("2", ".jpg", "b")], "val": [Picture("3", ".jpg", "a")]}


@pytest.fixture
def hub(monkeypatch):
    """The few requests of the Hugging Face hub that listing and reading a data set make, on loopback."""
    hub_parquet(root := Path("repo").absolute(), PARTS)

    def entry(path):
        oid = hashlib.sha1(str(path).encode()).hexdigest()
        kind = "directory" if path.is_dir() else "file"
        return {"type": kind, "path": str(path.relative_to(root)), "size": path.stat().st_size, "oid": oid}

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, body, status=200):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            url = urlsplit(self.path)
            before, _, inner = unquote(url.path).partition("/main")
            path = root / inner.lstrip("/")
            if before.endswith("/tree"):
                is_deep = parse_qs(url.query.lower()).get("recursive") == ["true"]
                self.answer([entry(each) for each in path.glob("**/*" if is_deep else "*")])
            elif before.endswith("/resolve") and not path.exists():
                self.answer(b"", 404)
            elif before.endswith("/resolve"):
                DOWNLOADS[path.name] += 1
                first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
                self.answer(path.read_bytes()[int(first) : int(last) + 1 if last else None])
            else:
                self.answer({"id": "owner/set", "sha": "0" * 40})

        def do_POST(self):
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            self.answer([entry(root / name) for name in asked if (root / name).exists()])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint, connect = f"http://127.0.0.1:{server.server_port}", socket.create_connection

        def connect_to_the_server(address, *arguments, **options):
            assert address == server.server_address, "the library has found another way to the real hub"
            return connect(address, *arguments, **options)

        monkeypatch.setattr(socket, "create_connection", connect_to_the_server)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        huggingface_hub.HfFileSystem.clear_instance_cache()  # an instance keeps the address of an earlier test's server
        yield "hf://datasets/owner/set"
        server.shutdown()


def test_a_data_set_on_the_hub(hub):
    parts = open_parts(Config(data_dir=hub, num_data_workers=0).data, lazy=True)
    assert parts["train"].classes == ("b", "a")
    for part, pictures in PARTS.items():
        assert contents(parts[part]) == [(each.data, each.label) for each in pictures]
    assert len(opened(f"{hub}:train")) == len(opened(f"{hub}/data/train-*")) == 2


def test_a_shard_comes_from_the_hub_in_one_request(hub, tmp_path):
    (root,) = {path.parents[1] for path in tmp_path.rglob("train-*.parquet")}
    large = arrow_table([Picture("1", ".jpg", "a")], ["a"])
    large = large.set_column(0, "image", [[{"bytes": os.urandom(12_000_000), "path": "1.jpg"}]])
    pyarrow.parquet.write_table(large, root / "data/large-00000-of-00001.parquet")
    assert len(opened(f"{hub}:large").read(0)) == 12_000_000
    assert DOWNLOADS["large-00000-of-00001.parquet"] == 1


def test_an_imagefolder_on_the_hub_is_pointed_to_its_download(hub, tmp_path):
    for path in list(tmp_path.rglob("*.parquet")):
        path.rename(path.with_suffix(".jpg"))
    with pytest.raises(UserError, match="hf download owner/set --repo-type dataset --local-dir"):
        opened(hub)


def test_unlabelled_or_unlike_parquet_shards_are_refused():
    pyarrow.parquet.write_table(arrow_table([Picture("1", ".jpg", None)], ["a", "b"]), "test.parquet")
    with pytest.raises(UserError, match=r"test\.parquet.* -1\b"):
        opened("test.parquet")
    for name, classes in (("1", ["a", "b"]), ("2", ["b", "a"])):
        pyarrow.parquet.write_table(arrow_table(PARTS["train"], classes), f"{name}.parquet")
    with pytest.raises(UserError, match=r"\{1,2\}\.parquet"):
        opened("{1,2}.parquet")


@needs_shared_data
def test_parquet_that_datasets_wrote():
    train = open_parts(Config(data_dir=SHARED / "hf-parquet").data, lazy=False)["train"]
    assert train.classes == ("tulips", "daisy", "roses")
    assert all((SHARED / "flowers/train" / train.classes[sample.label] / sample.key).exists() for sample in train)
