"""timm's networks: the names and shapes of all, and the logits of one for each structural option."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

import model_zoo
from imgclsmob_tp.models.exports.formats.timm import write_timm_folder
from model_zoo import registry
from model_zoo.families import fastvit
from model_zoo.families.vit_table import Vit, vit_table
from model_zoo.positions import resized
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import published_weights, timm_names
from model_zoo.weights.timm_layout import from_timm, to_timm
from tests.oracles.support import as_input, assert_same_logits, pictures, randomise

CONVOLUTIONAL = """
resnet18 resnet26 resnet50 seresnet50 resnext50_32x4d seresnext50_32x4d wide_resnet50_2 senet154
resnet10t resnet18d resnet26d resnet50c resnet50s resnetaa50 resnetaa50d resnetrs50 ecaresnet26t ecaresnetlight
seresnext26t_32x4d regnetx_002 regnety_002 regnetx_004_tv
convnext_atto convnext_atto_ols convnext_nano_ols convnext_tiny convnext_tiny_hnf convnextv2_atto convnextv2_tiny
efficientnet_b0 efficientnet_b2 tf_efficientnet_b0 efficientnet_lite0 tf_efficientnet_lite1 tinynet_e
tf_efficientnetv2_b0 tf_efficientnetv2_s efficientnetv2_rw_t efficientnetv2_rw_s
mobilenetv2_050 mobilenetv2_110d mobilenetv3_small_050 mobilenetv3_large_100 mobilenetv3_large_150d mobilenetv3_rw
tf_mobilenetv3_small_075 tf_mobilenetv3_large_minimal_100
mobilenetv4_conv_small_050 mobilenetv4_conv_medium mobilenetv4_conv_aa_large mobilenetv4_hybrid_medium
mobilenetv4_hybrid_large efficientnetv2_s seresnet101 densenet121 mnasnet_100 semnasnet_100 mnasnet_small vgg11 vgg11_bn
efficientnet_es tf_efficientnet_em efficientnet_el mobilenetv1_100 mobilenetv1_100h mobilenet_edgetpu_v2_m
semnasnet_075 spnasnet_100
resnetv2_18 resnetv2_18d resnetv2_50 resnetv2_50d_gn resnetv2_50d_evos resnetv2_50x1_bit
dm_nfnet_f0 nfnet_l0 eca_nfnet_l0 nf_resnet50 nf_regnet_b1 inception_v3
""".split()  # noqa: SIM905
# One for each structural option. Those in WINDOWED are cut down, and built for a small image.
HYBRID = """
poolformer_s12 poolformerv2_s12 convformer_s18 caformer_s18
fastvit_t8 fastvit_sa12 fastvit_mci0 mobilevit_xxs mobilevitv2_050 efficientvit_b0 efficientvit_l1
efficientvit_m0 efficientvit_m1 repvit_m0_9 repvit_m1 tiny_vit_5m_224
""".split()  # noqa: SIM905
WINDOWED = """
swin_tiny_patch4_window7_224 swin_s3_small_224 swinv2_tiny_window8_256 swinv2_base_window12to16_192to256
beit_base_patch16_224 maxvit_tiny_tf_224 maxvit_nano_rw_256 maxvit_rmlp_small_rw_224 maxvit_rmlp_base_rw_224
maxxvit_rmlp_nano_rw_256 maxxvitv2_nano_rw_256 coatnet_nano_rw_224 coatnet_0_rw_224 coatnet_bn_0_rw_224
coatnet_rmlp_nano_rw_224 coatnet_rmlp_1_rw_224 coatnet_rmlp_1_rw2_224 coatnet_rmlp_2_rw_224 coatnext_nano_rw_224
""".split()  # noqa: SIM905
VITS = vit_table("vit") | vit_table("eva")


def structure(shape):
    sizes = {name: getattr(Vit, name) for name in ("width", "depth", "heads", "mlp_width", "patch", "interpolation")}
    return replace(shape, grid=min(shape.grid, 1), registers=min(shape.registers, 1), rotary_grid=0, **sizes)


NARROWEST = {structure(VITS[name]): name for name in sorted(VITS, key=lambda name: -VITS[name].width)}


def tags_of(model):
    return [each for each in published_weights().get(model, ()) if each.source == "timm"]


def assert_same_both_ways(theirs, size):
    """timm saves, and we load; then we export, and timm loads."""
    config = theirs.pretrained_cfg
    if getattr(theirs, "dynamic_img_size", False):
        # An export's positions are written for the size that the checkpoint declares.
        config["input_size"] = (3, *size)
    inputs = as_input(images := pictures(*size), config["mean"], config["std"])
    save_for_hf(randomise(theirs, inputs), "theirs", safe_serialization=True)
    ours, source = model_zoo.load("theirs"), WeightSource.file(Path("theirs"))
    write_timm_folder(source.info, source.read(), Path("ours"))
    with torch.no_grad():
        maps = theirs.forward_features(inputs)
        assert_same_logits(ours(images), logits := theirs.forward_head(maps))
        if not hasattr(theirs, "head_dist"):
            assert_same_logits(ours.features(images), theirs.forward_head(maps, pre_logits=True))
        assert_same_logits(timm.create_model("local-dir:ours", pretrained=True).eval()(inputs), logits)
    for path in Path().glob("*/model.safetensors"):
        path.unlink()
    return ours, images, inputs


def test_every_tag_of_a_built_architecture_is_listed_as_timm_describes_it():
    checked = 0
    for model, name in timm_names().items():
        tagged = set(timm.list_models(f"{name}.*", pretrained=True))
        assert {f"{name}.{each.tag}" for each in tags_of(model)} == tagged
        for each in tagged:
            config, source = timm.get_pretrained_cfg(each), WeightSource.pretrained(each)
            steps, outputs = source.info.preprocessing, config.num_classes
            assert (source.info.name, source.label) == (model, config.hf_hub_id)
            assert (steps.size, steps.crop_ratio) == (config.input_size[1:], config.crop_pct)
            assert (steps.interpolation, steps.stretch) == (config.interpolation, config.crop_mode == "squash")
            assert (steps.mean, steps.std) == (tuple(config.mean), tuple(config.std))
            assert len(source.info.classes) == outputs or (
                re.search("clip|_mci|_pe_core", each) and not source.info.classes
            )
            if model in VITS and VITS[model].grid and config.fixed_input_size:
                assert source.info.options.get("grid", VITS[model].grid) == steps.size[0] // VITS[model].patch
            checked += 1
    assert checked >= 600


@pytest.mark.parametrize("count", [1000, 11221, 11821, 21841, 21843])
def test_the_classes_are_timms(count):
    published = next(each for model in timm_names() for each in tags_of(model) if each.num_classes == count)
    theirs = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset({"num_classes": count}))
    assert list(published.classes) == theirs.label_names()


@pytest.mark.parametrize("model", timm_names())
def test_names_and_shapes(model):
    """A tag changes only the head's width, so one stands for all of its architecture."""
    entry, info = registry.find(model), WeightSource.untrained(model).info
    with torch.device("meta"):
        theirs = timm.create_model(timm_names()[model], num_classes=1000)
    shapes = {key: tuple(values.shape) for key, values in theirs.state_dict().items()}
    weights = from_timm({key: np.broadcast_to(np.float32(0), shape) for key, shape in shapes.items()}, model, {})
    traced = trace(info)
    assert {key: each.shape for key, each in weights.items()} == {key: v.shape for key, v in traced.variables.items()}
    assert {key: each.shape for key, each in to_timm(weights, model, {}).items()} == shapes
    assert (traced.params, traced.macs) == (entry.params, entry.macs)


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_convolutional_logits(name):
    # Odd and even sides are padded differently. timm's antialiased ResNets take only even ones.
    size = (224, 224) if "vgg" in name else (96, 128) if "resnetaa" in name else (97, 128)
    assert_same_both_ways(timm.create_model(name, num_classes=10), size)


@pytest.mark.parametrize("name", HYBRID)
def test_hybrid_logits(name):
    assert_same_both_ways(timm.create_model(name, num_classes=10), (97, 128))


def test_fbnets_logits():
    theirs = timm.create_model("fbnetc_100", num_classes=10)
    for module in theirs.modules():  # timm takes this epsilon only along with trained weights
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 1e-3
    assert_same_both_ways(theirs, (97, 128))


def cut_down(name, size):
    """timm's network with two units a stage, built for this size."""
    depths = {"depth": 2} if "beit" in name else {"depths": [2, 2, 2, 2]}
    return timm.create_model(name, num_classes=10, img_size=size, **depths)


@pytest.mark.parametrize("name", WINDOWED)
def test_windowed_logits(name):
    # Swin's maps are then odd, no multiple of a window, and at last smaller than one along one side only.
    size = (76, 148) if "swin" in name else (64, 96)
    assert_same_both_ways(cut_down(name, size), size)


def test_the_options_of_the_largest_fastvits(monkeypatch):
    sizes = {"layers": (1,) * 5, "embed_dims": (16, 32, 64, 128, 256)}
    small = replace(fastvit.VARIANTS["fastvit_mci3"].body.keywords["shape"], width=16, depths=sizes["layers"])
    monkeypatch.setitem(fastvit.VARIANTS, "fastvit_mci3", registry.Architecture(partial(fastvit.fastvit, shape=small)))
    theirs = timm.create_model("fastvit_mci3", num_classes=10, **sizes)
    inputs = as_input(images := pictures(130), theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    save_file(randomise(theirs, inputs).state_dict(), "weights.safetensors")
    with torch.no_grad():
        assert_same_logits(model_zoo.load("weights.safetensors", "fastvit_mci3")(images), theirs(inputs))


@pytest.mark.parametrize("name", ["convnext_large_mlp", "convnext_xxlarge"])
def test_the_options_of_the_largest_convnexts(name):
    assert_same_both_ways(
        timm.create_model(name, num_classes=10, depths=[1, 1, 1, 1], dims=[16, 32, 64, 1536]), (64, 64)
    )


@pytest.mark.parametrize("name", sorted(NARROWEST.values()))
def test_transformer_logits(name):
    size = (4 * VITS[name].patch, 5 * VITS[name].patch)
    assert_same_both_ways(timm.create_model(name, num_classes=10, depth=2, img_size=size), size)


def test_a_transformer_whose_input_is_larger_than_its_grid():
    theirs = timm.create_model("vit_intern300m_patch14_448", num_classes=10, depth=2, img_size=(56, 70))
    assert_same_both_ways(theirs, (84, 112))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vit_tiny_patch16_224", {"global_pool": "avg"}),
        ("vit_tiny_patch16_224", {"embed_dim": 96, "num_heads": 4, "mlp_ratio": 2.5, "patch_size": 8}),
        ("vit_small_patch16_dinov3", {"global_pool": "token"}),
        ("eva02_tiny_patch14_224", {"global_pool": "token"}),
        ("vit_small_patch14_dinov2", {"num_classes": 0}),
    ],
)
def test_a_checkpoints_own_arguments(name, arguments):
    assert_same_both_ways(
        timm.create_model(name, **{"num_classes": 10, "depth": 2, "img_size": 64} | arguments), (64, 64)
    )


@pytest.mark.parametrize("name", ["resnet18", "regnety_002", "convnext_atto", "tf_efficientnet_b0", "mobilenetv3_rw"])
def test_the_stages_maps(name):
    theirs = timm.create_model(name, num_classes=10)
    ours, images, inputs = assert_same_both_ways(theirs, (64, 96))
    with torch.no_grad():
        expected = theirs.forward_intermediates(inputs, intermediates_only=True)
    maps = ours.feature_maps(images)
    assert len(maps) >= 4
    for own, other in zip(reversed(maps), reversed(expected), strict=False):  # timm may add the stem's
        assert_same_logits(own, other.permute(0, 2, 3, 1))


def test_a_bare_file_opens_by_name():
    theirs = timm.create_model("deit_tiny_distilled_patch16_224")
    inputs = as_input(images := pictures(224), theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    save_file(randomise(theirs, inputs).state_dict(), "weights.safetensors")
    with torch.no_grad():
        assert_same_logits(
            model_zoo.load("weights.safetensors", theirs.pretrained_cfg["architecture"])(images), theirs(inputs)
        )


@pytest.mark.parametrize("size", [(1, 2), (8, 16), (37, 20), (50, 40)])
@pytest.mark.parametrize("interpolation", ["bicubic", "antialiased"])
def test_positions_are_resized_as_by_pytorch(interpolation, size):
    grid = torch.randn(1, 3, 37, 37, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(grid, size, mode="bicubic", antialias=interpolation == "antialiased")
    found = resized(grid[0].permute(1, 2, 0).numpy(), *size, interpolation)
    np.testing.assert_allclose(found, expected[0].permute(1, 2, 0), atol=1e-4)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "eva02_tiny_patch14_224", "vit_small_patch16_dinov3"])
def test_an_export_at_another_size_keeps_our_logits(name):
    theirs = timm.create_model(name, num_classes=10, depth=2)
    inputs = as_input(images := pictures(96, 64), theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    save_for_hf(randomise(theirs, inputs), "theirs", safe_serialization=True)
    source = WeightSource.file(Path("theirs"))
    info = replace(source.info, preprocessing=replace(source.info.preprocessing, size=(96, 64)))
    write_timm_folder(info, source.read(), Path("ours"))
    with torch.no_grad():
        exported = timm.create_model("local-dir:ours", pretrained=True).eval()(inputs)
    assert_same_logits(model_zoo.load("theirs")(images), exported)


@pytest.mark.parametrize("size", [(64, 32), (160, 128)])
@pytest.mark.parametrize(
    "name",
    [
        *("swin_tiny_patch4_window7_224", "swinv2_tiny_window8_256", "beit_base_patch16_224"),
        *("maxvit_tiny_tf_224", "maxvit_nano_rw_256", "coatnet_nano_rw_224"),
    ],
)
def test_relative_positions_go_back_to_timm_at_another_size(name, size):
    theirs = cut_down(name, (96, 96))
    inputs = as_input(images := pictures(*size), theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    trained_on = as_input(pictures(96), theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    save_for_hf(randomise(theirs, trained_on), "theirs", safe_serialization=True)
    source = WeightSource.file(Path("theirs"))
    info = replace(source.info, preprocessing=replace(source.info.preprocessing, size=size))
    write_timm_folder(info, source.read(), Path("ours"))
    logits = model_zoo.load("theirs")(images)
    with torch.no_grad():
        assert_same_logits(timm.create_model("local-dir:ours", pretrained=True).eval()(inputs), logits)
    assert_same_logits(model_zoo.load("ours")(images), logits)
