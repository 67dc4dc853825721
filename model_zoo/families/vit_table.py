"""What a vision transformer can vary in, and the table of the published ones. Loads without TensorFlow."""

import csv
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Vit:
    """The defaults are ViT-B/16's."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_width: int = 3072
    patch: int = 16
    grid: int = 14  # the side of the learned positions' grid; 0 if there are none
    grid_columns: int = 0  # of a grid that is not square
    class_tokens: int = 1  # DeiT's distillation token is a second
    registers: int = 0
    prefix_positions: bool = True  # whether class tokens and registers have positions too
    interpolation: str = "antialiased"  # see positions.resized
    rotary: str = "none"  # or a kind of positions.rotation
    rotary_grid: int = 0  # the side of the grid that PE stretches every other over
    pre_norm: bool = False  # a norm before the first unit, in place of the patches' bias
    patch_norm: bool = False  # a norm of the patches, before they get their positions
    post_norm: bool = False  # a unit's norms come after its branches
    rms_norm: bool = False  # the norms subtract no mean, and neither they nor a unit's projection and MLP have a bias
    qkv: str = "joined"  # with a bias or "joined_no_bias"; "joined_qv" and "split_qv" have none for the keys
    attention_norm: bool = False
    mlp: str = "gelu"  # or "gelu_tanh", "quick_gelu", "swiglu", or "packed_swiglu" with one matrix for both halves
    mlp_norm: bool = False
    layer_scale: float = 0  # the first value of the branches' scales; 0 if there are none
    pool: str = "token"  # or "mean", "token_and_mean", "attention" to the patches, or "attention_to_all"
    final_norm: str = "before_pool"  # or "after_pool", or "none"
    layer_norm_epsilon: float = 1e-6


@cache
def vit_table(family: str) -> dict[str, Vit]:
    """The rows of `vit.csv`, where an empty cell is the default."""
    kinds = {int: int, float: float, str: str, bool: lambda text: text == "True"}
    readers = {field.name: kinds[field.type] for field in fields(Vit)}  # type: ignore[index]
    with Path(__file__).with_name("vit.csv").open(encoding="utf-8") as file:
        return {
            row["name"]: Vit(**{name: read(row[name]) for name, read in readers.items() if row[name]})  # type: ignore[operator]
            for row in csv.DictReader(file)
            if row["family"] == family
        }
