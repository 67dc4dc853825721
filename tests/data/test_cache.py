"""Whatever happens to the cache, the data that is read is the same."""

import gzip
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from imgclsmob_tp import RunError, UserError
from imgclsmob_tp.data.archives import archive_of, unpacked
from imgclsmob_tp.data.layouts import demo
from tests.data.support import contents, full_disk, opened, serving
from tests.data.writers import put, tar

IMAGES = [(random.Random(number).randbytes(3000), name) for number, name in enumerate(["cat", "cat", "dog", "dog"])]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(demo, "_IMAGES_PER_CLASS", {"train": 1, "val": 2})
    monkeypatch.setattr(os, "sync", lambda: time.sleep(0.01))  # a real one waits for all other programs' files
    return tmp_path / "cache"


def written(kind, images=IMAGES):
    files = [(f"{name}/{number}.jpg", data) for number, (data, name) in enumerate(images)]
    if kind == "archive":
        return tar("a.tar", files)
    if kind == "shard":
        pairs = [((f"{n}.jpg", data), (f"{n}.cls", name.encode())) for n, (data, name) in enumerate(images)]
        tar("s.tar", [member for pair in pairs for member in pair])
        Path("s.tar.gz").write_bytes(gzip.compress(Path("s.tar").read_bytes(), 0))
        return "s.tar.gz"
    if kind == "table":
        for number, (data, _) in enumerate(IMAGES):
            put(f"images/{number}.jpg", data)
        rows = "".join(f"images/{IMAGES.index(image)}.jpg,{image[1]}\n" for image in images)
        Path("t.csv.gz").write_bytes(gzip.compress(f"file,label\n{rows}".encode(), 0))
        return "t.csv.gz"
    return "demo"


def keeping_its_times(path, write):
    before = path.stat()
    write()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def zero_the_middle(path):
    data, third = path.read_bytes(), path.stat().st_size // 3
    keeping_its_times(path, lambda: path.write_bytes(data[:third] + bytes(third) + data[2 * third :]))


DAMAGE = {
    "deleted": Path.unlink,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": zero_the_middle,
    "copied": lambda path: shutil.copy(path, path.with_stem("another")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["archive", "shard", "table", "demo"])
def test_damage_to_any_file_changes_nothing(kind, damage, cache):
    spec = written(kind)
    expected = contents(opened(spec))
    assert kind == "demo" or expected == IMAGES
    files = sorted(path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock")
    for path in {path.suffix: path for path in files}.values():
        DAMAGE[damage](path)
        assert contents(opened(spec)) == expected


def test_a_shards_images_are_copied_again_when_they_are_damaged_in_mid_run(cache):
    source = opened(written("shard"))
    zero_the_middle(next(cache.rglob("*.images")))
    assert contents(source) == IMAGES


@pytest.mark.parametrize("kind", ["archive", "shard", "table"])
def test_a_file_that_is_rewritten_with_its_size_and_time_is_read_again(kind):
    spec = written(kind)
    assert contents(opened(spec)) == IMAGES
    changed = [IMAGES[1], IMAGES[0], *IMAGES[2:]]
    time.sleep(0.01)
    keeping_its_times(Path(spec), lambda: written(kind, changed))
    assert contents(opened(spec)) == changed


@pytest.mark.parametrize("kind", ["archive", "shard", "table", "demo", "url", "pipe"])
def test_a_full_disk_is_named(kind, cache):
    spec = written("shard" if kind in ("url", "pipe") else kind)
    with serving(".") as (url, _):
        spec = {"url": f"{url}/{spec}", "pipe": f"pipe:cat {spec}"}.get(kind, spec)
        with pytest.raises(RunError, match=f"{cache}: .*IMGCLSMOB_TP_CACHE"), full_disk(50):
            opened(spec)
        assert not list(cache.rglob("*.partial"))
        assert kind == "demo" or contents(opened(spec)) == IMAGES


@pytest.mark.parametrize("kind", ["archive", "shard", "table", "demo"])
def test_a_cache_that_cannot_be_made_is_named(kind, cache):
    cache.touch()
    with pytest.raises(UserError, match=f"{cache}: .*IMGCLSMOB_TP_CACHE"):
        opened(written(kind))


def test_archives_are_dropped_above_the_bound_unless_they_are_in_use(cache):
    for name in ("ended.tar", "running.tar", "new.tar"):
        tar(name, [(f"cat/{name}.jpg", bytes(1000))])
    code = "import pathlib, imgclsmob_tp.data.archives as a; a.unpacked(pathlib.Path('ended.tar'), 1000)"
    subprocess.run([sys.executable, "-c", f"import os; os.sync = int; {code}"], check=True)
    unpacked(Path("running.tar"), 2000)
    assert len(list(cache.rglob("*.jpg"))) == 2
    unpacked(Path("new.tar"), 1000)
    assert {path.stem for path in cache.rglob("*.jpg")} == {"running.tar", "new.tar"}


def test_an_unpacked_file_leads_back_to_its_archive():
    archive = Path(written("archive"))
    folder = unpacked(archive, 10**6)
    assert archive_of(folder / "cat/0.jpg") == archive_of(folder) == (archive.resolve(), folder)
    assert archive_of(archive) is archive_of(demo.demo_folder()) is None
