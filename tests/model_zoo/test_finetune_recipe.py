"""`--config finetune` follows the kind of network, and a begun run keeps its version."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from imgclsmob_tp import Config, train
from model_zoo.weights.model_file import model_file_bytes
from tests.engine.support import assert_same_run, stop_at
from tests.model_zoo.support import INFO


@pytest.fixture(autouse=True)
def _model_file(weights):
    Path("vit.safetensors").write_bytes(model_file_bytes(INFO, weights))


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize(
    ("given", "has_layer_decay"),
    [
        ({"model": "resnet18"}, False),
        ({"model": "mobilenetv4_hybrid_medium"}, False),
        ({"model": "registered_later"}, False),
        ({"model": "vit_small_patch14_dinov2", "freeze": "backbone"}, False),
        ({"model": "vit_small_patch14_dinov2"}, True),
        ({"model": "mobilenetv3_large_100"}, False),
        ({"model": "mobilenetv3_small_100.lamb_in1k"}, True),
        ({"model": "eva02_tiny_patch14_224"}, True),
        ({"model": "convnext_tiny.fb_in22k"}, True),
        ({"model": "hf-hub:owner/name"}, True),
        ({"resume": "convnext_tiny.fb_in22k"}, True),
        ({"resume": "saved"}, True),
        ({"resume": "vit.safetensors"}, True),
    ],
)
def test_the_recipe_follows_the_network(given, has_layer_decay):
    assert ("layer_decay" in Config.from_file("finetune", **given).given()) == has_layer_decay


def test_convnext_gets_a_higher_rate_than_a_transformer():
    shares = [
        Config.from_file("finetune", model=name).backbone_lr_scale
        for name in ("convnext_tiny", "swin_tiny_patch4_window7_224")
    ]
    assert shares == [0.5, 0.03]


@pytest.mark.parametrize("again", ["same", "same with --save-dir", "--resume RUN"])
def test_a_transformer_that_began_under_other_values_of_its_recipe_keeps_them(again, short, change_recipe, cli):
    given = (
        short | {"resume": "vit.safetensors", "warmup_epochs": 0.5} | ({"save_dir": "run"} if "dir" in again else {})
    )
    with change_recipe("finetune_transformer", lr=0.0025, layer_decay=None, dropout=0.2):
        begun = Config.from_file("finetune", **given)
        run = train(begun, callbacks=[stop_at(4)]).folder
    printed = cli("train", given | {"config": "finetune"} | ({"resume": run} if "RUN" in again else {}))
    assert "Continuing at step" in printed
    assert "lr 0.0025" in printed
    if again == "same":
        assert_same_run(run, train(replace(begun, save_dir="unbroken")).folder)
        assert "--layer-decay" in cli("train", given | {"config": "finetune", "attempt": 2})


def test_a_run_under_the_transformers_recipe_keeps_it_when_its_first_weights_are_gone(folder, short, cli):
    given = short | {"model": "./saved"}
    unbroken = train(Config.from_file("finetune", **given, save_dir="unbroken")).folder
    run = train(Config.from_file("finetune", **given), callbacks=[stop_at(4)]).folder
    shutil.rmtree(folder)
    cli("train", given | {"config": "finetune"})
    assert_same_run(run, unbroken)


@pytest.mark.parametrize(("rate", "backbones"), [(1e-3, 3e-5), (3e-3, 3e-5), (1e-4, 3e-5), (1e-5, 1e-5)])
def test_another_rate_is_the_heads_unless_it_is_below_the_backbones(rate, backbones):
    settings = Config.from_file("finetune", model="vit_tiny_patch16_224", lr=rate).given()
    assert settings["lr"] * settings["backbone_lr_scale"] == pytest.approx(backbones)
