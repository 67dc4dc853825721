"""Folders and repositories of timm's and transformers'. `tests/oracles` checks their logits against those libraries."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import model_zoo
from imgclsmob_tp.models.exports.formats.timm import write_timm_folder
from model_zoo import UserError
from model_zoo.weights.classes import imagenet_classes, imagenet_names, named_classes
from model_zoo.weights.pretrained_folder import PretrainedFolder
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import published_weights
from tests.model_zoo.support import INFO


def edit(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_whole(source, weights):
    assert source.info == INFO
    np.testing.assert_equal(source.read(), weights)


def test_a_folder_opens_in_every_spelling(folder, weights):
    for name in ("saved", "./saved/", "local-dir:saved", str(folder.absolute())):
        assert_whole(WeightSource.pretrained(name), weights)
    for path in (folder, folder / "model.safetensors"):
        assert_whole(WeightSource.file(path), weights)
    assert model_zoo.load(folder).classes == ["blue", "green", "red"]
    with pytest.raises(UserError, match="Ask for pretrained weights"):
        model_zoo.get_model("saved")
    with pytest.raises(UserError, match="holds a vit_tiny_patch16_224, not a resnet18"):
        model_zoo.load(folder, "resnet18")


def test_a_networks_name_wins_over_a_folder_called_the_same(folder):
    folder.rename("resnet18")
    assert WeightSource.pretrained("resnet18").label == "timm/resnet18.a1_in1k"
    assert WeightSource.pretrained("./resnet18").info == INFO


def test_shards_in_bfloat16(folder, weights):
    arrays = {key: array.astype(ml_dtypes.bfloat16) for key, array in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    files = {key: f"part{index % 2}.safetensors" for index, key in enumerate(arrays)}
    for name in set(files.values()):
        save_file({key: arrays[key] for key in arrays if files[key] == name}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    found = WeightSource.file(folder).read()
    for name, values in weights.items():
        np.testing.assert_allclose(found[name], values, rtol=2**-8)
    (folder / "part1.safetensors").unlink()
    with pytest.raises(UserError, match=r"lacks part1\.safetensors"):
        model_zoo.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "volo_d1_224"}, "not among the networks"),
        ({"architecture": "seresnet18"}, "not among the networks"),  # imgclsmob's is another network
        ({"global_pool": "max"}, "pool max"),
        ({"model_args": {"act_layer": "relu"}}, "model_args act_layer"),
        ({"model_args": {"depth": 10**9}}, "depth 1000000000"),
        ({"model_args": {"global_pool": "max"}}, "pool max"),
        ({"model_args": {"embed_dim": 16, "num_heads": 3}}, "heads"),
        ({"model_args": {"depth": 2, "embed_dim": 16, "num_heads": 2, "patch_size": 8}}, "missing: features/unit2"),
        ({"pretrained_cfg": {"input_size": [1, 16, 16]}}, "Only RGB"),
        ({"pretrained_cfg": {"input_size": [3, 16, 16]}}, "cannot be understood.*crop_pct"),
        ({"label_names": ["cat", "dog"]}, r"output/kernel is \(16, 3\)"),
    ],
)
def test_what_would_be_misread_is_refused(changes, message, folder):
    edit(folder, **changes)
    with pytest.raises(UserError, match=message):
        model_zoo.load(folder)


def test_a_pickle_or_a_broken_config_is_named(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="is a pickle"):
        model_zoo.load(folder)
    for content, message in (
        ("{", "cannot be understood"),
        ("[]", "JSON object"),
        ('{"model_type": "levit"}', "not levit"),
    ):
        (folder / "config.json").write_text(content)
        with pytest.raises(UserError, match=message):
            model_zoo.load(folder)
    with pytest.raises(UserError, match=r"has no config\.json"):
        model_zoo.get_model("./elsewhere", pretrained=True)


@pytest.mark.parametrize(
    ("config", "name", "options"),
    [
        ({"model_type": "resnet"}, "resnet50", {}),
        ({"model_type": "resnet", "downsample_in_bottleneck": True, "depths": [3, 4, 23, 3]}, "resnet101_v1", {}),
        ({"model_type": "convnext", "depths": [3, 3, 27, 3]}, "convnext_small", {"final_epsilon": 1e-12}),
        ({"model_type": "dinov2", "image_size": 518}, "vit_base_patch14_dinov2", {}),
        (
            {"model_type": "vit", "image_size": 384, "layer_norm_eps": 1e-6},
            "vit_base_patch16_384",
            {"interpolation": "bicubic"},
        ),
    ],
)
def test_a_config_of_transformers_finds_its_network(config, name, options):
    Path("config.json").write_text(json.dumps(config))
    info = WeightSource.pretrained("./").info
    assert (info.name, info.options, info.classes) == (name, options, ())


def test_imagenets_labels_become_wnids_only_in_imagenets_order():
    labels = [f"{name}, or so" for name in imagenet_names().values()]
    assert named_classes(labels) == imagenet_classes()
    assert named_classes([labels[1], labels[0], *labels[2:]])[0] == "goldfish, or so"
    assert named_classes(["LABEL_0", "LABEL_1"]) == ("0", "1")
    assert named_classes(["crane", "owl", "crane"]) == ("crane (0)", "owl", "crane (2)")


@pytest.mark.parametrize(("licence", "is_shown"), [("cc-by-nc-4.0", True), ("mit", False)])
def test_a_repository_is_read_at_one_commit_and_a_narrow_licence_shown(licence, is_shown, hub, weights, caplog):
    Path("commit/README.md").write_text(f"---\nlicense: {licence}\n---\n")
    with caplog.at_level(logging.WARNING, "model_zoo"):
        assert_whole(WeightSource.pretrained("hf-hub:owner/name@v2"), weights)
    assert (hub[0], set(hub[1:])) == ("v2", {"commit"})
    assert (licence in caplog.text) == is_shown
    with pytest.raises(UserError, match=r"Could not get config\.json of hf-hub:owner/typo"):
        WeightSource.pretrained("hf-hub:owner/typo")


def test_a_tags_licence_is_shown_and_its_projection_dropped(weights, monkeypatch, caplog):
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", "cache")
    write_timm_folder(replace(INFO, name="vit_base_patch32_clip_224"), weights, Path("cache/weights"))
    Path("cache/weights/model.safetensors").rename("cache/weights/vit_base_patch32_clip_224.metaclip_400m.safetensors")
    with caplog.at_level(logging.WARNING, "model_zoo"):
        found = WeightSource.pretrained("vit_base_patch32_clip_224.metaclip_400m").read()
    assert "CC-BY-NC-4.0" in caplog.text
    assert set(weights) - set(found) == {"output/kernel", "output/bias"}


def test_paligemmas_towers_have_gemmas_terms_whatever_their_configs_say():
    towers = [each for files in published_weights().values() for each in files if each.tag.startswith("pali")]
    expected = ["gemma" if each.tag.endswith("_pt") else "gemma-research-only" for each in towers]
    assert (len(towers), [each.licence for each in towers]) == (17, expected)
    Path("config.json").write_text(json.dumps({"pretrained_cfg": {"license": "apache-2.0"}}))
    assert [PretrainedFolder(each.file, Path, each.file).licence() for each in towers] == expected
