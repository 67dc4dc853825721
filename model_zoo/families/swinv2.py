"""Swin Transformer V2 (Liu et al., arXiv:2111.09883), which `swin` builds too."""

from model_zoo.families.swin import variants

VARIANTS = variants(is_v2=True)
