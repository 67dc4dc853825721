"""Which features a linear probe takes from a network. Loads without TensorFlow."""

from dataclasses import replace

from model_zoo.weights.model_file import ModelInfo


def with_probe_pooling(info: ModelInfo) -> ModelInfo:
    """The model with the features that suit a linear head on a frozen body. Its body's weights are the same.

    DINOv2's authors join the class token to the mean of the patches (arXiv:2304.07193).
    """
    return replace(info, options=info.options | {"pool": "token_and_mean"}) if _is_dinov2(info) else info


def _is_dinov2(info: ModelInfo) -> bool:
    return info.name.endswith("_dinov2") and info.options.get("final_norm", "before_pool") == "before_pool"
