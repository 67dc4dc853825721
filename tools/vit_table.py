"""Write `model_zoo/families/vit.csv` from the sizes of timm's transformers. Needs the `oracles` extra.

python tools/vit_table.py
"""

import csv
import re
from dataclasses import asdict, fields
from pathlib import Path

import timm
import torch

from model_zoo.families.vit_table import Vit

ROOT = Path(__file__).parents[1]
# These have parts that the builder lacks, or weights that are published only as pickles.
NOT_BUILT = "test_|_d?pwee_|_dwee_|_dlittle_|sapiens|_rope_mixed|(giant|huge)_patch1._gap"
RELEASED_WITH_KEYS = ("vit_tiny_patch16_224", "vit_small_patch16_224", "vit_base_patch16_224")
ACTIVATIONS = {"GELU": "gelu", "GELUTanh": "gelu_tanh", "QuickGELU": "quick_gelu"}


def exists(module, name):
    part = getattr(module, name, None)
    return part is not None and not isinstance(part, torch.nn.Identity)


def interpolation(name):
    """That of the authors' PyTorch code, or transformers' for SigLIP. timm's own is antialiased."""
    if name in RELEASED_WITH_KEYS:
        return "keys"
    return "bicubic" if re.search("^deit|^eva|siglip|patch14_dinov2", name) else "antialiased"


def qkv(attention):
    if attention.qkv is None:
        return "split_qv"
    if exists(attention, "q_bias"):
        return "joined_qv"
    return "joined" if exists(attention.qkv, "bias") else "joined_no_bias"


def layer_scale(name, block):
    if not (exists(block, "ls1") or exists(block, "gamma_1")):
        return 0
    if "_pe_" in name:
        return 0.1
    return 1e-6 if re.search("^deit|medium_patch16_gap", name) else 1e-5


def describe(name):
    with torch.device("meta"):
        model = timm.create_model(name)
    block, kind = model.blocks[0], type(model.blocks[0].mlp).__name__
    rotary = "none"
    if exists(model, "rope"):
        rotary = "dinov3" if "Dino" in type(model.rope).__name__ else "eva"
        rotary = "pe" if "_pe_" in name else "axial" if model.rope.grid_indexing == "xy" else rotary
    pools = {"token": "token", "avg": "mean", "map": "attention_to_all" if rotary == "pe" else "attention"}
    return Vit(
        width=model.embed_dim,
        depth=len(model.blocks),
        heads=block.attn.num_heads,
        mlp_width=block.mlp.fc2.in_features,
        patch=model.patch_embed.patch_size[0],
        grid=model.patch_embed.grid_size[0] if exists(model, "pos_embed") else 0,
        class_tokens=exists(model, "cls_token") + exists(model, "dist_token"),
        registers=model.reg_token.shape[1] if exists(model, "reg_token") else 0,
        prefix_positions=not model.no_embed_class,
        interpolation=interpolation(name),
        rotary=rotary,
        rotary_grid=model.rope.ref_feat_shape[0] if rotary == "pe" else 0,
        pre_norm=exists(model, "norm_pre"),
        patch_norm=exists(model.patch_embed, "norm"),
        post_norm="Post" in type(block).__name__,
        rms_norm="Rms" in type(block.norm1).__name__,
        qkv=qkv(block.attn),
        attention_norm=exists(block.attn, "norm"),
        mlp={"SwiGLU": "swiglu", "GluMlp": "packed_swiglu"}.get(kind) or ACTIVATIONS[type(block.mlp.act).__name__],
        mlp_norm=exists(block.mlp, "norm"),
        layer_scale=layer_scale(name, block),
        pool=pools[model.global_pool],
        final_norm="before_pool" if exists(model, "norm") else "after_pool" if exists(model, "fc_norm") else "none",
        layer_norm_epsilon=block.norm1.eps,
    )


def main():
    always, default = ("width", "depth", "heads", "mlp_width", "patch", "grid"), asdict(Vit())
    with (ROOT / "model_zoo/families/vit.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["name", "family", *(field.name for field in fields(Vit))])
        for module, family in (("vision_transformer", "vit"), ("deit", "vit"), ("eva", "eva")):
            for name in dict.fromkeys(tag.partition(".")[0] for tag in timm.list_models("", module, pretrained=True)):
                if not re.search(NOT_BUILT, name):
                    shape = asdict(describe(name))
                    cells = [value if key in always or value != default[key] else "" for key, value in shape.items()]
                    writer.writerow([name, family, *cells])


if __name__ == "__main__":
    main()
