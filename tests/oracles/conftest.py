import pytest
import torch

torch.set_num_threads(1)  # its threads spin while they wait, which on a busy machine is many times slower


@pytest.fixture(autouse=True)
def _no_first_weights(monkeypatch):
    """The tests replace them anyway, and drawing them is most of the time that building a network takes."""
    for name in ("kaiming_uniform_", "kaiming_normal_"):
        monkeypatch.setattr(torch.nn.init, name, lambda tensor, *_, **__: tensor)
