"""Wide ResNet (Zagoruyko and Komodakis, arXiv:1605.07146): a ResNeXt with one group, twice as wide as a ResNet's."""

from model_zoo.families.resnext import variant

VARIANTS = {f"wide_resnet{layers}_2": variant(layers, groups=1, width=128) for layers in (50, 101)}
