"""Mending tensorpack's own modules, so that it does not matter whether a program imported their names first."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.compat import layers
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp


class _Overlay:
    """A module with some of its names replaced. The module itself stays as it is for everyone else."""

    def __init__(self, module: object, **replaced: object) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


# What tensorpack uses of NumPy 1. It names `np.float` only to ask whether coordinates are floats of any size.
_OLD_NUMPY = _Overlay(
    np, float=np.floating, object=object, fromstring=np.frombuffer, sctypes={"all": list(set(np.sctypeDict.values()))}
)


@cache
def patch_tensorpack() -> None:
    for name in ("conv2d", "fc", "pool", "batch_norm", "regularize"):
        module: Any = sys.modules[f"tensorpack.models.{name}"]
        nn = _Overlay(module.tf.nn, conv2d=layers.conv2d, dropout=layers.dropout)
        module.tf = _Overlay(module.tf, layers=layers, nn=nn)
    for name in ("tensorpack", "tensorpack.models", "tensorpack.models.regularize"):
        vars(sys.modules[name])["l1_regularizer"] = layers.l1_regularizer
    summary: Any = sys.modules["tensorpack.tfutils.summary"]
    summary.cv2 = _Overlay(cv2, imencode=_encode_with_tostring)
    for name in ("dataflow.common", "dataflow.image", "dataflow.serialize", "dataflow.format", "utils.viz"):
        vars(import_module(f"tensorpack.{name}"))["np"] = _OLD_NUMPY
    geometry: Any = sys.modules["tensorpack.dataflow.imgaug.geometry"]
    geometry.cv2 = _Overlay(cv2, getRotationMatrix2D=_rotation_matrix)
    hooks: Any = sys.modules["tensorpack.callbacks.hooks"]
    hooks.tf = tf1  # for its name_scope(None)
    launching: Any = sys.modules["tensorpack.train.interface"]
    launching.tfv1 = _Overlay(tf1, get_collection=_real_tensors)
    tp.ScheduledHyperParamSetter._check_value_at_beginning = _set_scheduled_value
    tp.MultiProcessMapDataZMQ._create_worker = _mapping_worker


def _encode_with_tostring(*arguments: Any) -> tuple[bool, SimpleNamespace]:
    """Image summaries call `tostring`, which NumPy has dropped."""
    is_done, encoded = cv2.imencode(*arguments)
    return is_done, SimpleNamespace(tostring=encoded.tobytes)


def _rotation_matrix(centre: tuple[float, float], degrees: Any, scale: Any) -> np.ndarray:
    """`imgaug.Affine` draws its numbers as arrays, which OpenCV no longer takes."""
    return cv2.getRotationMatrix2D(centre, float(degrees), float(scale))


def _real_tensors(collection: str) -> list[tf1.Tensor]:
    """The check for unused regularizers fails on the lazy stand-ins that `get_variable(regularizer=...)` now makes."""
    return [each for each in tf1.get_collection(collection) if isinstance(each, tf1.Tensor)]


def _set_scheduled_value(setter: Any) -> None:
    """Give a resumed run its schedule's latest value. The stock method passes over a 0, and revives an earlier one."""
    point = setter._current_point()
    value = setter._get_value_to_set_at_point(point)
    passed = [value for start, value in setter.schedule if start <= point]
    if passed and setter._set_at_beginning:
        setter.param.set_value(passed[-1] if value is None else value)


def _mapping_worker(flow: Any, identity: bytes, pipe: str, _high_water_mark: int) -> Any:
    """A worker whose socket has no limit. At a limit, ZeroMQ drops a reply, and the DataFlow waits for it forever.

    The DataFlow's own buffer still bounds how many datapoints are under way.
    """
    return flow._Worker(identity, flow.map_func, pipe, 0)
