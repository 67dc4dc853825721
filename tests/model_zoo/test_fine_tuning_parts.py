"""Each variable's depth, and the rows of a head that a warm start keeps."""

from dataclasses import replace

import numpy as np
import pytest

import model_zoo
from model_zoo.depths import variable_depths
from model_zoo.network import Network
from model_zoo.probing import with_probe_pooling
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import shared_classes, starting_weights


def depths(name, **options):
    return variable_depths(trace(replace(WeightSource.untrained(name).info, options=options)).variables)


def test_a_transformers_depths_are_beits():
    found = depths("vit_tiny_patch16_224", depth=3)
    names = ["output/kernel", "features/norm/gamma", "features/unit3/fc2/bias", "features/unit3/norm1/gamma"]
    names += ["features/unit1/attn/qkv/kernel", "features/class_token", "features/patches/kernel"]
    assert [found[name] for name in names] == [0, 0, 1, 1, 3, 4, 4]


def test_a_layer_between_stages_goes_with_the_next_unit():
    found = depths("convnext_atto", widths=[8, 16], depths=[2, 1])
    names = ["stage2/unit1/scale", "stage2/down/conv/kernel", "stage1/unit2/scale", "init_block/conv/kernel"]
    assert [found[f"features/{name}"] for name in names] == [1, 1, 2, 4]


def test_a_network_without_units_has_a_depth_for_each_layer():
    names = ["features/a/kernel", "features/a_bn/gamma", "features/b/kernel", "features/b_bn/gamma", "output/kernel"]
    assert list(variable_depths(names).values()) == [2, 2, 1, 1, 0]


def warm_start(old_classes, new_classes, old_options, new_options):
    old = replace(WeightSource.untrained("tiny").info, classes=tuple(old_classes), options=old_options)
    new = replace(old, classes=tuple(new_classes), options=new_options)
    trained = {name: values + 1 for name, values in trace(old).initial_weights(1).items()}
    started = starting_weights(WeightSource(old, "file", lambda: dict(trained)), new, trace(new), seed=0)
    return shared_classes(old, new), trained, started, trace(new).initial_weights(0)


@pytest.mark.parametrize("options", [{}, {"head_hidden": 3, "head_rank": 3}])
@pytest.mark.parametrize(("new", "kept", "old_places"), [("cxa", [0, 2], [2, 0]), ("abxc", [0, 1, 3], [0, 1, 2])])
def test_shared_classes_keep_their_rows(options, new, kept, old_places):
    shared, trained, started, fresh = warm_start("abc", new, options, options)
    assert shared == [name for name in new if name != "x"]
    for name, values in started.items():
        if name in ("output/kernel", "output/bias"):
            np.testing.assert_array_equal(values[..., kept], trained[name][..., old_places])
            np.testing.assert_array_equal(values[..., new.index("x")], fresh[name][..., new.index("x")])
        else:
            np.testing.assert_array_equal(values, trained[name])


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [("012", "0123", {}), ("abc", "xyz", {}), ("abc", "abcd", {"head_rank": 2}), ("", "ab", {})],
)
def test_positions_strangers_and_other_heads_start_afresh(old, new, options):
    shared, _, started, fresh = warm_start(old, new, {}, options)
    assert shared == []
    np.testing.assert_array_equal(started["output/kernel"], fresh["output/kernel"])


def test_a_probe_of_dinov2_joins_the_patches_mean_to_the_class_token():
    small = {"width": 12, "depth": 1, "mlp_width": 8}
    info = replace(WeightSource.untrained("vit_small_patch14_dinov2").info, classes=("a", "b"), options=small)
    weights, images = trace(info).initial_weights(0), np.random.default_rng(0).integers(0, 256, (2, 28, 28, 3))
    probe = with_probe_pooling(info)
    started = starting_weights(WeightSource(info, "file", lambda: dict(weights)), probe, trace(probe), seed=0)
    Network(probe, trace(probe), started).save("probe.safetensors")
    features = model_zoo.load("probe.safetensors").features(images)
    assert features.shape == (2, 24)
    np.testing.assert_allclose(features[:, :12], Network(info, trace(info), weights).features(images), atol=1e-6)
    plain = WeightSource.untrained("resnet18").info
    assert with_probe_pooling(plain) == plain
