"""The commands on real photos, held to timm's results."""

import json
from statistics import mean

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import model_zoo
from tests.support import SHARED, metrics, needs_shared_data, run

pytestmark = needs_shared_data


@pytest.mark.parametrize(
    ("model", "top1", "top5"),
    [("resnet18", 0.165, 0.045), pytest.param("resnet50", 0.045, 0.0, marks=pytest.mark.slow)],
)
def test_pretrained_errors_are_timms(model, top1, top5, tmp_path, cli):
    cli("eval", {"model": model, "use_pretrained": True, "data_dir": SHARED / "imagenet200", "json": "out.json"})
    result = json.loads((tmp_path / "out.json").read_text())
    assert (result["samples"], result["skipped"], result["top1_error"], result["top5_error"]) == (200, 0, top1, top5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
def test_pretrained_logits_are_timms(model):
    reference = np.load(SHARED / "imagenet200" / "timm_logits.npz")
    net = model_zoo.get_model(model, pretrained=True)
    images = np.stack([net.preprocess(Image.open(SHARED / "imagenet200" / name)) for name in reference["files"]])
    forward = tf.function(net)
    logits = np.concatenate([forward(batch) for batch in np.split(images, 10)])
    assert np.abs(logits - reference[model]).max() < 0.02
    assert [net.classes[label] for label in reference["labels"]] == [name.split("/")[1] for name in reference["files"]]


@pytest.mark.slow
def test_resnet50_on_eight_towers(tmp_path):
    data = {"data_dir": SHARED / "flowers"}
    settings = {"model": "resnet50", "num_gpus": 8, "batch_size": 2, "input_size": 64, "num_epochs": 1}
    print(run("train", settings | data).stdout)
    (folder,) = (tmp_path / "runs").iterdir()
    (row,) = metrics(folder)
    run("eval", data | {"resume": folder / "last.safetensors", "json": "out.json"})
    result = json.loads((tmp_path / "out.json").read_text())
    assert row["val_samples"] == result["samples"] == 500
    assert row["val_error_top1"] == result["top1_error"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("recipe", "bound"),
    [
        ({"model": "resnet18", "use_pretrained": True, "input_size": 128, "num_epochs": 3, "lr": 0.05}, 0.21),
        ({"model": "resnet10", "input_size": 64, "num_epochs": 10, "lr": 0.02}, 0.48),
    ],
    ids=["fine-tuned", "from scratch"],
)
def test_flowers_error(recipe, bound):
    common = {"data_dir": SHARED / "flowers", "batch_size": 32, "min_crop_area": 0.35, "color_jitter": 0}
    errors = []
    for seed in (0, 1, 2):
        run("train", recipe | common | {"resize_inv_factor": 0.875, "seed": seed, "save_dir": seed})
        errors.append(metrics(str(seed))[-1]["val_error_top1"])
    print(f"{recipe['model']}: {errors}, mean {mean(errors):.3f}")
    assert mean(errors) <= bound


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_two_flowers_side_by_side_are_both_found(tmp_path):
    random = np.random.default_rng(0)
    for part, count in (("train", 600), ("val", 250)):
        files, rows = sorted((SHARED / "flowers" / part).glob("*/*")), ["file,labels"]
        for number in range(count):
            pair = [files[index] for index in random.choice(len(files), 2, replace=False)]
            halves = [ImageOps.fit(Image.open(file).convert("RGB"), (96, 96)) for file in pair]
            Image.fromarray(np.hstack(halves)).save(tmp_path / f"{part}{number}.jpg", quality=95)
            rows.append(f"{part}{number}.jpg,{' '.join(file.parent.name for file in pair)}")
        (tmp_path / f"{part}.csv").write_text("\n".join(rows))
    settings = {"config": "finetune", "model": "resnet18", "multi_label": True, "data_dir": tmp_path, "seed": 0}
    shape = {"input_size": 96, "input_width": 192, "resize_mode": "stretch"}
    print(run("train", settings | shape | {"num_epochs": 4, "save_dir": "run"}, timeout=1700).stdout)
    assert metrics("run")[-1]["val_mean_average_precision"] >= 0.8


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_cifar_fast_learns_in_eight_epochs():
    errors = []
    for seed in (1, 2, 3):
        run("train", {"config": "cifar_fast", "data_dir": SHARED / "cifar5k.zip", "seed": seed, "save_dir": seed})
        errors.append(metrics(str(seed))[-1]["val_error_top1"])
    print(f"cifar_fast: {errors}, mean {mean(errors):.4f}")
    assert mean(errors) <= 0.22  # the speedrun's script has 0.21, and 2,000 images give a standard error of 0.009
