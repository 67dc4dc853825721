"""Where a model looked."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, evaluate, train
from imgclsmob_tp.data.layouts.demo import demo_folder
from imgclsmob_tp.models.heatmaps import HeatMaps
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.devices import Devices
from model_zoo import layers
from model_zoo.preprocessing import Preprocessing
from model_zoo.probing import with_probe_pooling
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource
from tests.model_zoo.test_families import SMALLEST, slow_unless, suited
from tests.support import COLOURS, command_line, run, user_environment, write_image

CPU = Devices("CPU", 1)


@model_zoo.register("shapes", input_size=32)
def shapes(net, x):
    for index, stride in enumerate((2, 2, 1, 1)):
        x = layers.relu(layers.batch_norm(net / f"bn{index}", layers.conv(net / f"conv{index}", x, 24, 3, stride)))
    return layers.global_avg_pool(x)


def colour_on_and_off_the_object(model, cli):
    """How strongly the overlays colour a pixel of the shape, and one of the ground.

    The drawings are moved towards the corners, so that a map which only favours the middle would miss them.
    """
    Path("in").mkdir()
    for index, path in enumerate(sorted(demo_folder().glob("val/*/00[0-3].jpg"))):
        moved = np.roll(Image.open(path), (12 * (-1) ** index, 12 * (-1) ** (index // 2)), (0, 1))
        Image.fromarray(moved).save(f"in/{index:02}.png")
    cli("predict", ["--resume", model, "in", "--heatmaps", "out", "--json", "out.json", "-j", 0])
    steps, found = WeightSource.file(Path(model)).info.preprocessing, []
    for row in json.loads(Path("out.json").read_text()):
        seen = steps(Image.open(row["file"]))
        outline = cv2.convexHull(cv2.findNonZero((seen.min(-1) > 115).astype(np.uint8)))
        is_shape = cv2.fillConvexPoly(np.zeros(steps.size, np.uint8), outline, 1) > 0
        is_ground = cv2.dilate(is_shape.astype(np.uint8), np.ones((steps.size[0] // 6,) * 2)) == 0
        change = np.abs(np.asarray(Image.open(row["heatmap"]), float) - seen).sum(-1)
        found.append((change[is_shape].mean(), change[is_ground].mean()))
    return np.mean(found, 0)


def test_a_convolutional_networks_maps_fall_on_the_demos_shapes(cli):
    settings = {"model": "shapes", "data_dir": "demo", "num_epochs": 6, "batch_size": 32, "min_crop_area": 0.35}
    settings |= {"optimizer_name": "adamw", "lr": 0.01, "color_jitter": 0, "val_interval": 6, "val_samples": 30}
    run = train(Config(**settings, seed=0, num_data_workers=0)).folder
    on, off = colour_on_and_off_the_object(run / "best.safetensors", cli)
    assert on > 2 * off, (on, off)


@pytest.mark.parametrize(("kernel", "margin"), [(3, 1), (2, 0), (4, 0)])
def test_a_map_peaks_where_its_cell_is_centred_under_any_padding(kernel, margin):
    @model_zoo.register("summing", input_size=64)
    def summing(net, x):
        return layers.avg_pool(layers.avg_pool(x, kernel, 2, padding=margin), kernel, 2, padding=margin)

    head = {"output/kernel": np.array([[1, -1]] * 3, np.float32), "output/bias": np.zeros(2, np.float32)}
    info = ModelInfo("summing", ("light", "dark"), Preprocessing((64, 48), mean=(0, 0, 0)))
    image = np.zeros((1, 64, 48, 3), np.uint8)
    image[0, 36:48, 12:24] = 255
    with HeatMaps(Model(WeightSource(info, "a file", lambda: head), info), CPU) as heatmaps:
        (heat,) = heatmaps(image, [[0]])
    assert [np.average(each, weights=heat) for each in np.indices(heat.shape)] == pytest.approx([41.5, 17.5], abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("is_probe", [False, True])
def test_a_transformers_maps_fall_on_the_demos_shapes(is_probe, cli):
    """A linear head on DINOv2, which is the difference of each class's mean features from the mean of all."""
    source = WeightSource.pretrained("vit_small_patch14_dinov2")
    info = replace(source.info, preprocessing=Preprocessing((84, 84), 1.0))
    info, weights = with_probe_pooling(info) if is_probe else info, source.read()
    body = model_zoo.Network(info, trace(info), weights)
    folders = sorted((demo_folder() / "train").iterdir())
    examples = [[body.preprocess(Image.open(file)) for file in sorted(each.iterdir())[:10]] for each in folders]
    means = np.stack([np.mean(body(np.stack(images)), 0) for images in examples])
    kernel = (means - means.mean(0)).T
    head = {"output/kernel": kernel, "output/bias": -np.diag((means + means.mean(0)) @ kernel) / 2}
    info = replace(info, classes=tuple(each.name for each in folders))
    model_zoo.Network(info, trace(info), weights | head).save("model.safetensors")
    on, off = colour_on_and_off_the_object("model.safetensors", cli)
    assert on > 2 * off, (on, off)


def test_each_of_several_labels_has_its_own_place(reference, lights):
    source = WeightSource.file(reference(data_dir=lights, multi_label=True, num_epochs=6) / "best.safetensors")
    info = replace(source.info, preprocessing=Preprocessing((16, 48)))
    red, green = (info.classes.index(name) for name in ("red", "green"))
    image = np.repeat(np.array([[(210, 40, 40), (40, 40, 40), (40, 210, 40)]], np.uint8), 16, 1).repeat(16, 0)
    with HeatMaps(Model(source, info), CPU) as heatmaps:
        thirds = heatmaps(np.stack([image] * 2), [[red], [green]]).reshape(2, 16, 3, 16).mean((1, 3))
    assert thirds.argmax(1).tolist() == [0, 2]


@pytest.mark.parametrize("name", slow_unless(SMALLEST.values(), {"shufflenet_g3_wd4"}))
def test_each_family_gives_a_map_for_a_single_image(name):
    source, size = WeightSource.untrained(name), suited(name, (64, 96))
    info = replace(source.info, classes=("a", "b"), preprocessing=Preprocessing(size))
    image = np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8)
    with HeatMaps(Model(source, info), CPU) as heatmaps:
        heat = np.concatenate([heatmaps(image, [[each]]) for each in (0, 1)])
    assert (heat.shape, heat.max()) == ((2, *size), 1)
    assert heat.std() > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["vit_base_patch16_siglip_224", "deit_tiny_distilled_patch16_224", "vit_small_patch16_dinov3"]
)
def test_each_kind_of_pooling_gives_a_map(name):
    info = ModelInfo(name, ("a", "b"), Preprocessing((48, 64)), {"width": 16, "depth": 1, "heads": 2, "mlp_width": 16})
    images = np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8)
    with HeatMaps(Model(WeightSource(info, "random weights"), info), CPU) as heatmaps:
        assert heatmaps(images, [[0], [1]]).std() > 0


def test_files_keep_their_names_apart_and_replace_no_input(trained, cli):
    files = [write_image(Path("in", name), COLOURS["red"]) for name in ("a.jpg", "a.png", "sub/a.jpg")]
    Path("in/bad.jpg").write_text("no image")
    before = files[1].read_bytes()
    cli("predict", ["--resume", trained, "in", "--heatmaps", "in", "--batch-size", 1, "-j", 0], status=1)
    written = sorted(Path("in").glob("*.heatmap.png"))
    assert [path.name for path in written] == ["a-2.heatmap.png", "a.heatmap.png", "sub_a.heatmap.png"]
    assert Image.open(written[0]).size == (16, 16)
    assert files[1].read_bytes() == before
    assert "would replace the input" in cli("predict", ["--resume", trained, "in", "--heatmaps", "in"], status=2)
    assert "Cannot write" in cli("predict", ["--resume", trained, "in", "--heatmaps", files[0]], status=2)


def test_tensorflow_is_quiet_where_only_the_maps_need_it():
    model_zoo.get_model("resnet20_cifar10", seed=0).save(trained := "net.safetensors")
    files = [write_image(Path(f"{name}.png"), COLOURS[name]) for name in ("red", "green")]
    Path("wrong.csv").write_text("file,label\n{},0\n{},1\n".format(*files))
    scoring = {"resume": trained, "val_data": "wrong.csv", "num_data_workers": 0}
    evaluate(Config(**scoring))  # the cache then has the compiled form
    printed = run("eval", scoring | {"report": "report.html"}).stderr
    line = [*command_line("predict", {"resume": trained, "heatmaps": "maps"}), "red.png"]
    printed += subprocess.run(line, env=user_environment(), capture_output=True, text=True, check=True).stderr
    assert Path("maps/red.heatmap.png").exists() and "absl" not in printed and ".cc:" not in printed


def test_a_network_without_maps_is_refused_and_still_gets_its_report(colours, cli):
    model_zoo.register("mapless", input_size=4)(lambda net, x: tf.stop_gradient(tf.reshape(x, (-1, 48))))
    model_zoo.get_model("mapless", num_classes=3, seed=0).save("net.safetensors")
    write_image(Path("data/0/a.jpg")), write_image(Path("data/1/a.jpg"))
    assert "net.mark_stage" in cli("predict", ["--resume", "net.safetensors", "data", "--heatmaps", "out"], status=2)
    assert "has no heat maps" in cli("eval", {"resume": "net.safetensors", "val_data": "data", "report": "page.html"})
    assert "Most confident mistakes" in Path("page.html").read_text()
