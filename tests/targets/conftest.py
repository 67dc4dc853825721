import csv

import pytest

from imgclsmob_tp import Config, train
from tests.targets.support import TARGETS, write_dots


@pytest.fixture(scope="session")
def dots(tmp_path_factory):
    """96 training and 40 validation images with three targets. Each target lacks a fifth of its labels."""
    root = tmp_path_factory.mktemp("dots")
    write_dots(root / "train.csv", 96, seed=0, missing=0.2)
    write_dots(root / "val.csv", 40, seed=1, missing=0.2)
    return root


@pytest.fixture(scope="session")
def val_rows(dots):
    with (dots / "val.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="session")
def three_settings(tiny_settings, dots):
    return tiny_settings | {"data_dir": dots, "target": TARGETS, "batch_size": 8, "min_crop_area": 1}


@pytest.fixture(scope="session")
def three(three_settings, tmp_path_factory):
    """A run that has learnt something of each target. Tests must not change it."""
    return train(Config(**three_settings | {"num_epochs": 8, "save_dir": tmp_path_factory.mktemp("three")})).folder
