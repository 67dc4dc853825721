"""The real files on real photos: each scores what its own library scores."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, evaluate
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import imagenet_classes
from tests.oracles.support import as_input
from tests.support import SHARED, needs_shared_data

pytestmark = needs_shared_data

DINOV2, FLOWERS = "facebook/dinov2-small", SHARED / "flowers"


def timm_scorer(name):
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: model(transform(image)[None])


def transformers_scorer(name):
    repository = WeightSource.pretrained(name).label.removeprefix("hf-hub:")
    model = transformers.AutoModelForImageClassification.from_pretrained(repository).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    return lambda image: model(**processor(image, return_tensors="pt")).logits


@pytest.mark.parametrize(
    ("name", "scorer"),
    [
        ("resnet18", timm_scorer),
        ("resnet50", timm_scorer),
        ("vit_base_patch16_224.google", transformers_scorer),
        ("hf-hub:microsoft/resnet-50", transformers_scorer),
    ],
)
def test_the_error_is_its_own_librarys(name, scorer):
    files, score = sorted((SHARED / "imagenet200" / "val").glob("*/*")), scorer(name)
    with torch.no_grad():
        top5 = torch.cat([score(Image.open(file).convert("RGB")) for file in files]).topk(5).indices.numpy()
    hits = top5 == np.array([[imagenet_classes().index(file.parent.name)] for file in files])
    ours = evaluate(Config(model=name, use_pretrained=True, data_dir=SHARED / "imagenet200", batch_size=16))
    assert (ours["top1_error"], ours["top5_error"]) == (np.mean(~hits[:, 0]), np.mean(~hits.any(axis=1)))


def some_photos():
    return [Image.open(file).convert("RGB") for file in sorted((SHARED / "imagenet200" / "val").glob("*/*"))[::25]]


@pytest.mark.parametrize(
    "name",
    [
        *("swin_tiny_patch4_window7_224.ms_in1k", "efficientnet_b0.ra_in1k", "convnext_tiny.fb_in22k"),
        *("mobilenetv3_large_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k"),
    ],
)
def test_the_logits_are_timms(name):
    """Each library prepares the photos in its own way."""
    ours, theirs = model_zoo.get_model(name, pretrained=True), timm.create_model(name, pretrained=True).eval()
    transform, photos = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs)), some_photos()
    with torch.no_grad():
        expected = theirs(torch.stack([transform(photo) for photo in photos])).numpy()
    found = ours(np.stack([ours.preprocess(photo) for photo in photos])).numpy()
    print(f"{name}: the logits differ by {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("repository", "output"),
    [
        ("microsoft/swin-tiny-patch4-window7-224", "logits"),
        ("facebook/dinov2-base", "pooler_output"),
        ("google/siglip-base-patch16-224", "pooler_output"),
    ],
)
def test_the_logits_or_features_are_transformers(repository, output):
    kind = transformers.AutoModelForImageClassification if output == "logits" else transformers.AutoModel
    ours, theirs = model_zoo.get_model(f"hf-hub:{repository}", True), kind.from_pretrained(repository).eval()
    processor, photos = transformers.AutoImageProcessor.from_pretrained(repository), some_photos()[:4]
    images = np.stack([ours.preprocess(photo) for photo in photos])
    mean, std = processor.image_mean, processor.image_std
    prepared = processor(photos, return_tensors="pt").pixel_values.permute(0, 2, 3, 1).numpy()
    # It resizes with torchvision, which rounds some pixels the other way. So both networks get our pixels.
    assert np.abs(images - (prepared * std + mean) * 255).mean() < 0.5
    with torch.no_grad():
        expected = getattr(theirs, "vision_model", theirs)(as_input(images, mean, std))[output].numpy()
    found = ours(images).numpy()
    print(f"{repository}: the results differ by {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("side", [112, 224])
@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "hf-hub:facebook/dinov2-small"])
def test_dinov2s_features_are_transformers(name, side):
    ours, theirs = model_zoo.get_model(name, True, in_size=side), transformers.AutoModel.from_pretrained(DINOV2).eval()
    images = np.stack([ours.preprocess(Image.open(file)) for file in sorted(FLOWERS.glob("val/*/*"))[::125]])
    with torch.no_grad():
        expected = theirs(as_input(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).pooler_output
    np.testing.assert_allclose(ours(images), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "vit_base_patch16_224.google"])
def test_a_repository_describes_itself_as_the_table_does(name):
    listed = WeightSource.pretrained(name)
    found = WeightSource.pretrained(f"hf-hub:{listed.label}")
    assert found.info.options.items() >= listed.info.options.items()
    assert replace(found.info, options={}) == replace(listed.info, options={})
    np.testing.assert_equal(found.read(), listed.read())


@pytest.mark.parametrize("model", ["vit_small_patch14_dinov2", "vit_base_patch16_224.google"])
def test_transformers_weights_pass_the_exports_check_in_timm(model, cli):
    flags = {"model": model, "use_pretrained": True, "input_size": 112, "data_dir": FLOWERS}
    assert "In timm, on 4 images" in cli("export", flags | {"format": "timm", "output": "exported"})


def test_a_fine_tuned_resnet_gives_our_logits_in_timm(cli):
    short = {"input_size": 64, "num_epochs": 1, "val_samples": 50, "num_data_workers": 0, "save_dir": "run"}
    cli("train", {"config": "finetune", "model": "resnet18", "data_dir": FLOWERS} | short)
    cli("export", {"resume": "run", "format": "timm", "output": "exported"})
    ours, theirs = (
        model_zoo.load("run/best.safetensors"),
        timm.create_model("local-dir:exported", pretrained=True).eval(),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    photos = [Image.open(file).convert("RGB") for file in sorted(FLOWERS.glob("val/*/*"))[::25]]
    with torch.no_grad():
        expected = theirs(torch.stack([transform(photo) for photo in photos]))
    np.testing.assert_allclose(
        ours(np.stack([ours.preprocess(photo) for photo in photos])), expected, rtol=0, atol=1e-3
    )
    assert theirs.pretrained_cfg["label_names"] == ours.classes
