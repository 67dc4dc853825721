"""Downloads, and other libraries' files. `tests/oracles` checks the layouts against those libraries."""

import hashlib
import json
import pickle
import shutil
import subprocess
import sys
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import model_zoo
from model_zoo import UserError
from model_zoo.weights import fetch as fetching
from model_zoo.weights.fetch import fetch
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import published_weights
from tests.data.support import serving
from tests.support import metrics

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
RELEASED = published_weights()["resnet10"][0]


@pytest.fixture
def release(tmp_path, monkeypatch):
    """The content and checksum of a small stand-in for a release file, zipped into `served/`."""
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fetching, "RETRY", fetching.RETRY.new(backoff_factor=0))
    content = np.random.default_rng(0).bytes(300_000)
    Path("served").mkdir()
    with zipfile.ZipFile("served/file.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(RELEASED.file, content)
    return content, f"sha1:{hashlib.sha1(content).hexdigest()}"


def cached():
    return [path.name for path in Path("cache/weights").iterdir() if path.suffix != ".lock"]


def test_a_cut_download_is_retried_and_then_works_offline(release):
    content, checksum = release
    with serving("served", drops=2) as (url, downloads):
        published = replace(RELEASED, url=f"{url}/file.zip", checksum=checksum)
        assert fetch(published).read_bytes() == content
    assert downloads == {"file.zip": 3}
    assert fetch(published).read_bytes() == content
    assert cached() == [RELEASED.file]
    fetch(published).write_bytes(b"rot")
    with pytest.raises(UserError, match=r"wrong checksum\. Delete it"):
        fetch(published)


@pytest.mark.parametrize(
    ("drops", "name", "cause"),
    [(0, "file.zip", "wrong checksum"), (9, "file.zip", "IncompleteRead"), (0, "x.zip", "404")],
)
def test_a_failed_download_keeps_nothing_and_says_what_to_put_where(drops, name, cause, release):
    with serving("served", drops) as (url, _), pytest.raises(UserError, match=cause) as caught:
        fetch(replace(RELEASED, url=f"{url}/{name}"))
    assert cached() == []
    placed = Path("cache/weights", f"{RELEASED.file}.zip").absolute()
    assert f"fetch {url}/{name} elsewhere and save it as {placed}" in str(caught.value)
    shutil.copy("served/file.zip", placed)
    assert fetch(replace(RELEASED, url=f"{url}/{name}", checksum=release[1])).read_bytes() == release[0]


def test_a_busy_server_is_given_the_time_that_it_asks_for(release, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    with serving("served", busy=2) as (url, _):
        assert fetch(replace(RELEASED, url=f"{url}/file.zip", checksum=release[1])).read_bytes() == release[0]
    assert pauses == [7, 7]


def test_processes_at_once_download_once(release):
    code = """import sys, dataclasses
from model_zoo.weights import fetch, table
published = dataclasses.replace(table.published_weights()["resnet10"][0], url=sys.argv[1], checksum=sys.argv[2])
print("ready", flush=True), input(), print(fetch.fetch(published).stat().st_size)"""
    with serving("served", drops=1) as (url, downloads):
        command = [sys.executable, "-c", code, f"{url}/file.zip", release[1]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
        for process in processes:
            print(file=process.stdin, flush=True)
        assert [process.communicate()[0] for process in processes] == ["300000\n"] * 3
    assert downloads == {"file.zip": 2}


def save_as_imgclsmob(net, path):
    np.savez(path, **{variable.name: variable.numpy() for variable in net.variables})


def test_an_imgclsmob_file_opens_strictly(tiny, cli):
    net = model_zoo.get_model("resnet10", seed=0)
    save_as_imgclsmob(net, "mine.tf.npz")
    loaded = model_zoo.load("mine.tf.npz", "resnet10")
    np.testing.assert_array_equal(loaded(IMAGES), net(IMAGES))
    assert (loaded.classes[1], loaded.class_names[1]) == ("n01443537", "goldfish")
    settings = tiny(model="resnet10", resume="mine.tf.npz", input_size=16, num_epochs=1, batch_size=24)
    assert "head is replaced" in cli("train", settings)
    assert len(metrics(settings["save_dir"])) == 1
    assert "missing: features/stage1/unit2" in cli("train", tiny(model="resnet12", resume="mine.tf.npz"), status=2)
    assert "Name the model. The flag is --model." in cli("train", tiny(model=None, resume="mine.tf.npz"), status=2)
    assert WeightSource.file(Path(shutil.copy("mine.tf.npz", RELEASED.file))).info.name == "resnet10"


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [
        ("mine.npz", "resnet50", "resnet50_v1 for imgclsmob's resnet50, or resnet50b"),
        ("resnet101-0601-3fc260bc.tf.npz", None, "resnet101_v1 .* resnet101b"),
        ("resnet50-0605-34177a2e.tf.npz", "resnet50b", "release file of resnet50_v1"),
        ("seresnet50b-0533-539e58be.tf.npz", "seresnet50", "release file of seresnet50b"),
    ],
)
def test_a_name_that_could_mean_either_stride_is_refused(file, name, message):
    np.savez(file, x=np.zeros(1))
    with pytest.raises(UserError, match=message):
        model_zoo.load(file, name)


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_is_unpickled():
    np.savez("objects.npz", x=np.array([Planted()]))
    Path("raw.pkl").write_bytes(pickle.dumps(Planted()))
    with zipfile.ZipFile("torch.pth", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(Planted()))
    for name in ("objects.npz", "raw.pkl", "torch.pth"):
        with pytest.raises(UserError, match=name):
            model_zoo.load(name, "resnet10")
    assert not Path("ran").exists()


def test_a_timm_file_opens_strictly_with_its_own_config():
    path = shutil.copy(fetch(published_weights()["resnet18"][0]), "model.safetensors")
    np.testing.assert_array_equal(
        model_zoo.load(path, "resnet18")(IMAGES), model_zoo.get_model("resnet18", True)(IMAGES)
    )
    with pytest.raises(UserError, match="does not fit"):
        model_zoo.load(path, "resnet34")
    with pytest.raises(UserError, match="timm has no resnet50_v1"):
        model_zoo.load(path, "resnet50_v1")

    arrays = {name: array.astype(np.float16) for name, array in load_file(path).items()}
    save_file(arrays | {name: arrays[name][:2].copy() for name in ("fc.weight", "fc.bias")}, path)
    steps = {
        "input_size": [3, 96, 96],
        "crop_pct": 1.0,
        "interpolation": "bilinear",
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
    }
    Path("config.json").write_text(json.dumps({"label_names": ["cat", "dog"], "pretrained_cfg": steps}))
    net = model_zoo.load(path, "resnet18")
    assert (net.classes, net.preprocess(IMAGES[0]).shape, net(IMAGES).shape) == (["cat", "dog"], (96, 96, 3), (2, 2))
