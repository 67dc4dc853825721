"""A network as a Keras 3 layer. Importing this lets `keras.saving.load_model` find it.

This module is imported as soon as Keras is, which may be in the middle of importing TensorFlow for another of the
zoo's modules. So its methods import what they need.
"""

from collections.abc import Mapping
from typing import Any

import keras

from model_zoo.errors import UserError


@keras.saving.register_keras_serializable("imgclsmob_tp")
class NetworkLayer(keras.layers.Layer):
    """Maps RGB images in 0..255 to logits, or to features if the network has no head.

    `description` is a model file's metadata. Without `shared` variables it has zeros, for Keras to load into.
    """

    def __init__(
        self,
        description: Mapping[str, str],
        shared: Mapping[str, Any] | None = None,
        trainable: bool = True,
        **options: Any,
    ) -> None:
        from model_zoo.trace import trace
        from model_zoo.weights.model_file import ModelInfo

        if keras.backend.backend() != "tensorflow":
            raise UserError(f"Keras runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow.")
        super().__init__(**options)
        self._info = ModelInfo.from_metadata(description)
        self.input_spec = keras.InputSpec(shape=(None, None, None, self._info.preprocessing.channels))
        self._held = {}
        for name, spec in trace(self._info).variables.items():
            value = shared[name] if shared else keras.ops.zeros(spec.shape, "float32")
            self._held[name] = keras.Variable(
                value, dtype="float32", trainable=spec.trainable, autocast=False, name=name.replace("/", ".")
            )
        self.trainable = trainable  # only now does Keras pass it on to the variables
        self.built = True

    def call(self, images: Any, training: bool | None = None) -> Any:
        """A layer that is not trainable keeps its BatchNorm statistics too, as Keras's own layers do."""
        import tensorflow as tf

        from model_zoo import forward
        from model_zoo.scope import Scope
        from model_zoo.stores import HeldVariables

        store = HeldVariables({name: variable.value for name, variable in self._held.items()})
        net = Scope(store, bool(training) and self.trainable, dtype=tf.as_dtype(self.compute_dtype))
        return forward.logits(net, self._info, images)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "description": self._info.to_metadata()}
