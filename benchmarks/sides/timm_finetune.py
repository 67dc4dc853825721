"""What a user would write to fine-tune all of DINOv2-S on the leaves, with timm's optimizer and autocast.

python timm_finetune.py TABLE EPOCHS

Its size, flips, rates and schedule are those that suit all blocks. It prints the error on the other parts together.
"""

import csv
import sys
from pathlib import Path

import timm
import timm.optim
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import v2

SIZE, BATCH = (112, 224), 32
NAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm.": "norm.",
}


def backbone(classes: int) -> torch.nn.Module:
    """With the weights that this package uses too, which are in transformers' layout."""
    net, weights = timm.create_model("vit_small_patch14_dinov2", img_size=SIZE, num_classes=classes), {}
    for name, values in load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors")).items():
        for theirs, timms in NAMES.items():
            name = name.replace(theirs, timms)
        weights[name] = values
    for block, kind in ((block, kind) for block in range(12) for kind in ("weight", "bias")):
        parts = [weights.pop(f"blocks.{block}.attention.attention.{each}.{kind}") for each in ("query", "key", "value")]
        weights[f"blocks.{block}.attn.qkv.{kind}"] = torch.cat(parts)
    missing = net.load_state_dict(timm.models.vision_transformer.checkpoint_filter_fn(weights, net), strict=False)
    assert set(missing.missing_keys) == {"head.weight", "head.bias"}, missing
    torch.nn.init.zeros_(net.head.weight)
    return net


def main(table: Path, epochs: int) -> None:
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["stress"] for row in rows})
    resize = v2.Compose([v2.Resize(SIZE, v2.InterpolationMode.BICUBIC), v2.PILToTensor()])
    images = torch.stack([resize(Image.open(table.parent / row["file"]).convert("RGB")) for row in rows])
    labels = torch.tensor([classes.index(row["stress"]) for row in rows])
    is_trained = torch.tensor([row["split"] == "train" for row in rows])
    normalise = v2.Compose(
        [v2.ToDtype(torch.float32, True), v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    flip = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()])
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())

    net, training = backbone(len(classes)), is_trained.nonzero()[:, 0]
    optimizer = timm.optim.create_optimizer_v2(net, "adamw", lr=1e-3, weight_decay=0.01, layer_decay=0.8)
    rates = [1e-3 * group["lr_scale"] * (1 if group["lr_scale"] == 1 else 0.06) for group in optimizer.param_groups]
    steps = epochs * (len(training) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, steps, pct_start=0.5 / epochs, cycle_momentum=False
    )
    for _ in range(epochs):
        for batch in training[torch.randperm(len(training))].split(BATCH)[: steps // epochs]:
            with autocast:
                logits = net(normalise(torch.stack([flip(image) for image in images[batch]])))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits.float(), labels[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    with torch.inference_mode(), autocast:
        answers = torch.cat([net.eval()(normalise(batch)).argmax(1) for batch in images[~is_trained].split(BATCH)])
    print("error", float((answers != labels[~is_trained]).float().mean()))


if __name__ == "__main__":
    torch.manual_seed(1)
    main(Path(sys.argv[1]), int(sys.argv[2]))
