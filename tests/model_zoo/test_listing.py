"""`imgclsmob-tp models`, and the tables behind it."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from model_zoo import UserError
from model_zoo.listing import describe_models
from model_zoo.weights.classes import readable_name
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import published_weights
from tests.support import ROOT


@pytest.fixture
def listed(cli):
    def rows(flags):
        printed = cli("models", [*flags.split(), "--json", "out.json"])
        found = json.loads(Path("out.json").read_text())
        assert [line.split()[0] for line in printed.splitlines()[2:]] == [row["name"] for row in found]
        return found

    return rows


def test_the_docs_list_is_current():
    assert runpy.run_path(str(ROOT / "tools" / "catalog.py"))["docs_text"]() == (ROOT / "docs/models.md").read_text()


def test_the_listing_builds_nothing(tmp_path, cli):
    command = [sys.executable, "-X", "importtime", "-m", "imgclsmob_tp", "models", "resnet50*", "--json", "out.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "tensorflow" not in done.stderr
    assert "25,557,032" in done.stdout
    rows = json.loads((tmp_path / "out.json").read_text())
    assert [(row["name"], row["macs"], row["pretrained"], row["input_size"]) for row in rows[:3]] == [
        ("resnet50_v1", 3_857_973_248, True, 224),
        ("resnet50", 4_089_184_256, True, 224),
        ("resnet50b", 4_089_184_256, True, 224),
    ]
    assert len(cli("models", []).splitlines()) == 2 + len(describe_models()) > 500
    assert "Did you mean resnet50" in cli("models", ["resent50"], status=2)


def test_filters_and_order(listed):
    rows = listed("--max-params 10M --max-macs 0.6G --max-error 25% --licence permissive --sort error")
    assert "mobilenetv3_large_100" in [row["name"] for row in rows]
    assert all(row["params"] <= 1e7 and row["macs"] <= 6e8 for row in rows)
    errors = [row["top1_error"] for row in rows]
    assert errors == sorted(errors)
    assert errors[0] < errors[-1] <= 0.25
    assert listed("convnextv2 --sort params")[0]["name"] == "convnextv2_atto"
    assert listed("vit_small --sort error")[-1]["top1_error"] is None
    assert {row["licence"] for row in listed("--tags --license nc-4")} == {"CC-BY-NC-4.0"}
    assert "convnextv2_atto" not in [row["name"] for row in listed("convnext --licence permissive")]
    assert [(row["input_size"], row["classes"]) for row in listed("convnext_tiny.fb_in22k*")] == [
        (224, 1000),
        (384, 1000),
        (224, 21841),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--max-error 20", "0.2 or 20%"), ("--max-params lots", "such as 25M"), ("--max-params 25", "Loosen one")],
)
def test_bad_filters_are_explained(flags, message, cli):
    assert message in cli("models", flags.split(), status=2)


def test_a_size_is_that_of_the_tags_own_head(listed):
    sizes = {row["name"]: row["megabytes"] for row in listed("convnext_tiny.fb_in*")}
    assert sizes["convnext_tiny.fb_in1k"] == pytest.approx(4 * 28_589_128 / 1e6, abs=0.05)
    assert sizes["convnext_tiny.fb_in22k"] - sizes["convnext_tiny.fb_in1k"] == pytest.approx(
        4 * 769 * 20_841 / 1e6, abs=0.1
    )
    assert listed("alexnetb")[0]["megabytes"] == pytest.approx(4 * 61_100_840 / 1e6, abs=0.05)


def test_tags_choose_weights():
    assert WeightSource.pretrained("resnet50b").label == "timm/resnet50.a1_in1k"
    assert WeightSource.pretrained("resnet50.imgclsmob").label.startswith("resnet50b-0609")
    assert WeightSource.pretrained("resnet50_v1").label.startswith("resnet50-0605")
    assert WeightSource.pretrained("vit_small_patch14_dinov2").label == "facebook/dinov2-small"
    with pytest.raises(UserError, match=r"only resnet50\.a1_in1k, resnet50\.imgclsmob"):
        WeightSource.pretrained("resnet50.best")
    with pytest.raises(UserError, match="Ask for pretrained weights"):
        WeightSource.untrained("resnet50.a1_in1k")


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("resnet26.bt_in1k", "resnetbc26b"),
        ("resnet26", "resnet26"),
        ("resnet26.imgclsmob", "resnet26"),
        ("seresnet50.ra2_in1k", "seresnet50b"),
        ("seresnet50", "seresnet50"),
        ("vgg11_bn.tv_in1k", "bn_vgg11b"),
        ("semnasnet_100", "mnasnet_a1"),
    ],
)
def test_timms_names_lead_to_timms_networks(name, network):
    assert WeightSource.pretrained(name).info.name == network


def test_a_tag_brings_its_classes():
    assert sum(each.source == "timm" for files in published_weights().values() for each in files) >= 600
    classes = WeightSource.pretrained("vit_tiny_patch16_224.augreg_in21k").info.classes
    assert (len(classes), classes[0], readable_name(classes[0])) == (21843, "n00004475", "organism")
    assert len(WeightSource.pretrained("convnext_tiny.in12k").info.classes) == 11821
    assert WeightSource.pretrained("vit_base_patch32_clip_224.openai").info.classes == ()


def test_listed_networks_are_timed_only_when_asked(listed, cli):
    (row,) = listed("mobilenetv3_small_050 --time")
    assert row.pop("milliseconds") > 0
    assert [row] == listed("mobilenetv3_small_050")
    assert "--max-params" in cli("models", ["--time"], status=2)
