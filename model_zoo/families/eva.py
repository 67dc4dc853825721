"""EVA (Fang et al., arXiv:2211.07636), EVA-02 (arXiv:2303.11331) and DINOv3 (Siméoni et al., arXiv:2508.10104).

They are rows of the ViT's table. timm names their variables differently, which makes them a family of their own.
"""

from model_zoo.families.vit import variants

VARIANTS = variants("eva")
