"""EVA (Fang et al., arXiv:2211.07636), EVA-02 (arXiv:2303.11331) and DINOv3 (Siméoni et al., arXiv:2508.10104).

With them are Perception Encoder (arXiv:2504.13181) and the ViTs with axial rotary positions (arXiv:2403.13298).
All are rows of the ViT's table. timm names their variables differently, which makes them a family of their own.
"""

from model_zoo.families.vit import variants

VARIANTS = variants("eva")
