"""What a run says at its start about settings that waste its GPUs."""

import tensorflow as tf

from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.training.plan import Plan
from model_zoo.trace import trace


def advise_on_hardware(plan: Plan, devices: Devices, dtype: tf.DType) -> None:
    settings, on_gpu = plan.settings, devices.kind == "GPU"
    has_all_reduce = plan.lanes.hosts > 1 or (settings.trainer == "replicated" and devices.count > 1)
    if settings.all_reduce == "nccl" and not (on_gpu and has_all_reduce):
        log.warning(
            "Without effect: --all-reduce nccl, which is for GPUs under --trainer replicated or on several hosts."
        )
    if not on_gpu:
        return
    if not settings.fake_data and (warning := machine.too_few_cores(devices.count)):
        log.warning("%s", warning)
    # TensorFlow's NHWC kernel for training needs a mode of cuDNN's that can overflow, so that stays off.
    is_half = dtype != tf.float32 and not settings.xla and settings.freeze == "none"
    if (
        plan.is_classifier
        and is_half
        and any(name.endswith("moving_mean") for name in trace(plan.model.info).variables)
    ):
        log.info("In half precision, TensorFlow transposes the maps around every BatchNorm. --xla avoids that.")
