"""A network with its weights, to call eagerly or inside `tf.function`."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from model_zoo import forward
from model_zoo.errors import UserError
from model_zoo.inference import Inference
from model_zoo.layers import global_avg_pool
from model_zoo.scope import Scope, Tensor
from model_zoo.stores import HeldVariables
from model_zoo.trace import Trace, trace
from model_zoo.weights.classes import numbered, readable_name
from model_zoo.weights.model_file import ModelInfo, Weights, model_file_bytes
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import starting_weights
from model_zoo.weights.storage import write_whole


class Network(tf.Module):
    """Maps RGB images (NHWC, 0..255) to logits. Made by `get_model` and `load`."""

    def __init__(self, info: ModelInfo, traced: Trace, weights: Weights) -> None:
        super().__init__()
        self._info = info
        with tf.init_scope():
            self._weights = {
                name: tf.Variable(weights[name], spec.trainable, name=name, dtype=tf.float32)
                for name, spec in traced.variables.items()
            }
        self._inference = Inference(info, self._weights)

    def __call__(self, images: Tensor, training: bool = False) -> Tensor:
        """Logits, or a headless network's features. With `training`, BatchNorm learns, and dropout drops."""
        batch = _as_batch(images, self._info.preprocessing.channels)
        if not training and (outputs := self._inference(batch)):
            return outputs[0]
        return forward.logits(Scope(HeldVariables(self._weights), training), self._info, batch)

    def features(self, images: Tensor, training: bool = False) -> Tensor:
        """One vector an image: the pooled input of the head."""
        batch = _as_batch(images, self._info.preprocessing.channels)
        if not training and (outputs := self._inference(batch)):
            return outputs[1]
        return global_avg_pool(forward.feature_maps(Scope(HeldVariables(self._weights), training), self._info, batch))

    def feature_maps(self, images: Tensor, training: bool = False) -> list[Tensor]:
        """Each stage's output (NHWC), finest first."""
        return forward.stage_maps(
            Scope(HeldVariables(self._weights), training),
            self._info,
            _as_batch(images, self._info.preprocessing.channels),
        )

    def as_keras(self) -> Any:
        """A Keras 3 layer that computes the same from the same variables, so that `fit` trains this network too."""
        from model_zoo.keras_layer import NetworkLayer

        return NetworkLayer(self._info.to_metadata(), shared=self._weights)

    def preprocess(self, image: np.ndarray | Image.Image) -> np.ndarray:
        """Resize and crop one RGB image as these weights expect."""
        return self._info.preprocessing(image)

    @property
    def classes(self) -> list[str]:
        """The class of each logit."""
        return list(self._info.classes)

    @property
    def class_names(self) -> list[str]:
        """`classes`, with readable names in place of ImageNet's wnids."""
        return list(map(readable_name, self._info.classes))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file."""
        weights = {name: variable.numpy() for name, variable in self._weights.items()}
        write_whole(Path(path), model_file_bytes(self._info, weights))


def get_model(
    name: str,
    pretrained: bool = False,
    *,
    num_classes: int | None = None,
    seed: int | None = None,
    in_size: int | Sequence[int] | None = None,
) -> Network:
    """A network by name. Pretrained weights get a new head if `num_classes` is not theirs, and 0 is no head.

    `in_size` is the side, or the height and width, that `preprocess` gives and a model file records.
    """
    name = os.fspath(name)
    source = WeightSource.pretrained(name) if pretrained else WeightSource.untrained(name)
    info = source.info
    if num_classes is not None and num_classes != len(info.classes):
        if num_classes < 0:
            raise UserError(f"num_classes must be 0 or more, not {num_classes}.")
        info = replace(info, classes=numbered(num_classes))
    if in_size is not None:
        sides = np.asarray(in_size)
        if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
            raise UserError(f"in_size must be a number of pixels or (height, width), not {in_size!r}.")
        height, width = np.broadcast_to(sides, 2).tolist()
        info = replace(info, preprocessing=replace(info.preprocessing, size=(height, width)))
    return _build(source, info, secrets.randbits(31) if seed is None else seed)


def load(path: str | os.PathLike[str], name: str | None = None) -> Network:
    """The network in a model file, or in a folder of timm's or transformers'. A bare foreign file needs `name`."""
    source = WeightSource.file(Path(path).expanduser(), name)
    if source.info.input_columns:
        raise UserError(f"{path} takes columns beside the image, and a Network takes none. Use imgclsmob_tp.load.")
    return _build(source, source.info, seed=0)


def _build(source: WeightSource, info: ModelInfo, seed: int) -> Network:
    traced = trace(info)
    return Network(info, traced, starting_weights(source, info, traced, seed))


def _as_batch(images: Tensor, channels: int) -> Tensor:
    batch = tf.convert_to_tensor(images)
    if not batch.shape.is_compatible_with((None, None, None, channels)):
        raise UserError(
            f"This network takes a batch of images of shape (count, height, width, {channels}), not {batch.shape}. "
            "For one image, pass image[None]."
        )
    return tf.ensure_shape(batch, (None, None, None, channels))
