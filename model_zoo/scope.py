"""The context in which a network's code runs."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from model_zoo.initializers import Initializer, Shape

Tensor: TypeAlias = tf.Tensor
# Makes a scope's variables for scoring. Its argument hands over one of the trained ones, by its name below the scope.
Fold: TypeAlias = Callable[[Callable[[str], np.ndarray]], Mapping[str, np.ndarray]]

_FLOAT_STEPS = 2**23


@dataclass(frozen=True)
class VariableSpec:
    """A variable that a network asks for."""

    name: str
    shape: Shape
    initializer: Initializer
    trainable: bool

    def initial_value(self, seed: int) -> np.ndarray:
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        return np.asarray(self.initializer(random, self.shape), np.float32)


class Store(Protocol):
    """Where variables come from: a training tower, an eager network or a trace."""

    def read(self, spec: VariableSpec) -> Tensor: ...

    def update(self, name: str, value: Tensor) -> None: ...


@dataclass(frozen=True)
class Tuning:
    """What a training changes about a network, without changing what its variables mean."""

    freeze: str = "none"  # or "backbone", or "bn"
    dropout: float | None = None  # in place of the head's own
    # By a residual branch's path. The default notes the paths that are asked for, which is how a trace lists them.
    drop_path_rates: Mapping[str, float] = field(default_factory=lambda: defaultdict(float))
    frozen: frozenset[str] = frozenset()  # names of variables that are not trained, and paths in inference mode


@dataclass(frozen=True)
class Scope:
    """A name path, the mode and a source of variables. `net / "conv1"` is a child scope."""

    store: Store
    training: bool = False
    seed: Tensor | None = None  # two int64s; without them each call draws afresh
    path: str = ""
    dtype: tf.DType = tf.float32  # that of the activations; variables are always kept in float32
    tuning: Tuning = field(default_factory=Tuning)
    is_frozen: bool = False
    folded: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a folded layer's path, and its variables
    is_exported: bool = False  # only the result is read, so a network may leave out what that does not need
    stages: dict[int, Tensor] | None = None  # where `mark_stage` collects, if anyone wants the maps
    class_tokens: dict[int, Tensor] | None = None  # likewise for a transformer's class token after each stage
    tokens: dict[str, Tensor] | None = None  # likewise for `mark_tokens`
    folds: dict[str, Fold] | None = None  # likewise for `mark_foldable`
    columns: Tensor | None = None  # the encoded input columns. Without them, the logits are the image's share

    def __truediv__(self, name: str) -> Scope:
        child = replace(self, path=f"{self.path}{name}/")
        return child.frozen() if child.path in self.tuning.frozen else child

    def frozen(self) -> Scope:
        """This scope in inference mode, with variables that are not trained."""
        return replace(self, training=False, is_frozen=True)

    def exact(self) -> Scope:
        """This scope with float32 variables, for sums that half precision would spoil."""
        return replace(self, dtype=tf.float32)

    def mark_stage(self, stage: int, x: Tensor, class_token: Tensor | None = None) -> Tensor:
        """Gives `x` back, and notes it as the output of this stage. The last call for a stage counts."""
        if self.stages is not None:
            self.stages[stage] = x
        if self.class_tokens is not None and class_token is not None:
            self.class_tokens[stage] = class_token
        return x

    def mark_tokens(self, route: str, x: Tensor) -> Tensor:
        """Gives a transformer's tokens back, and notes them as the last place where this route sees each patch."""
        if self.tokens is not None:
            self.tokens[route] = x
        return x

    def mark_foldable(self, fold: Fold) -> None:
        """Notes how to make simpler variables for this scope. A model that has them lists its path in `folded`."""
        if self.folds is not None:
            self.folds[self.path] = fold

    def variable(self, name: str, shape: Sequence[int], initializer: Initializer, trainable: bool = True) -> Tensor:
        """The value of this scope's variable `name`. Weight decay applies to those named `kernel`."""
        is_frozen = self.is_frozen or self.path + name in self.tuning.frozen
        spec = VariableSpec(self.path + name, tuple(map(int, shape)), initializer, trainable and not is_frozen)
        return tf.cast(self.store.read(spec), self.dtype)

    def update(self, name: str, value: Tensor) -> None:
        """Give a variable that is not trained, such as a moving mean, its next value."""
        self.store.update(self.path + name, tf.cast(value, tf.float32))

    def uniform(self, shape: Tensor) -> Tensor:
        """Random numbers in [0, 1): in a training run, a function of the seed, step, lane and path."""
        if self.seed is None:
            return tf.random.uniform(shape)
        offset = tf.constant([zlib.crc32(self.path.encode()) << 31, 0], tf.int64)
        # XLA draws the same bits as TensorFlow's own kernels, but would make other floats of them.
        bits = tf.random.stateless_uniform(shape, self.seed ^ offset, None, None, tf.uint32, alg="philox")
        return tf.cast(tf.bitcast(bits, tf.int32) & (_FLOAT_STEPS - 1), tf.float32) / _FLOAT_STEPS
