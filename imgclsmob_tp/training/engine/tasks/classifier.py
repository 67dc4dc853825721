"""The task of predicting an image's targets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.input_columns import COLUMNS
from imgclsmob_tp.models.towers import padded_batch
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.pooling import case_logits
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.lane import Lane, current_lane
from imgclsmob_tp.training.engine.optim.groups import LearningRate
from imgclsmob_tp.training.engine.optim.optimizers import OptimizerSettings, make_optimizer
from imgclsmob_tp.training.engine.tasks.compiled import compiled_loss
from imgclsmob_tp.training.engine.tasks.frozen_prefix import PrefixRecorder, replace_uses
from imgclsmob_tp.training.engine.tasks.recomputing import BlockRecorder
from imgclsmob_tp.training.engine.tasks.tower_store import TowerStore
from model_zoo import forward, registry
from model_zoo.kernels.choice import fast_kernels
from model_zoo.scope import Scope, Store, Tensor, Tuning
from model_zoo.weights.model_file import ModelInfo

SCORES = "class_scores"  # the name of a tower's logits
_STREAMS = 4  # the kind, two gammas, and the box's centre


@dataclass(frozen=True)
class NetworkSetup:
    """The network that a run trains, and how."""

    info: ModelInfo
    tuning: Tuning
    dtype: tf.DType
    has_one_size: bool  # False if the training images' size changes between epochs
    recomputed: Mapping[str, int] | None = None  # under gradient checkpointing, each variable's block
    prefix: Sequence[tf.TensorSpec] = ()  # further inputs, which stand in for the outputs of its frozen prefix
    pooling: Mapping[str, Pooling] = field(default_factory=dict)  # under --pool-groups
    images_per_case: int = 1  # a training batch has that many rows for one case, and then for the next


class ImageClassifier(tp.ModelDesc):
    """Subclass it to change `logits`, `loss` or `optimizer`, which can use `config`, `classes` and `learning_rate`."""

    def bind(self, config: Settings, network: NetworkSetup, rate: LearningRate) -> None:
        """Called before each run's graph is built. `config` has the resolved settings."""
        self.config, self.classes = config, list(network.info.classes)
        self._network, self._targets, self._rate = network, Targets.of(network.info), rate

    @property
    def learning_rate(self) -> Tensor:
        """That of the parameter group whose optimizer is being made."""
        return self._rate.value

    @property
    def _column_width(self) -> int:
        return self._network.info.column_width

    def inputs(self) -> list[tf.TensorSpec]:
        size = self._network.info.preprocessing.size if self._network.has_one_size else (None, None)
        label = self._targets.no_label
        return [
            tf.TensorSpec((None, *size, self._network.info.preprocessing.channels), tf.uint8, "images"),
            tf.TensorSpec((None, *label.shape), label.dtype, "labels"),
            *([tf.TensorSpec((None, width), tf.float32, COLUMNS)] if (width := self._column_width) else []),
            *self._network.prefix,
        ]

    def build_graph(self, images: Tensor, labels: Tensor, *others: Tensor) -> Tensor | None:
        columns, prefix = (others[0], others[1:]) if self._column_width else (None, others)
        if lane := current_lane():
            return self._build_training(lane, images, labels, columns, prefix)
        # Always float32 and uncompiled, so that a validation and `eval` give the same number.
        seed = tf.constant([self.config.seed, 0], tf.int64)
        padded = padded_batch(images)
        if columns is not None:
            columns = tf.pad(columns, [(0, tf.shape(padded)[0] - tf.shape(images)[0]), (0, 0)])
        with fast_kernels():
            logits = self.logits(self._scope(TowerStore(), False, seed, columns), padded)
        self._name_outputs(tf.identity(logits[: tf.shape(images)[0]], name=SCORES), labels)
        return None

    def logits(self, net: Scope, images: Tensor) -> Tensor:
        """Class scores for one tower's RGB uint8 images."""
        return forward.logits(net, self._network.info, images)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """One tower's mean loss. Weight decay is added to the gradient, not here."""
        return self._targets.training_loss(tf_ops, logits, labels, self.config.loss, self.config.label_smoothing)

    def optimizer(self) -> tf1.train.Optimizer:
        """A new `tf.compat.v1.train.Optimizer` on `self.learning_rate`."""
        return make_optimizer(OptimizerSettings.of(self.config), self.learning_rate)

    def _scope(self, store: Store, training: bool, seed: Tensor, columns: Tensor | None) -> Scope:
        """The network's own columns come first. A teacher's may follow them."""
        network, dtype = self._network, self._network.dtype if training else tf.float32
        columns = None if columns is None else columns[:, : network.info.column_width]
        return Scope(store, training, seed, dtype=dtype, tuning=network.tuning, columns=columns)

    def _name_outputs(self, logits: Tensor, labels: Tensor) -> None:
        """Further tensors for users' inferencers. This is the one that ClassificationError reads by default."""
        target, target_logits, given = self._targets.with_labels(logits, labels)[0]
        tf.cast(tf.reduce_any(target.is_wrong(tf_ops, target_logits, given), 1), tf.float32, name="incorrect_vector")

    def _build_training(
        self, lane: Lane, images: Tensor, labels: Tensor, columns: Tensor | None, prefix: Sequence[Tensor]
    ) -> Tensor:
        config, store, seed = self.config, TowerStore(), lane.seed
        for tensor in (images, labels):
            tensor.set_shape((config.batch_size, *tensor.shape[1:]))
        mixed = mix(images, config.mixup, config.cutmix, seed) if config.mixup or config.cutmix else [images]
        if columns is not None:
            columns.set_shape((config.batch_size, *columns.shape[1:]))
            columns = columns if len(mixed) == 1 else mixed[1] * columns + (1 - mixed[1]) * columns[::-1]
        inputs = [seed, *self._training_inputs(labels, columns, *mixed)]
        depths = self._network.recomputed
        recorder = BlockRecorder(store, depths) if depths and not config.xla else None
        frozen = PrefixRecorder(store) if prefix else None
        with fast_kernels(not config.xla):
            loss = self._training_loss(frozen or recorder or store, *inputs)
        if frozen:
            computed = frozen.outputs(images, loss)
            lane.edit_gradients = lambda _: replace_uses(computed, prefix)
        if recorder:
            recorder.end_forward_pass()
            lane.edit_gradients = recorder.recompute
        if config.xla:
            scale = tf.constant(1.0) if lane.loss_scale is None else lane.loss_scale
            loss = compiled_loss(self._training_loss, store, inputs, scale, depths)
        lane.next_statistics += [(store.variables[name], value) for name, value in store.updates.items()]
        return loss

    def _training_inputs(
        self, labels: Tensor, columns: Tensor | None, images: Tensor, own_share: Tensor | None = None
    ) -> list[Any]:
        """The last arguments of `_training_loss`. What is made here stays outside XLA's program."""
        return [labels, columns, images, own_share]

    def _training_loss(
        self,
        store: Store,
        seed: Tensor,
        labels: Tensor,
        columns: Tensor | None,
        images: Tensor,
        own_share: Tensor | None = None,
    ) -> Tensor:
        net = self._scope(store, True, seed, columns)
        logits = tf.identity(tf.cast(self.logits(net, images), tf.float32), name=SCORES)
        logits = self._of_cases(logits)
        if own_share is None:
            return self.loss(logits, labels)
        return own_share * self.loss(logits, labels) + (1 - own_share) * self.loss(logits, self._partners(labels))

    def _of_cases(self, logits: Tensor) -> Tensor:
        """Under --pool-groups, each row gets its case's logits. The labels and the loss then stay those of a row."""
        if not self._network.pooling:
            return logits
        count, rows = self._network.images_per_case, self.config.batch_size
        assert rows is not None
        pooled = case_logits(tf_ops, self._targets, self._network.pooling, logits, [count] * (rows // count))
        return tf.reshape(tf.tile(pooled, (1, count)), (rows, len(self.classes)))

    def _partners(self, labels: Any) -> Any:
        """The labels of the images that are mixed in. A slice, since tf.reverse has no GPU kernel for int64."""
        return labels[::-1]


def has_equal_towers(model: tp.ModelDesc) -> bool:
    """Whether all its towers are one function of their inputs and variables. A user's code may tell them apart."""
    return type(model) is ImageClassifier and not registry.find(model._network.info.name).own


def mix(images: Tensor, mixup: float, cutmix: float, seed: Tensor) -> tuple[Tensor, Tensor]:
    """The mixed uint8 images, and the share of each that is still its own."""
    with tf.device("/device:CPU:0"):  # a GPU draws other gammas from the same seed
        seeds = tf.random.split(seed, _STREAMS, alg="philox")
        cut_chance = 0.5 if mixup and cutmix else float(bool(cutmix))
        cuts = tf.random.stateless_uniform((), seeds[0], alg="philox") < cut_chance
        alpha = tf.cast(tf.where(cuts, float(cutmix), float(mixup)), tf.float64)
        first, other = (tf.random.stateless_gamma((), seeds[index], alpha, dtype=tf.float64) for index in (1, 2))
        share = tf.cast(first / (first + other), tf.float32)
        centre = tf.random.stateless_uniform((2,), seeds[3], alg="philox")
    rows, columns = (_run(tf.shape(images)[axis + 1], centre[axis], tf.sqrt(1 - share)) for axis in (0, 1))
    kept = tf.where(cuts, 1 - rows[:, None, None] * columns[:, None], share)
    pixels = tf.cast(images, tf.float32)
    mixed = tf.cast(tf.round(kept * pixels + (1 - kept) * tf.reverse(pixels, [0])), tf.uint8)
    # A box that hangs over an edge is smaller than was drawn, so the share is counted afresh.
    return tf.ensure_shape(mixed, images.shape), tf.where(cuts, tf.reduce_mean(kept), share)


def _run(size: Tensor, centre: Tensor, length: Tensor) -> Tensor:
    """1 for the pixels of a side that lie in a run. Its centre and length are shares of the side."""
    positions = (tf.cast(tf.range(size), tf.float32) + 0.5) / tf.cast(size, tf.float32)
    return tf.cast(tf.abs(positions - centre) < length / 2, tf.float32)
