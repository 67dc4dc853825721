import csv
import json
from pathlib import Path

import pytest

from imgclsmob_tp import Config, sweep
from tests.support import COLOURS, write_image


@pytest.fixture(scope="session")
def competition(tmp_path_factory):
    """A folder as Kaggle gives it: 36 labelled images of 12 patients at two sites, and 9 to predict."""
    root, names = tmp_path_factory.mktemp("competition"), list(COLOURS)
    rows = ["image_id,label,patient,site"]
    for index in range(36):
        name = names[index // 3 % 3]
        write_image(root / "train_images" / f"t{index}.jpg", COLOURS[name], index)
        rows.append(f"t{index},{name},p{index // 3},{'north' if index < 18 else 'south'}")
    (root / "train.csv").write_text("\n".join(rows))
    for index in range(9):
        write_image(root / "test_images" / f"{index:03}.jpg", COLOURS[names[index % 3]], 100 + index)
    order = (4, 0, 8, 2, 7, 1, 3, 6, 5)
    (root / "sample_submission.csv").write_text("image_id,label\n" + "".join(f"{at:03},red\n" for at in order))
    return root


@pytest.fixture(scope="session")
def folds(competition, tiny_settings, tmp_path_factory):
    """The folder of a sweep over three folds of the competition. Tests must not change it."""
    settings = {"data_dir": competition, "folds": 3, "group_column": "patient", "num_epochs": 6}
    config = Config(**tiny_settings | settings, save_dir=tmp_path_factory.mktemp("folds"))
    return sweep(config, {"fold": [0, 1, 2]}).folder


@pytest.fixture
def result_of(cli):
    """Runs a command. Gives its JSON and what it printed."""

    def call(command, *flags, status=0):
        Path("out.json").unlink(missing_ok=True)
        printed = cli(command, [*flags, "--json", "out.json", "-j", "0"], status)
        return (json.loads(Path("out.json").read_text()) if Path("out.json").exists() else None), printed

    return call


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))
