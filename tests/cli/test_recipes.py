"""The recipes that come with the package."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import model_zoo
from imgclsmob_tp import Config
from imgclsmob_tp.config.merging import over_file
from imgclsmob_tp.config.recipes import find_config, recipe_names
from imgclsmob_tp.formats.upgrade import earlier_requests
from model_zoo.weights.model_file import read_info
from tests.support import ROOT, TINY_NETS, as_flags, metrics, weights, write_classes

PUBLISHED_EPOCHS = {"resnet50_baseline": 90, "resnet50_a1": 600, "resnet50_a2": 300, "resnet50_a3": 100}
NETWORK_FOR = {  # the recipes that leave the network to the user
    "finetune": {"model": "resnet18"},
    "finetune_convnext": {"model": "convnext_atto"},
    "finetune_small": {"model": "mobilenetv3_small_100"},
    "finetune_transformer": {"model": "vit_small_patch14_dinov2"},
    "last_blocks": {"model": "resnet18", "freeze_blocks": 6},
}


def few_steps(name, colours):
    folder = colours / "train" if name == "vgg16_frozen" else colours
    return {
        "config": name,
        "data_dir": folder,
        "num_epochs": 2,
        "batch_size": 8,
        "num_data_workers": 0,
        "save_dir": "run",
    }


@pytest.mark.parametrize("name", recipe_names())
def test_each_recipe_runs_on_a_tiny_network(name, colours, cli):
    small = {"model": "residual", "model_code": TINY_NETS, "input_size": 16, "global_batch": 16}
    small |= {"model": "staged", "freeze_blocks": 1, "head_stages": 2} if name == "leaves" else {}
    cli("train", [*as_flags(few_steps(name, colours) | small), "--no-use-pretrained"])
    assert np.isfinite([row["train_loss"] for row in metrics("run")]).sum() == 2
    stored, used = (
        yaml.safe_load(path.read_text()) for path in (ROOT / "configs" / f"{name}.yaml", Path("run/config.yaml"))
    )
    overridden = {*small, *few_steps(name, colours), "use_pretrained", "warmup_epochs", "train_sizes"}
    if stored.get("resize_mode") == "auto":  # these images are nearly square, so they get the model's own crop
        stored["resize_mode"] = None
    assert {key: used[key] for key in stored.keys() - overridden} == {
        key: stored[key] for key in stored.keys() - overridden
    }
    assert stored["num_epochs"] == PUBLISHED_EPOCHS.get(name, stored["num_epochs"])


@pytest.mark.slow
@pytest.mark.parametrize("name", recipe_names())
def test_each_recipe_runs_on_its_own_network(name, colours, cli):
    settings = few_steps(name, colours) | {"input_size": 64, "global_batch": 16, "num_epochs": 1}
    start = ["--no-use-pretrained"] if name == "vgg16_frozen" else []
    cli("train", as_flags(settings | NETWORK_FOR.get(name, {})) + start)
    assert np.isfinite(metrics("run")[0]["train_loss"])
    assert len(weights("run")) > 30


def test_the_global_batch_follows_the_hardware_or_is_refused(tiny, cli):
    assert "4 a tower, 16 a step" in cli("train", tiny(global_batch=16, batch_size=None, num_gpus=2, accum_steps=2))
    assert "cannot be made of 3 towers" in cli("train", tiny(global_batch=16, num_gpus=3), status=2)
    assert "shared evenly by 3 lanes" in cli("train", tiny(global_batch=16, batch_size=None, num_gpus=3), status=2)
    assert "a step takes 48, not --global-batch 2048" in cli("train", tiny(global_batch=2048))


def test_a_model_file_takes_the_place_of_a_recipes_network(colours, cli):
    model_zoo.get_model("tiny", num_classes=0, seed=0).save("start.safetensors")
    cli("train", few_steps("cifar", colours) | {"resume": "start.safetensors", "input_size": 16, "global_batch": 16})
    assert read_info(Path("run/last.safetensors")).name == "tiny"


def test_an_unknown_recipe_is_explained(cli):
    assert cli("train", {"config": "fintune"}, status=2).count("finetune") > " ".join(recipe_names()).count("finetune")


def test_balancing_changes_the_mix_of_classes_that_the_loss_sees(tiny, cli, tmp_path):
    data = write_classes(tmp_path / "tail", {"red": 62, "blue": 2})
    val = write_classes(tmp_path / "val", {"red": 5, "blue": 5}, seed=1)
    losses = []
    for power in (0, 1):
        cli("train", settings := tiny(train_data=data, val_data=val, balance_classes=power, lr=1e-9, model="plain"))
        losses.append(metrics(settings["save_dir"])[0]["train_loss"])
    assert abs(losses[0] - losses[1]) > 0.02


def test_a_run_in_a_folder_that_is_named_for_a_recipe_without_its_flip_is_found(colours, change_recipe):
    """Up to version 0.3.0, the name of a default folder covered the recipe's values."""
    given = {"model": "tiny", "data_dir": str(colours)}
    with change_recipe("resnet50_baseline", flip=None):
        earlier = over_file(Config, find_config(Path("resnet50_baseline")), given, "train").given()
    request = over_file(Config, find_config(Path("resnet50_baseline")), given, "train")
    assert request.flip == "horizontal"
    assert earlier in [each.given() for each in earlier_requests(request)]
