import gzip
import io
import json
import os
import tarfile
import time
from pathlib import Path

import fsspec
import numpy as np
import pytest
import requests

import model_zoo
from imgclsmob_tp import Config, RunError, UserError, evaluate, train
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.loading.streams import Sampling
from imgclsmob_tp.data.order import epoch_batches
from imgclsmob_tp.data.shards import shard, transfer
from tests.data.support import contents, folder_samples, open_training_data, opened, serving, write_tars, write_tfrecord
from tests.engine.support import stop_at
from tests.support import SHARED, distance, mentions, needs_shared_data, weights, write_classes


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(transfer, "ATTEMPTS", 3)
    monkeypatch.setattr(transfer, "BACKOFF", lambda _: 0)


@pytest.fixture
def samples(colours):
    return folder_samples(colours / "val")


def numbered(samples):
    return [(path.read_bytes(), str(number)) for path, _, number in samples]


def test_every_source_gives_the_same_error(tiny, colours, cli):
    val = write_classes(Path("val").absolute(), {"blue": 9, "green": 7, "red": 7})
    for file in sorted(val.glob("red/*"))[:3]:
        file.rename(val / "blue" / f"wrong{file.name}")
    samples = folder_samples(val)
    Path("names.csv").write_text("path,label\n" + "".join(f"{path},{name}\n" for path, name, _ in samples))
    Path("numbers.txt").write_text("".join(f"{path} {number}\n" for path, _, number in samples))
    write_tars("tars/%d.tar", samples, 10)
    write_tars("json-%d.tar.gz", samples, 10, lambda name, _: {"json": {"width": 3, "label": name}})
    write_tfrecord(
        "classic", [{"image/encoded": path.read_bytes(), "image/class/label": k + 1} for path, _, k in samples]
    )
    cli("pack", {"val_data": val, "output": "packed", "format": "tfrecord", "encoding": "raw"})
    model = train(Config(**tiny(num_epochs=8))).folder
    with serving(".") as (url, _):
        specs = ["val", "names.csv", "numbers.txt", "tars", "json-*.tar.gz", "classic", "packed", "packed:validation"]
        specs += [url + "/tars/{0..2}.tar", url + "/packed", "pipe:cat tars/{0..2}.tar", f"file://{Path.cwd()}/tars/*"]
        results = {spec: evaluate(Config(resume=model, val_data=spec, num_data_workers=0)) for spec in specs}
    assert {spec: (each["samples"], each["top1_error"]) for spec, each in results.items()} == dict.fromkeys(
        specs, (23, 3 / 23)
    )


@pytest.mark.parametrize("spec", ["s-{08..10}.tar", "s-08.tar::s-{09,10}.tar", "s-*.tar", "s-0?.tar::s-10.tar"])
def test_patterns(spec, samples):
    write_tars("t-%d.tar", samples, 8)
    for number in range(3):
        Path(f"t-{number}.tar").rename(f"s-{number + 8:02}.tar")
    assert contents(opened(spec)) == numbered(samples)


@pytest.mark.parametrize("suffix", ["tar.gz", "tgz", "tar.bz2", "tar.xz"])
def test_compressed_tars(suffix, samples):
    write_tars(f"%d.{suffix}", samples, 99)
    assert contents(opened(f"0.{suffix}")) == numbered(samples)


def write_members(members):
    with tarfile.open("hand.tar", "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(data or b""), tarfile.DIRTYPE if data is None else tarfile.REGTYPE
            tar.addfile(member, io.BytesIO(data or b""))
    return "hand.tar"


def test_webdatasets_rules_for_members():
    members = {"a.d": None, "__meta__/x.cls": b"9", "README": b"", "a.d/1.JPG": b"one", "a.d/._1.JPG": b"junk"}
    members |= {"a.d/1.cls": b"4\n", "2.cls.gz": gzip.compress(b"1"), "2.left.png.gz": gzip.compress(b"two")}
    source = opened(write_members(members), num_classes=5)
    assert list(source) == [(b"one", 4, "a.d/1"), (b"two", 1, "2")]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"1.jpg": b"x", "2.jpg": b"x", "1.cls": b"0"}, "no label for the sample 2"),
        ({"1.cls": b"0"}, "no image for the sample 1"),
        ({"1.jpg": b"x", "1.seg.png": b"x", "1.cls": b"0"}, "several images.*--image-column"),
        ({"1.jpg": b"x", "1.json": b'{"kind": 1}'}, "no label column among kind.*--label-column"),
        ({"1.jpg": b"x", "1.json": b"{"}, "not valid JSON"),
    ],
)
def test_doubtful_samples_are_named(members, message):
    with pytest.raises(UserError, match=f"hand.tar has .*{message}"):
        opened(write_members(members))


def test_fields_can_be_named():
    members = {"1.jpg": b"photo", "1.seg.png": b"mask", "1.cls": b"0", "1.json": b'{"kind": "cat"}'}
    assert contents(opened(write_members(members), image_column="jpg", label_column="kind")) == [(b"photo", "cat")]


@needs_shared_data
def test_webdatasets_own_sample():
    source = opened(SHARED / "webdataset" / "sample.tgz")
    with tarfile.open(SHARED / "webdataset" / "sample.tgz") as tar:
        expected = {name[:-4]: int(tar.extractfile(name).read()) for name in tar.getnames() if name.endswith(".cls")}
    assert {sample.key: sample.label for sample in source} == expected
    assert len([EncodedImage(sample.data).decode() for sample in source]) == 90


@pytest.mark.parametrize("name", ["0.tar", "0.tar.gz", "0.tfrecord"])
@pytest.mark.parametrize("kept", [0, 5120, 1000, 2000])
def test_a_cut_shard_is_refused(name, kept, samples):
    write_tars("%d.tar", samples, 99)
    write_tars("%d.tar.gz", samples, 99)
    write_tfrecord("0.tfrecord", [{"image": path.read_bytes(), "label": number} for path, _, number in samples])
    os.truncate(name, kept)
    with pytest.raises(UserError, match=f"{name} is (not a whole|cut short|empty)"):
        opened(name)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_classic_imagenet_records(compression):
    record = {"image/encoded": b"x", "image/class/label": 1, "image/filename": "a.JPEG"}
    write_tfrecord("d/train-00000-of-00001", [record, record | {"image/class/label": 3}], compression)
    write_tfrecord("d/validation-00000-of-00001", [record | {"image/class/synset": "n01440764"}], compression)
    data = open_training_data(Config(data_dir="d").data)
    assert list(data.train) == [(b"x", 0, "a.JPEG"), (b"x", 1, "a.JPEG")]
    assert data.train.classes == ("0", "2")
    assert data.val.classes == ("n01440764",)


def test_records_that_count_from_zero_are_not_shifted_silently():
    write_tfrecord("r.tfrecord", [{"image/encoded": b"x", "image/class/label": label} for label in (1, 0)])
    with pytest.raises(UserError, match="--label-column image/class/label"):
        opened("r.tfrecord")
    assert opened("r.tfrecord", label_column="image/class/label").labels.indices.tolist() == [1, 0]


def test_a_missing_shard_of_a_numbered_set_is_noticed():
    for number in (0, 2):
        write_tfrecord(f"d/validation-0000{number}-of-00003", [{"image": b"x", "label": 0}])
    with pytest.raises(UserError, match=r"\b2\b.*\b3\b.*\b1\b"):
        opened("d")


def test_the_index_is_built_once_outside_the_data_and_again_after_a_change(samples, monkeypatch):
    write_tars("data/%02d.tar", samples, 2)
    before = sorted(Path("data").iterdir())
    assert contents(opened("data", num_data_workers=2)) == numbered(samples)
    assert sorted(Path("data").iterdir()) == before
    built, build = [], shard.Shard._build
    monkeypatch.setattr(shard.Shard, "_build", lambda self: built.append(self.location.name) or build(self))
    stale = opened("data")
    assert built == []
    times = Path("data/00.tar").stat()
    write_tars("data/%02d.tar", samples[:-3:-1], 2)
    os.utime("data/00.tar", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert contents(opened("data"))[:3] == numbered([samples[-1], samples[-2], samples[2]])
    assert built == ["00.tar"]
    with pytest.raises(UserError, match="has changed"):
        stale.read(0)
    for index in Path("cache/shards").glob("*.index"):
        index.write_bytes(index.read_bytes()[:-3] + b"bad")
    assert contents(opened("data"))[2:] == numbered(samples)[2:]


def test_one_shard_feeds_any_lanes_and_workers_like_a_folder(tiny, colours):
    write_tars("%d.tar", folder_samples(colours / "train"), 99, lambda name, _: {"cls": name})
    shards = train(Config(**tiny(train_data="0.tar", num_gpus=3, num_data_workers=2))).folder
    assert distance(weights(shards), weights(train(Config(**tiny(num_gpus=3))).folder)) == 0


def test_shards_sorted_by_class_are_shuffled_whole_or_refused(colours, tiny, cli, monkeypatch):
    write_tars("s/%d.tar", folder_samples(colours / "train"), 8)
    draws, epoch_draws = [], Sampling.epoch_draws
    monkeypatch.setattr(Sampling, "epoch_draws", lambda *given: draws.append(epoch_draws(*given)) or draws[-1])
    settings = tiny(train_data="s", val_fraction=0.1, batch_size=8, num_epochs=1)
    assert mentions(cli("train", settings | {"cache_gb": 1e-6}, status=2), "pack", "--cache-gb")
    train(Config(**settings), callbacks=[stop_at(1)])
    train(Config(**settings))
    size = len(open_training_data(Config(**settings).data).train)
    assert len(draws) > 1
    for each in draws:
        assert any(np.array_equal(each, epoch_batches(size, 1, 8, 1, epoch)) for epoch in range(9))


def test_a_dropped_connection_is_retried_and_the_copy_kept(samples):
    write_tars("%d.tar", samples, 12)
    with serving(".", drops=1) as (url, downloads):
        for _ in range(2):
            assert contents(opened(url + "/{0,1}.tar")) == numbered(samples)
        assert downloads == {"0.tar": 2, "1.tar": 2}
        write_tars("%d.tar", samples[:3], 12)
        assert len(opened(url + "/0.tar")) == 3


def test_a_server_that_keeps_failing_is_named(samples):
    write_tars("%d.tar", samples, 99)
    with serving(".", drops=99) as (url, _):
        with pytest.raises(RunError, match=r"Could not fetch .*/0\.tar in several tries"):
            opened(url + "/0.tar")
        with pytest.raises(UserError, match=r"/1\.tar \(404 Client Error"):
            opened(url + "/1.tar")
    with pytest.raises(RunError, match="status 3: no such bucket"):
        opened("pipe:echo no such bucket >&2; exit 3")
    assert len(opened("pipe:cat 0.tar; exit 141")) == 23
    assert not list(Path("cache/shards").glob(".*"))


def test_the_cache_keeps_its_bound(samples):
    write_tars("%d.tar", samples, 3)
    limit = 3 * max(path.stat().st_size for path, *_ in samples) * 2
    with serving(".") as (url, downloads):
        source = opened(url + "/{0..7}.tar", cache_gb=limit / 1e9)
        for index, expected in enumerate(numbered(samples)):
            assert source.read(index) == expected[0]
            assert sum(path.stat().st_size for path in Path("cache/shards").glob("*.images")) <= limit
        (leftover := Path("cache/shards/.0123.cut.partial")).touch()
        source.read(0)
    assert downloads["0.tar"] == 3
    assert not leftover.exists()


@pytest.fixture
def packed(colours, cli):
    cli("pack", {"data_dir": colours, "output": "packed", "shard_size": 2, "num_data_workers": 0})
    return Path("packed")


def test_a_busy_server_gets_the_time_that_it_asks_for_and_the_cache_stays_good(samples, monkeypatch):
    write_tars("%d.tar", samples, len(samples))
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    with serving(".") as (url, downloads):
        expected = contents(opened(f"{url}/0.tar"))
        answers = iter([503, 503])
        head = requests.head

        def busy_head(*arguments, **options):
            reply = head(*arguments, **options)
            reply.status_code = next(answers, 200)
            return reply

        with monkeypatch.context() as patch:
            patch.setattr(requests, "head", busy_head)
            assert contents(opened(f"{url}/0.tar")) == expected
        assert downloads["0.tar"] == 1
    pauses.clear()
    with serving(".", busy=1) as (url, _):
        assert contents(opened(f"{url}/0.tar")) == expected
    assert pauses == [7, 7]


def test_any_error_of_an_fsspec_library_is_retried_and_then_explained(samples, monkeypatch):
    class Dropped(Exception):
        """Like those of httpx, which hf:// uses, this is no OSError."""

    write_tars("%d.tar", samples, len(samples))
    system = fsspec.filesystem("memory")
    system.pipe("/set/0.tar", Path("0.tar").read_bytes())
    original, failures = type(system)._open, [Dropped("peer closed")] * 5

    def flaky(*arguments, **options):
        if arguments[1].endswith(".tar") and failures:
            raise failures.pop()
        return original(*arguments, **options)

    monkeypatch.setattr(type(system), "_open", flaky)
    with pytest.raises(RunError, match=r"in several tries \(peer closed\)"):
        opened("memory://set/*.tar")
    assert len(opened("memory://set/*.tar")) == len(samples)


def test_described_remote_shards_are_fetched_only_as_needed(packed, tiny):
    with serving(packed) as (url, downloads):
        data = open_training_data(Config(data_dir=url).data)
        assert (len(data.train), len(data.val), data.classes) == (48, 23, ("blue", "green", "red"))
        assert list(downloads) == ["_info.json"]
        data.train[5]
        assert list(downloads) == ["_info.json", "train-00002-of-00024.tar"]
        remote = train(Config(**tiny(data_dir=url, num_data_workers=2))).folder
        assert max(count for name, count in downloads.items() if name.endswith(".tar")) == 1
    assert distance(weights(remote), weights(train(Config(**tiny(data_dir=packed))).folder)) == 0


def test_training_starts_after_the_first_few_remote_shards(colours, tiny, cli):
    rows = [f"{path} {name}\n" for path, name, _ in folder_samples(colours / "train")]
    Path("list.txt").write_text("".join(rows * 25))
    cli("pack", {"train_data": "list.txt", "output": "many", "shard_size": 30})
    with serving("many") as (url, downloads):
        train(Config(**tiny(train_data=f"{url}:train", batch_size=2)), callbacks=[stop_at(1)])
    assert 4 <= len(downloads) - 1 <= 8  # of 40


def test_a_description_without_classes_takes_them_from_the_validation_data(packed, tiny):
    info = json.loads((packed / "_info.json").read_text())
    (packed / "_info.json").write_text(json.dumps({"splits": info["splits"]}))
    with serving(packed) as (url, downloads):
        settings = tiny(train_data=url + "/train-{00000..00023}-of-00024.tar", val_data=f"{url}:validation")
        open_training_data(Config(**settings).data)
        assert not [name for name in downloads if name.startswith("train")]
        assert model_zoo.load(train(Config(**settings)).folder / "last.safetensors").classes == ["0", "1", "2"]


def test_a_remote_shard_is_checked_when_it_is_read(packed, tiny, cli, samples):
    with serving(packed) as (url, _):
        write_tars("%d.tar", samples[:3], 3)
        Path("0.tar").replace(packed / "train-00007-of-00024.tar")
        assert mentions(cli("train", tiny(data_dir=url), status=2), "train-00007-of-00024.tar", 3, 2)
        write_tars("%d.tar", [(samples[0][0], "", 7)] * 2, 2)
        Path("0.tar").replace(packed / "train-00007-of-00024.tar")
        os.utime(packed / "train-00007-of-00024.tar", (0, 0))
        assert mentions(cli("train", tiny(data_dir=url), status=2), "train-00007-of-00024.tar", 7)


def test_a_command_runs_only_from_the_users_own_flags_or_config(tiny, cli, colours):
    write_tars("%d.tar", folder_samples(colours / "val"), 99)
    command = "pipe:touch ran; cat 0.tar"
    Path("mine.yaml").write_text(f"val_data: '{command}'")
    folder = (settings := tiny(config="mine.yaml"))["save_dir"]
    cli("train", settings)
    Path("ran").unlink()
    for flags in ({"resume": folder}, {"config": folder / "config.yaml"}):
        assert "give it as --val-data" in cli("train", flags, status=2)
    Path("d").mkdir()
    Path("d/_info.json").write_text(json.dumps({"splits": {"val": {"filenames": [command], "shard_lengths": [23]}}}))
    with pytest.raises(UserError, match="Cannot read"):
        opened("d")
    assert not Path("ran").exists()
    assert "finished" in cli("train", {"resume": folder, "val_data": command})
