"""`--pool-groups`: a model that is fitted, judged, calibrated and asked on cases of several images."""

from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config, evaluate, probe
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.model import Model
from model_zoo.weights.source import WeightSource
from tests.evaluation.stand_ins import classes, write_reader, write_table

QUICK = {"num_data_workers": 0}


def record_of(path):
    return Model.of(WeightSource.file(Path(path, "best.safetensors") if Path(path).is_dir() else Path(path))).record


def write_patients(path, count, seed):
    """Each has 2 to 4 views, in no order. One view of an ill patient is redder, and green is the size plus noise."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(count), random.integers(2, 5, count))
    is_ill, size = patient % 2 == 1, random.normal(size=count)[patient]
    has_lesion = is_ill & (np.diff(patient, prepend=-1) > 0)
    red = np.where(has_lesion, random.uniform(3, 4, len(patient)), random.uniform(-6, 2, len(patient)))
    levels = np.stack([red, size + random.normal(size=len(patient)), random.normal(size=len(patient))], 1)
    order = random.permutation(len(patient))
    names = np.array([f"{path.stem}-{number}" for number in patient])[order]
    columns = {"patient": names, "label": np.where(is_ill, "ill", "well")[order], "size": (10 + size)[order].round(2)}
    return names, write_table(path, levels[order], **columns)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    root = tmp_path_factory.mktemp("clinic")
    write_patients(root / "train.csv", 80, seed=0)
    names, levels = write_patients(root / "val.csv", 40, seed=1)
    write_reader(root / "reader.safetensors", classes("ill", "well"), [[1, 0], [0, 0], [0, 0]])
    return root, names, levels


@pytest.fixture(scope="module")
def data(clinic):
    return QUICK | {"train_data": clinic[0] / "train.csv", "val_data": clinic[0] / "val.csv"}


@pytest.fixture(scope="module")
def probed(clinic, data):
    settings = {"resume": clinic[0] / "reader.safetensors", "target": ["label", "size:number"], "pool_groups": True}
    return probe(Config(**data | settings, save_dir=clinic[0] / "probe"))


def test_a_probe_takes_the_maximum_for_a_lesion_and_the_mean_for_a_size(probed, data):
    assert record_of(probed["folder"]).pooling == {"label": Pooling("max", "well"), "size": Pooling("mean")}
    assert (probed["samples"], probed["pooled"]) == (40, True)
    assert probed["targets"]["label"]["top1_error"] <= 0.05
    scored = evaluate(Config(resume=probed["folder"], **data))
    assert scored["samples"] == 40
    for name in ("label", "size"):
        assert scored["targets"][name]["loss"] == pytest.approx(probed["targets"][name]["loss"], rel=1e-3)
    singly = evaluate(Config(resume=probed["folder"], pool_groups=False, **data))
    assert singly["samples"] > 80
    assert singly["targets"]["size"]["r2"] < scored["targets"]["size"]["r2"] - 0.1


def test_a_model_of_cases_is_not_scored_on_images_by_accident(probed, data, cli):
    flags = data | {"resume": probed["folder"], "group_column": "none"}
    assert "--no-pool-groups" in cli("eval", flags, status=2)
