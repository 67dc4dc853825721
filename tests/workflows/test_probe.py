"""`probe`, and the feature cache under it."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import model_zoo
from imgclsmob_tp.tools.features.feature_cache import open_feature_cache
from model_zoo import blocks, layers
from tests.support import TINY_NETS, as_flags, finish, metrics, start, write_classes, write_image


def embedded(result):
    match = re.search(r"Embedding (\d+) (?:of the \d+ )?images? with ", result["printed"])
    return int(match[1]) if match else 0


def test_a_folder_alone_gives_a_run_that_every_command_takes(command, photos, cli):
    result = command("probe", data_dir=photos)
    assert (result["samples"], result["top1_error"]) == (12, 0)
    folder = Path(result["folder"])
    assert folder.parent == Path("runs")
    scored = command("eval", resume=folder, data_dir=photos)
    assert scored["samples"] == 12
    assert scored["loss"] == pytest.approx(result["loss"], abs=1e-4) == metrics(folder)[0]["val_loss"]
    cli("predict", ["--resume", folder, photos / "red" / "000.jpg", "--json", "top.json"])
    assert json.loads(Path("top.json").read_text())[0]["top"][0]["label"] == "red"
    assert command("export", resume=folder, format="tflite", output="model.tflite")["difference"] < 1e-3

    before = (folder / "best.safetensors").read_bytes()
    printed = cli("train", {"resume": folder, "num_epochs": 1, "lr": 1e-6, "save_dir": "tuned", "num_data_workers": 0})
    assert "The head is" not in printed
    assert metrics("tuned")[0]["val_loss"] == pytest.approx(result["loss"], abs=1e-3)
    assert yaml.safe_load(Path("tuned/config.yaml").read_text())["optimizer_name"] == "adamw"
    assert (folder / "best.safetensors").read_bytes() == before


def test_only_new_images_are_embedded(command, photos, own_cache, trained):
    settings = {"data_dir": photos, "save_dir": "run"}
    assert embedded(command("probe", **settings, num_gpus=2, device="cpu")) == 60
    (photos / "red" / "000.jpg").rename(photos / "blue" / "moved.jpg")
    assert embedded(command("probe", **settings)) == 0
    write_image(photos / "red" / "new.jpg", (220, 40, 40), seed=99)
    write_image(photos / "red" / "001.jpg", (220, 40, 40), seed=98)
    assert embedded(command("probe", **settings)) == 2
    assert embedded(command("calibrate", resume="run", data_dir=photos, output="calibrated.safetensors")) == 0
    assert embedded(command("probe", **settings, input_size=12)) == 61
    assert embedded(command("probe", **settings, resume=trained)) == 61


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_embeds_only_the_training_part_and_has_its_own_cache(precision, command, photos, own_cache):
    exact = command("probe", data_dir=photos, save_dir="exact")
    half = command("probe", data_dir=photos, save_dir="half", precision=precision)
    assert embedded(half) == 48 and "float16" in half["printed"]
    assert half["loss"] != exact["loss"] and half["loss"] == pytest.approx(exact["loss"], abs=0.01)
    assert command("eval", resume="half", data_dir=photos)["loss"] == pytest.approx(half["loss"], rel=1e-3)
    for name, earlier in ((precision, half), ("fp32", exact), ("auto", exact)):
        again = command("probe", data_dir=photos, save_dir="again", precision=name, device="cpu")
        assert (embedded(again), again["loss"]) == (0, earlier["loss"])


def test_features_that_overflow_in_float16_stop_the_probe(command, photos):
    net = model_zoo.get_model("plain", num_classes=0, seed=0)
    for variable in net.trainable_variables:
        variable.assign(1000 * variable)
    net.save("large.safetensors")
    settings = {"data_dir": photos, "resume": "large.safetensors"}
    assert "overflow in float16" in command("probe", **settings, precision="fp16", status=2)["printed"]
    assert command("probe", **settings, precision="bf16")["top1_error"] == 0


def test_a_probe_of_cached_features_does_not_load_tensorflow(command, photos, own_cache):
    model_zoo.get_model("mobilenet_wd4", num_classes=0, seed=0, in_size=32).save("net.safetensors")
    command("probe", data_dir=photos, resume="net.safetensors")
    flags = ["probe", *as_flags({"data_dir": photos, "resume": "net.safetensors"})]
    code = f"import sys, imgclsmob_tp.cli as cli; assert cli.main({flags}) == 0 and 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_cache_survives_a_kill(command, backbone, own_cache, tmp_path):
    data = write_classes(tmp_path / "many", {"blue": 80, "red": 80}, seed=7)
    code = Path("kill.py")
    # The kill comes in the second group of 64 images.
    code.write_text(
        f"{TINY_NETS.read_text()}\nimport os\nfrom imgclsmob_tp.tools.features.feature_cache import FeatureCache\n"
        "trim, calls = FeatureCache._trim, []\n"
        "def cut_short(*arguments):\n"
        "    calls.append(trim(*arguments))\n"
        "    if len(calls) == 2 and 'KILL' in os.environ: os.kill(os.getpid(), 9)\n"
        "if 'KILL' in os.environ: FeatureCache._trim = cut_short\n"
    )
    settings = {"data_dir": data, "model_code": code, "num_data_workers": 0}
    finish(start("probe", settings | {"resume": backbone}, env={"KILL": "1"}), -signal.SIGKILL)
    resumed = command("probe", **settings)
    assert embedded(resumed) == 160 - 64
    shutil.rmtree(own_cache)
    assert command("probe", **settings)["loss"] == pytest.approx(resumed["loss"], abs=1e-5)


def test_the_cache_is_bounded_and_drops_what_was_used_longest_ago(own_cache):
    keys, vectors = [bytes([number]) for number in range(250)], np.arange(250 * 1000, dtype=np.float32).reshape(250, -1)
    with open_feature_cache(0.0004) as cache:
        for at in range(0, 250, 10):
            cache.put(keys[at : at + 10], vectors[at : at + 10])
            cache.get(keys[:1])
        found = cache.get(keys)
    assert sum(path.stat().st_size for path in own_cache.rglob("*.sqlite*")) <= 410_000
    assert [found[index] is not None for index in (0, 1, 100, 249)] == [True, False, False, True]
    np.testing.assert_array_equal(found[249], vectors[249])


def test_a_tiny_or_damaged_cache_gives_the_result(command, photos, own_cache):
    assert command("probe", data_dir=photos, cache_gb=1e-9)["top1_error"] == 0
    (file,) = own_cache.rglob("*.sqlite")
    file.write_bytes(b"not a database" * 500)
    assert command("probe", data_dir=photos)["top1_error"] == 0


def test_several_labels_groups_and_a_test_part(command, lights):
    rows = (lights / "train.csv").read_text().splitlines()
    table = [f"{rows[0]},site", *(f"{lights}/{row},s{number // 8}" for number, row in enumerate(rows[1:]))]
    Path("all.csv").write_text("\n".join(table))
    data = {"train_data": "all.csv", "group_column": "site", "test_data": lights / "val.csv", "multi_label": True}
    result = command("probe", **data, save_dir="run")
    assert result["samples"] in (8, 16)
    assert (
        result["mean_average_precision"] == json.loads(Path("run/test.json").read_text())["mean_average_precision"] == 1
    )
    assert command("eval", resume="run", train_data="all.csv")["loss"] == pytest.approx(result["loss"], abs=1e-4)


def test_a_network_with_a_head_of_its_own(command, photos):
    @model_zoo.register(
        "clipped", input_size=16, head=lambda net, x, count: blocks.map_head(net, x, count, activation=layers.relu)
    )
    def clipped(net, x):
        return layers.relu(layers.conv(net / "conv", x, 8, 3, stride=2))

    model_zoo.get_model("clipped", num_classes=7, seed=0).save("net.safetensors")
    result = command("probe", data_dir=photos, resume="net.safetensors", save_dir="run")
    assert command("eval", resume="run", data_dir=photos)["loss"] == pytest.approx(result["loss"], abs=1e-4)
    image = Image.open(photos / "green" / "000.jpg")
    net = model_zoo.load("run/best.safetensors")
    assert net.classes[np.argmax(net(net.preprocess(image)[None]))] == "green"


def test_nothing_is_replaced_and_bad_images_are_counted(command, photos, trained):
    assert "holds a training run" in command("probe", 2, data_dir=photos, save_dir=trained)["printed"]
    command("probe", data_dir=photos, save_dir="run")
    assert "would replace" in command("probe", 2, data_dir=photos, save_dir="run", resume="run")["printed"]
    assert "both" in command("probe", 2, data_dir=photos, save_dir="run", json="run/metrics.jsonl")["printed"]
    for number in range(8):
        (photos / "red" / f"{number:03}.jpg").write_bytes(b"broken %d" % number)
    assert "--max-bad-fraction" in command("probe", 2, data_dir=photos)["printed"]
    assert command("probe", data_dir=photos, max_bad_fraction=0.2)["top1_error"] == 0
