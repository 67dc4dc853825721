"""How much each place in an image adds to a class's score.

That is an activation times the score's gradient, summed over the channels (HiResCAM, arXiv:2011.08891). Where an
average and a linear head follow, it is Grad-CAM (arXiv:1610.02391). A transformer's activations are its patch tokens,
where they last reach the class token or the pooling.
"""

import math
from dataclasses import replace

import numpy as np
import tensorflow as tf
from scipy.ndimage import gaussian_filter1d

from model_zoo import forward
from model_zoo.errors import UserError
from model_zoo.pieces import join_pieces, stitch
from model_zoo.scope import Scope, Tensor
from model_zoo.stage_statistics import collecting
from model_zoo.weights.model_file import ModelInfo

# The cells of a coarse map all see most of the image. Below the first side a map is passed over, and below the second
# a finer one helps it.
_LEAST_SIDE, _AMPLE_SIDE = 4, 7
_BLUR_OF_TILES = 0.012  # as a share of the image's longer side
_CONVOLUTIONS, _POOLINGS = ("Conv2D", "DepthwiseConv2dNative"), ("MaxPool", "AvgPool")


def heatmaps(net: Scope, info: ModelInfo, images: Tensor, contrasts: Tensor) -> Tensor:
    """A value of 0 or more for each pixel, in a graph. It explains the sum of the logits, weighted by `contrasts`."""
    stages: dict[int, Tensor] = {}
    tokens: dict[str, Tensor] = {}
    net = collecting(replace(net, stages=stages, tokens=tokens), info)
    features = forward.maps_of_pieces(net, info, images)
    # A head that reads stages gets copies, whose gradients are then those of that route alone.
    copies = {stage: tf.identity(maps) for stage, maps in stages.items()}
    whole = replace(net, stages=dict(copies))
    score = tf.reduce_sum(contrasts * forward.head(whole, info, join_pieces(whole, features, info.preprocessing)))
    read = list(copies.values())[-info.options["head_stages"] :] if "head_stages" in info.options else []
    if tokens:
        grid = stages[0].shape[1:3]
        added = sum(_added(x, _gradient(info, score, x))[:, -math.prod(grid) :] for x in tokens.values())
        return _on_pixels(sum((_added_by_stage(info, score, x) for x in read), tf.reshape(added, (-1, *grid))), info)
    if read:
        last = list(stages.values())[-1]
        cells = [_added_by_stage(info, score, x) for x in read[:-1]] + [_added(last, _gradient(info, score, last))]
        return sum(_on_pixels(each, info) for each in cells)
    maps = [each for each in (*(stages.values() or _unmarked_maps(features)), features) if _is_map(each, info)]
    if not maps:
        raise _refusal(info)

    def heat(x: Tensor) -> Tensor:
        # Strides give an earlier map a chequered gradient, so there each channel takes its mean one, as in Grad-CAM.
        gradient = _gradient(info, score, x)
        return _on_pixels(_added(x, gradient if x is maps[-1] else tf.reduce_mean(gradient, (1, 2), True)), info)

    coarse, fine = (
        next((each for each in reversed(maps) if min(each.shape[1:3]) >= side), maps[0])
        for side in (_LEAST_SIDE, _AMPLE_SIDE)
    )
    return heat(coarse) if coarse is fine else heat(coarse) * heat(fine)


def _added(activations: Tensor, gradient: Tensor) -> Tensor:
    return tf.reduce_sum(activations * gradient, -1)


def _added_by_stage(info: ModelInfo, score: Tensor, maps: Tensor) -> Tensor:
    """Only what a cell has above its channel's mean counts, since a maximum's gradient falls on a single cell."""
    return _added(maps - tf.reduce_mean(maps, (1, 2), keepdims=True), _gradient(info, score, maps))


def _gradient(info: ModelInfo, score: Tensor, activations: Tensor) -> Tensor:
    try:
        (gradient,) = tf.gradients(score, activations)
    except LookupError:  # an operation without a gradient
        gradient = None
    if gradient is None:
        raise _refusal(info)
    return tf.convert_to_tensor(gradient)


def _on_pixels(cells: Tensor, info: ModelInfo) -> Tensor:
    """What a map has above 0 and its mean, spread smoothly around the pixels that its cells are centred on."""
    steps, counts = info.preprocessing, cells.shape[1:]
    cells = stitch(tf.add_n(tf.split(cells, steps.threes))[..., None], steps)[..., 0]
    # What every cell adds alike is no more than a bias, and would colour the whole image.
    cells -= tf.nn.relu(tf.reduce_mean(cells, (1, 2), keepdims=True))
    spreads = []
    for axis, (pixels, count, tiles) in enumerate(zip(steps.tile_size, counts, steps.grid, strict=True), start=1):
        even = (pixels / count - 1) / 2, pixels / count
        first, stride = _cell_centres(cells.graph, axis, pixels).get(count, even)
        gaps = np.clip((np.arange(pixels) - first) / stride, -1, count)[:, None] - np.arange(count)
        weights = np.exp(-2 * gaps**2)
        spread = np.kron(np.eye(tiles), weights / weights.sum(1, keepdims=True))
        if steps.tiles:  # a cell is too small to be seen in the whole image
            spread = gaussian_filter1d(spread, _BLUR_OF_TILES * max(steps.size), axis=0)
        spreads.append(spread.astype(np.float32))
    return tf.einsum("yr,nrc,xc->nyx", spreads[0], tf.nn.relu(cells), spreads[1])


def _cell_centres(graph: tf.Graph, axis: int, pixels: int) -> dict[int, tuple[float, float]]:
    """For each length of map along an axis, its first cell's centre and its stride, in pixels.

    They follow from the padding. A ResNet's first cell is centred on the first pixel, so plain enlarging would shift
    its map by half a cell.
    """
    centres = {pixels: (0.0, 1.0)}
    for op in graph.get_operations():
        if op.type not in _CONVOLUTIONS + _POOLINGS:
            continue
        x, length, stride, margin = op.inputs[0], op.outputs[0].shape[axis], op.get_attr("strides")[axis], 0
        kernel = op.get_attr("ksize")[axis] if op.type in _POOLINGS else op.inputs[1].shape[axis - 1]
        if op.get_attr("padding") == b"SAME":
            margin = max(0, (length - 1) * stride + kernel - x.shape[axis]) // 2
        if x.op.type in ("Pad", "PadV2") and (sides := tf.get_static_value(x.op.inputs[1])) is not None:
            x, margin = x.op.inputs[0], margin + sides[axis][0]
        if x.shape[axis] in centres:
            first, step = centres[x.shape[axis]]
            centres.setdefault(length, (first + step * ((kernel - 1) / 2 - margin), step * stride))
    return centres


def _unmarked_maps(features: Tensor) -> list[Tensor]:
    """For a user's network that marks no stage: the tensors that its features come from, first to last."""
    needed = {features.op}
    found: list[Tensor] = []
    for op in reversed(features.graph.get_operations()):
        if op in needed:
            needed.update(each.op for each in op.inputs)
            found += op.outputs[:1] if op.type not in ("Pad", "PadV2", "Transpose", "Reshape") else []
    return found[::-1]


def _is_map(x: Tensor, info: ModelInfo) -> bool:
    """Whether it is a batch with a grid of about the image's proportions. Weights have a known first axis."""
    if x.shape.rank != 4 or x.shape[0] is not None or not x.shape[1:].is_fully_defined() or not x.dtype.is_floating:
        return False
    (rows, columns), (height, width) = x.shape[1:3], info.preprocessing.tile_size
    return bool(rows * columns > 1 and abs(rows * width - columns * height) <= 2 * max(height, width))


def _refusal(info: ModelInfo) -> UserError:
    return UserError(f"{info.name} has no map that its scores have a gradient for. Mark one with net.mark_stage.")
