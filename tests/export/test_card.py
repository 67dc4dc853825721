"""The model card."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import model_zoo
from imgclsmob_tp import Config, calibrate, evaluate, train
from model_zoo.weights.source import WeightSource
from tests.support import write_classes

HOSTILE = "<b>|[x](y)\x1b"


@pytest.fixture(scope="module")
def run(tiny_settings, tmp_path_factory):
    """A folder with data in three parts, and a run on it."""
    root = tmp_path_factory.mktemp("card")
    for seed, (part, count) in enumerate({"train": 10, "val": 6, "test": 4}.items()):
        write_classes(root / "data" / part, {"red": count + 1, HOSTILE: count}, seed)
    train(Config(**tiny_settings | {"data_dir": root / "data", "save_dir": root / "run"}))
    return root


def card_of(cli, **flags):
    flags = {"format": "onnx", "output": "model.onnx", "card": "card.md", "json": "out.json"} | flags
    cli("export", flags | {"num_data_workers": 0})
    return Path(flags["card"]).read_text()


def error_row(result):
    return "| top-1 error | {:.2%} | 95%: {:.2%} to {:.2%}".format(result["top1_error"], *result["top1_interval"])


def test_a_card_states_what_a_run_recorded(run, cli):
    card = card_of(cli, resume=run / "run")
    assert ModelCard(card).data.pipeline_tag == "image-classification"
    assert not {"license", "base_model"} & ModelCard(card).data.to_dict().keys()
    test, validation = card.split("test images, as its run recorded")[1].split("on 13 validation images, as recorded")
    assert error_row(json.loads((run / "run/test.json").read_text())) in test
    assert error_row(evaluate(Config(resume=run / "run", data_dir=run / "data", num_data_workers=0))) in validation
    for fact in ("21 training images and 13 validation", "| red | 11 |", r"| \<b\>\|\[x\](y)\\x1b | 10 |"):
        assert fact in card
    for fact in ("from random weights", "no gate", "just covers 18x18", "on 4 drawn images"):
        assert fact in card
    assert f"| {json.loads(Path('out.json').read_text())['latency_ms']:.3g} ms |" in card
    assert str(run) not in card


def test_with_data_a_card_scores_the_export_and_names_the_first_weights(run, tiny, cli, monkeypatch):
    """A tiny network stands in for the published ResNet-18, and a second training starts from the first."""
    model_zoo.get_model("tiny", num_classes=2).save("start.safetensors")
    published = replace(WeightSource.file(Path("start.safetensors")), label="timm/resnet18.a1_in1k")
    monkeypatch.setattr(WeightSource, "pretrained", lambda name: published)
    data = {"data_dir": run / "data", "num_data_workers": 0}
    first = train(Config(**tiny(use_pretrained=True, num_epochs=1, **data))).folder
    second = train(Config(**tiny(resume=first / "best.safetensors", num_epochs=1, **data))).folder
    threshold = calibrate(Config(resume=second, **data), "model.safetensors")["unknown_threshold"]

    card = card_of(cli, resume="model.safetensors", quantize="float16", **data)
    assert ModelCard(card).data.base_model == "timm/resnet18.a1_in1k"
    assert "The licence of those weights is Apache-2.0" in card
    assert "This export was scored on 13 validation images" in card
    assert error_row(evaluate(Config(resume="model.onnx", **data))) + "; calibrated on these images" in card
    assert f"is above {threshold:.4g}" in card


@pytest.mark.slow
def test_a_released_model_s_card_says_what_is_not_recorded(cli):
    shutil.copy(Path(__file__).parents[1] / "released/1/run/best.safetensors", "old.safetensors")
    flags = {"resume": "old.safetensors", "format": "savedmodel", "output": "saved", "card": "saved/README.md"}
    card_of(cli, **flags)
    card = card_of(cli, **flags)  # the card in the folder does not keep it from being replaced
    assert "does not record how many images" in card
    assert "does not record which weights" in card


def test_a_card_s_path_is_checked_first(trained, cli):
    flags = {"resume": trained, "format": "onnx", "output": "model"}
    assert "End its name in .md" in cli("export", flags | {"card": "card.txt"}, status=2)
    assert "which is a file" in cli("export", flags | {"card": "model/card.md"}, status=2)
    assert not Path("model").exists()
