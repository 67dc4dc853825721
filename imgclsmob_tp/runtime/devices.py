"""Where towers run, and whether their batch fits there."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import tensorflow as tf

from imgclsmob_tp.runtime import gpu_faults, machine
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.tf_import import visible_gpus


@dataclass(frozen=True)
class Devices:
    """One device for each tower."""

    kind: str  # "CPU" or "GPU"
    count: int

    @classmethod
    def choose(cls, device: str, num_gpus: int) -> Devices:
        """The devices that --device and --num-gpus mean on this machine."""
        gpus = 0 if device == "cpu" else visible_gpus()
        if device == "gpu" and not gpus:
            raise UserError(f"--device gpu was given, but no GPU is visible. {gpu_faults.why_no_gpu()}")
        if 0 < gpus < num_gpus:
            raise UserError(f"--num-gpus is {num_gpus}, but the visible GPUs are {gpus}. Lower --num-gpus.")
        if gpus and (num_gpus or device == "gpu"):
            if warning := gpu_faults.slow_start(max(1, num_gpus)):
                log.warning("%s", warning)
            return cls("GPU", max(1, num_gpus))
        if gpus:
            log.warning("Running on the CPU while a GPU is idle. --num-gpus %d uses every visible one.", gpus)
        elif num_gpus and device == "auto":
            log.warning(
                "NO GPU IS VISIBLE: --num-gpus %d runs its towers on the CPU, which is far slower. %s "
                "--device gpu makes this an error, and --device cpu accepts it.",
                num_gpus,
                gpu_faults.why_no_gpu(),
            )
        return cls("CPU", max(1, num_gpus))

    @property
    def names(self) -> list[str]:
        return [f"/device:{self.kind}:{index}" for index in range(self.count)]

    def __str__(self) -> str:
        return counted(self.count, f"{self.kind} tower")

    def gpu_generation(self) -> int:
        """The least major compute capability among the towers' GPUs, or 0."""
        gpus = tf.config.list_physical_devices("GPU")[: self.count] if self.kind == "GPU" else []
        details = map(tf.config.experimental.get_device_details, gpus)
        return min((each.get("compute_capability", (0,))[0] for each in details), default=0)

    def session_config(self, training: bool = True) -> tf.compat.v1.ConfigProto:
        counts = {"CPU": self.count, "GPU": 0} if self.kind == "CPU" else {"GPU": self.count}
        config = tf.compat.v1.ConfigProto(device_count=counts, allow_soft_placement=True)
        config.gpu_options.allow_growth = True
        if self.kind == "GPU":  # a session opens a context on every card that it sees
            config.gpu_options.visible_device_list = ",".join(map(str, range(self.count)))
        # This pass merges additions into AddN, whose order of summing depends on timing.
        rewrites = config.graph_options.rewrite_options
        rewrites.arithmetic_optimization = rewrites.OFF
        if training and self.kind == "CPU":
            # Here these passes only lengthen the start, and folding keeps a second copy of every variable's zeros.
            rewrites.constant_folding = rewrites.dependency_optimization = rewrites.OFF
            rewrites.memory_optimization, rewrites.meta_optimizer_iterations = rewrites.NO_MEM_OPT, rewrites.ONE
            config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        return config

    def session(self, training: bool = True) -> tf.compat.v1.Session:
        return tf.compat.v1.Session(config=self.session_config(training))

    def check_memory(self, batch_size: int, bytes_per_image: int, fixed_bytes: int) -> None:
        if self.kind == "CPU":
            machine.check_memory(batch_size, fixed_bytes + batch_size * bytes_per_image)


@contextmanager
def explaining_out_of_memory(batch_size: int, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        log.debug("%s", error)
        raise UserError(f"Out of memory with --batch-size {batch_size}. Lower --batch-size{advice}.") from error


@contextmanager
def explaining_gpu_faults() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if (explanation := gpu_faults.explain(error.message)) is None:
            raise
        log.debug("%s", error)
        raise RunError(explanation) from error


class _TrueFloat32(AbstractContextManager[None]):
    """From Ampere on, TensorFlow rounds the factors of float32 products to TensorFloat-32, which has 10 bits of
    mantissa. Figures and thresholds must be those of an export, so scoring turns that off for as long as it runs."""

    def __init__(self) -> None:
        self._lock, self._users, self._was_enabled = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
                tf.config.experimental.enable_tensor_float_32_execution(False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                tf.config.experimental.enable_tensor_float_32_execution(self._was_enabled)


true_float32 = _TrueFloat32()
