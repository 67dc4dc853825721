"""Folders that transformers saves, with random weights."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import model_zoo
from model_zoo.weights.source import WeightSource
from tests.oracles.support import as_input, assert_same_logits, pictures, randomise

VIT = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 56, "patch_size": 14}
STAGES = {"hidden_sizes": [16, 32, 48, 64], "depths": [1, 2, 1, 1]}
SWIN = {"embed_dim": 16, "depths": [2, 2, 2], "num_heads": [1, 2, 4], "window_size": 4, "image_size": 64}
CASES = [
    ("Swin", SWIN),
    ("Swinv2", SWIN | {"window_size": 8}),
    ("Swinv2", SWIN | {"pretrained_window_sizes": [3, 3, 2]}),
    ("ViT", VIT | {"intermediate_size": 80}),
    ("ViT", VIT | {"intermediate_size": 80, "qkv_bias": False, "hidden_act": "gelu_new"}),
    ("Dinov2", VIT),
    ("Dinov2", VIT | {"use_swiglu_ffn": True}),
    ("Dinov2WithRegisters", VIT | {"num_register_tokens": 3}),
    ("ResNet", STAGES | {"embedding_size": 8}),
    ("ResNet", STAGES | {"downsample_in_bottleneck": True}),
    ("ResNet", {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}),
    ("ConvNext", STAGES),
    ("ConvNext", STAGES | {"layer_scale_init_value": 0.0, "patch_size": 2}),
    ("ConvNextV2", STAGES),
]
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


@pytest.mark.parametrize("head", ["ForImageClassification", "Model"])
@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_logits_or_features(kind, settings, head):
    config = getattr(hf, f"{kind}Config")(id2label={0: "tulip", 1: "daisy", 2: "rose"}, **settings)
    size = (64, 64) if "Swin" in kind else (70, 42) if "image_size" in settings else (70, 96)
    inputs = as_input(images := pictures(*size), MEAN, STD)
    theirs = randomise(getattr(hf, kind + head)(config), inputs)
    theirs.save_pretrained("saved", max_shard_size="1GB" if head == "Model" else "100KB")
    hf.ViTImageProcessor(image_mean=MEAN, image_std=STD).save_pretrained("saved")
    ours = model_zoo.get_model("saved", pretrained=True)
    with torch.no_grad():
        output = theirs(inputs, **({"interpolate_pos_encoding": True} if kind == "ViT" else {}))
    if head == "Model":
        expected = output.last_hidden_state[:, 0] if kind == "ViT" else output.pooler_output.flatten(1)
    assert_same_logits(ours(images), expected if head == "Model" else output.logits)
    assert ours.classes == ([] if head == "Model" else ["tulip", "daisy", "rose"])


@pytest.mark.parametrize("kind", ["SiglipModel", "SiglipVisionModel", "SiglipForImageClassification"])
def test_siglips_image_tower(kind):
    tower = VIT | {"intermediate_size": 80}
    text = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 3, "intermediate_size": 8}
    both = hf.SiglipConfig(text_config=text, vision_config=tower, id2label={0: "tulip", 1: "daisy", 2: "rose"})
    inputs = as_input(images := pictures(56), (0.5,) * 3, (0.5,) * 3)
    theirs = randomise(getattr(hf, kind)(both.vision_config if "Vision" in kind else both), inputs)
    theirs.save_pretrained("saved")
    with torch.no_grad():
        output = (theirs.vision_model if kind == "SiglipModel" else theirs)(inputs)
    assert_same_logits(model_zoo.load("saved")(images), output.logits if "Class" in kind else output.pooler_output)


def test_a_network_of_timms_that_transformers_saved():
    config = hf.TimmWrapperConfig(architecture="resnet10t", label_names=["tulip", "daisy"])
    inputs = as_input(images := pictures(64), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    theirs = randomise(hf.TimmWrapperForImageClassification(config), inputs)
    theirs.config.pretrained_cfg = theirs.timm_model.pretrained_cfg  # as when it comes from the hub
    theirs.save_pretrained("saved")
    ours = model_zoo.load("saved")
    with torch.no_grad():
        assert_same_logits(ours(images), theirs(inputs).logits)
    assert ours.classes == ["tulip", "daisy"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 56, "width": 70}}),
        ("ViT", {"do_normalize": False}),
        ("DeiT", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "resample": 3}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {"size": {"shortest_edge": 100}, "crop_size": {"height": 70, "width": 70}}),
    ],
)
def test_preprocessing(kind, settings):
    processor = getattr(hf, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained("saved")
    hf.ViTModel(hf.ViTConfig(**VIT, intermediate_size=8)).save_pretrained("saved")
    steps = WeightSource.pretrained("saved").info.preprocessing
    image = Image.fromarray(pictures(200, 400)[0])
    expected = processor(image, return_tensors="pt").pixel_values[0].permute(1, 2, 0).numpy()
    # It resizes with torchvision, which rounds some pixels the other way.
    np.testing.assert_allclose(steps(image), (expected * steps.std + steps.mean) * 255, atol=2.01)
