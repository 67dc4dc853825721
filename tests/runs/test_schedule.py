import numpy as np
import pytest

from imgclsmob_tp import Config
from imgclsmob_tp.training.schedule import (
    Schedule,
    default_batch_size,
    default_rate,
    default_warmup_epochs,
    training_sizes,
)


def rates(steps_per_epoch=1, **settings):
    schedule = Schedule.of(Config(**{"lr": 1, "warmup_epochs": 0} | settings), steps_per_epoch)
    return [schedule.rate(step) for step in range(schedule.total_steps)]


def test_each_shape():
    assert rates(schedule="cosine", num_epochs=7) == pytest.approx([(1 + np.cos(np.pi * i / 7)) / 2 for i in range(7)])
    assert rates(schedule="constant", num_epochs=5, warmup_epochs=3) == [0.25, 0.5, 0.75, 1, 1]
    assert rates(schedule="step", num_epochs=90) == pytest.approx([1] * 30 + [0.1] * 30 + [0.01] * 20 + [0.001] * 10)
    assert rates(2, schedule="step", num_epochs=3, lr_decay=0.5, lr_decay_epochs="2, 1") == [1, 1, 0.5, 0.5, 0.25, 0.25]
    staircase = rates(3, schedule="exponential", num_epochs=9, lr_decay=0.9, lr_decay_epochs=4)
    assert staircase == pytest.approx([0.9 ** (step // 3 // 4) for step in range(27)])


def test_sizes_share_the_epochs_and_end_at_the_last():
    def sizes(epochs, full=(32, 32)):
        return training_sizes(Config(train_sizes=[16, 24, 32], num_epochs=epochs), full)

    assert [height for height, _ in sizes(6)] == [16, 16, 24, 24, 32, 32]
    assert sizes(1) == [(32, 32)]
    assert sizes(3, (32, 48)) == [(16, 24), (24, 36), (32, 48)]


def test_the_rate_stays_at_zero_past_the_end():
    assert [Schedule(1, 0, 4).rate(step) for step in (3, 4, 5, 100)] == [0.25, 0, 0, 0]


@pytest.mark.parametrize(
    ("samples", "lanes", "size"),
    [(1_281_167, 8, 64), (1024, 1, 64), (1000, 1, 32), (1000, 8, 8), (20, 4, 4), (1, 1, 2)],
)
def test_the_default_batch_leaves_steps(samples, lanes, size):
    assert default_batch_size(samples, lanes) == size


def test_the_default_rate_suits_the_optimizer_batch_and_start():
    assert default_rate("nag", 256, False) == 0.1
    assert default_rate("sgd", 1024, False) == 0.4
    assert default_rate("adam", 1024, False) == 0.002
    assert default_rate("adamw", 256, True) < default_rate("adamw", 256, False)
    assert (default_warmup_epochs(512, 120), default_warmup_epochs(513, 120)) == (0, 5)
