"""TinyViT (Wu et al., arXiv:2207.10666): a stage of MBConv, then attention in windows with a filter between them."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import conv_bn, depthwise_bn, halving_stem, repeated, units
from model_zoo.layers import drop_path, gelu, global_avg_pool, layer_norm
from model_zoo.registry import Architecture
from model_zoo.relative_positions import distance_bias
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import mlp, self_attention
from model_zoo.windows import in_windows

_norm = partial(layer_norm, epsilon=1e-5)


def bottleneck(net: Scope, x: Tensor, inner: int, width: int, stride: int) -> Tensor:
    x = depthwise_bn(net / "conv2", conv_bn(net / "conv1", x, inner, 1, activation=gelu), 3, stride, activation=gelu)
    return conv_bn(net / "conv3", x, width, 1, activation=None, zero_scale=stride == 1)


def attention_unit(net: Scope, x: Tensor, window: int) -> Tensor:
    heads, own = x.shape[-1] // 32, net / "attn"
    bias = distance_bias(own, heads, window)

    def mix(tokens: Tensor) -> Tensor:
        return self_attention(own, _norm(own / "norm", tokens), heads, bias, by_head=True)

    x = depthwise_bn(net / "dw_conv", x + drop_path(own, in_windows(x, (window, window), mix)), 3, activation=None)
    return x + drop_path(net, mlp(net, _norm(net / "norm", x)))


def tiny_vit(net: Scope, x: Tensor, widths: Sequence[int], window: int) -> Tensor:
    x = halving_stem(net / "init_block", x, (widths[0] // 2, widths[0]), gelu)
    for scope, stage, index, width in units(net, repeated(widths, (2, 2, 6, 2))):
        if stage == 0:
            x = gelu(x + drop_path(scope, bottleneck(scope, x, 4 * width, width, 1)))
        else:
            x = x if index else bottleneck(net / f"stage{stage + 1}/down", x, width, width, 2)
            x = attention_unit(scope, x, 2 * window if stage == 2 else window)
        net.mark_stage(stage, x)
    return _norm(net / "norm", global_avg_pool(x))


VARIANTS = {
    f"tiny_vit_{size}_{side}": Architecture(partial(tiny_vit, widths=widths, window=side // 32))
    for size, widths, sides in [
        ("5m", (64, 128, 160, 320), (224,)),
        ("11m", (64, 128, 256, 448), (224,)),
        ("21m", (96, 192, 384, 576), (224, 384, 512)),
    ]
    for side in sides
}
