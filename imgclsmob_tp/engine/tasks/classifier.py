"""The ModelDesc: a classifier's inputs, graph and optimizer."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.optim.optimizers import make_optimizer, with_weight_decay
from imgclsmob_tp.engine.optim.precision import LossScale
from imgclsmob_tp.engine.tasks.compiled import compiled_loss
from imgclsmob_tp.engine.tasks.losses import LOSSES
from imgclsmob_tp.engine.tasks.mixing import mix
from imgclsmob_tp.engine.tasks.tower_store import TowerStore
from imgclsmob_tp.runs.plan import Plan
from model_zoo import forward
from model_zoo.scope import Scope, Store, Tensor, Tuning

SCORES = "class_scores"  # the name of a tower's logits
_LANE_BITS = 24


class ImageClassifier(tp.ModelDesc):
    """Subclass it to change `logits`, `loss` or `optimizer`, which can use `config`, `classes` and `learning_rate`."""

    def bind(self, plan: Plan, tuning: Tuning, dtype: tf.DType) -> None:
        """Called by the launcher, inside the run's graph."""
        self._MEMOIZED_CACHE: dict[object, object] = {}  # tensorpack keeps an earlier run's inputs and optimizer there
        self._info, self._tuning, self._dtype = plan.info, tuning, dtype
        self._size = plan.info.preprocessing.size if set(plan.sizes) == {plan.info.preprocessing.size} else (None, None)
        self.config = plan.config
        self.classes = list(plan.info.classes)
        self.learning_rate = tf1.get_variable("learning_rate", initializer=0.0, trainable=False)
        self.loss_scale = LossScale() if dtype == tf.float16 else None
        self.next_statistics: list[tuple[tf.Variable, Tensor]] = []  # from the first tower

    def inputs(self) -> list[tf.TensorSpec]:
        return [
            tf.TensorSpec((None, *self._size, 3), tf.uint8, "images"),
            tf.TensorSpec((None,), tf.int64, "labels"),
            # The step and lane travel with the batch: reading global_step would race with its increment.
            tf.TensorSpec((None, 2), tf.int64, "place"),
        ]

    def build_graph(self, images: Tensor, labels: Tensor, place: Tensor) -> Tensor | None:
        config, store = self.config, TowerStore()
        seed = tf.stack([tf.constant(config.seed, tf.int64), place[0, 0] * 2**_LANE_BITS + place[0, 1]])
        if not self.training:
            # Always float32 and uncompiled, so that a validation and `eval` give the same number.
            tf.identity(self.logits(Scope(store, False, seed, tuning=self._tuning), images), name=SCORES)
            return None
        inputs = [seed, labels, *(mix(images, config.mixup, config.cutmix, seed) if self._mixes() else [images])]
        loss = self._training_loss(store, *inputs)
        if config.xla:
            scale = self.loss_scale.value if self.loss_scale else tf.constant(1.0)
            loss = compiled_loss(self._training_loss, store, inputs, scale)
        if tp.get_current_tower_context().is_main_training_tower:
            self.next_statistics += [(store.variables[name], value) for name, value in store.updates.items()]
        return loss

    def logits(self, net: Scope, images: Tensor) -> Tensor:
        """Class scores for one tower's RGB uint8 images."""
        return forward.logits(net, self._info, images)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """One tower's mean loss for integer labels. Weight decay is added to the gradient, not here."""
        return LOSSES[self.config.loss](logits, labels, self.config.label_smoothing)

    def optimizer(self) -> tf1.train.Optimizer:
        """A new `tf.compat.v1.train.Optimizer` on `self.learning_rate`."""
        return make_optimizer(self.config, self.learning_rate)

    def apply_gradients(self, gradients: Sequence[Tensor], variables: Sequence[tf.Variable]) -> tf.Operation:
        """One update of one copy of the weights. Each copy has its own optimizers, whose counters move once a step."""
        by_scale: dict[float, list[tuple[Tensor, tf.Variable]]] = {}
        for gradient, variable in zip(gradients, variables, strict=True):
            in_backbone = forward.BODY in variable.op.name.split("/")[:2]  # a replica's name has one part more
            by_scale.setdefault(self.config.backbone_lr_scale if in_backbone else 1, []).append((gradient, variable))
        return tf.group([self._apply_at(scale, pairs) for scale, pairs in by_scale.items()])

    def _apply_at(self, scale: float, pairs: list[tuple[Tensor, tf.Variable]]) -> tf.Operation:
        full_rate = self.learning_rate
        rate = self.learning_rate = full_rate if scale == 1 else scale * full_rate  # a subclass's optimizer reads it
        optimizer = self.optimizer()
        self.learning_rate = full_rate
        decayed = [(with_weight_decay(optimizer, self.config, rate, *pair), pair[1]) for pair in pairs]
        return optimizer.apply_gradients(decayed)

    def _mixes(self) -> bool:
        return bool(self.config.mixup or self.config.cutmix)

    def _training_loss(
        self, store: Store, seed: Tensor, labels: Tensor, images: Tensor, own_share: Tensor | None = None
    ) -> Tensor:
        net = Scope(store, True, seed, dtype=self._dtype, tuning=self._tuning)
        logits = tf.identity(tf.cast(self.logits(net, images), tf.float32), name=SCORES)
        if own_share is None:
            return self.loss(logits, labels)
        return own_share * self.loss(logits, labels) + (1 - own_share) * self.loss(logits, tf.reverse(labels, [0]))
