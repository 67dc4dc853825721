"""What is said of a machine's faults. The stand-ins read their settings at each call, so one process meets them all."""

import pytest
import tensorflow as tf

from imgclsmob_tp import RunError, UserError
from imgclsmob_tp.runtime.devices import Devices, explaining_gpu_faults


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("STAND_IN_INIT_ERROR", "802", "802, CUDA_ERROR_SYSTEM_NOT_READY.* Fabric Manager"),
        ("STAND_IN_INIT_ERROR", "803", "803, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH.* reboot"),
        ("STAND_IN_INIT_ERROR", "999", "999, CUDA_ERROR_UNKNOWN.* nvidia-smi"),
        ("STAND_IN_CARDS", "0", "The driver finds no card"),
        ("CUDA_VISIBLE_DEVICES", "-1", "CUDA_VISIBLE_DEVICES is '-1'"),
    ],
)
def test_the_error_and_the_fall_back_give_the_cause(name, value, said, monkeypatch, capsys):
    monkeypatch.setenv(name, value)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    with pytest.raises(UserError, match=said) as error:
        Devices.choose("gpu", 8)
    assert "pip install" not in str(error.value)
    assert Devices.choose("auto", 8) == Devices("CPU", 8)
    assert str(error.value).partition("visible. ")[2] in capsys.readouterr().err


@pytest.mark.parametrize(("capability", "is_logged"), [("8", False), ("9", False), ("99", True)])
def test_a_new_card_is_said_to_compile_first(capability, is_logged, monkeypatch, capsys):
    monkeypatch.setenv("STAND_IN_CAPABILITY", capability)
    Devices.choose("gpu", 1)
    assert ("compiles them from PTX" in capsys.readouterr().err) == is_logged


@pytest.mark.parametrize(("capability", "said"), [("8", "doctor tests each card"), ("12", "built for this card")])
def test_a_failed_compilation_is_put_down_to_a_new_card(capability, said, monkeypatch):
    monkeypatch.setenv("STAND_IN_CAPABILITY", capability)
    with pytest.raises(RunError, match=said), explaining_gpu_faults():
        raise tf.errors.InternalError(None, None, "'cuLaunchKernel(...)' failed with 'CUDA_ERROR_INVALID_HANDLE'")


def test_an_old_cudnn_is_named(monkeypatch):
    monkeypatch.setenv("STAND_IN_CUDNN_MINOR", "1")
    with pytest.raises(RunError, match=r"cuDNN 9\.1\b.*pip install"), explaining_gpu_faults():
        raise tf.errors.InvalidArgumentError(None, None, "No DNN in stream executor.")


def test_other_errors_pass_as_they_are():
    with pytest.raises(tf.errors.InvalidArgumentError), explaining_gpu_faults():
        raise tf.errors.InvalidArgumentError(None, None, "Incompatible shapes on /device:GPU:0")
