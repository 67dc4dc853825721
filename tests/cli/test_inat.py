"""Config files in iNaturalist's format."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

import model_zoo
from imgclsmob_tp.config import inat
from tests.support import SHARED, TINY_NETS, metrics, needs_shared_data, run, weights, write_classes

CONFIG = {"TRAINING_DATA": "tables/train.csv", "VAL_DATA": "tables/val.json", "LABEL_COLUMN_NAME": "leaf_class_id"}
CONFIG |= {"MODEL_NAME": "tiny", "NUM_CLASSES": 6, "IMAGE_SIZE": [12, 20], "BATCH_SIZE": 8, "SHUFFLE_BUFFER_SIZE": 9}
CONFIG |= {"NUM_EPOCHS": 3, "INITIAL_LEARNING_RATE": 0.04, "LR_DECAY_FACTOR": 0.5, "EPOCHS_PER_LR_DECAY": 2}
CONFIG |= {"RMSPROP_RHO": 0.8, "RMSPROP_MOMENTUM": 0.7, "RMSPROP_EPSILON": 1.0, "VALIDATION_PASS_SIZE": 10}
CONFIG |= {"DO_LABEL_SMOOTH": True, "LABEL_SMOOTH_MODE": "flat", "LABEL_SMOOTH_PCT": 0.1, "DROPOUT_PCT": 0.25}
CONFIG |= {"FACTORIZE_FINAL_LAYER": True, "FACT_RANK": 3, "TRAIN_FULL_MODEL": True, "PRETRAINED_MODEL": None}
CONFIG |= {"TRAIN_MIXED_PRECISION": True, "MULTIGPU": True, "WANDB_PROJECT": "x", "TEST_DATA": "none.csv"}
CONFIG |= {"TENSORBOARD_LOG_DIR": "tb", "CHECKPOINT_DIR": "epochs", "BACKUP_DIR": "backup", "FINAL_SAVE_DIR": "final"}


@pytest.fixture(autouse=True)
def _tables():
    images = sorted(write_classes(Path("photos"), dict.fromkeys("01234", 4)).glob("*/*"))
    rows = [{"filename": str(path), "label": "other", "leaf_class_id": int(path.parent.name)} for path in images]
    Path("tables").mkdir()
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    Path("tables/train.csv").write_text("\n".join(lines))
    Path("tables/val.json").write_text(json.dumps(rows))


@pytest.fixture
def train(cli):
    def call(changes=(), flags=(), status=0):
        Path("config.yml").write_text(yaml.safe_dump(CONFIG | dict(changes)))
        return cli("train", ["--config_file", "config.yml", "--model-code", TINY_NETS, "-j", 0, *flags], status)

    return call


def test_every_key_takes_effect_or_is_reported_once(train, monkeypatch, cli):
    monkeypatch.setattr(inat, "visible_gpus", lambda: 2)
    printed = train()
    assert [key for key in CONFIG for _ in range(printed.count(key))] == [
        "SHUFFLE_BUFFER_SIZE",
        "WANDB_PROJECT",
        "TEST_DATA",
    ]
    assert "4 a tower, 8 a step" in printed
    assert "top-3 error" in printed
    assert metrics("backup")[0]["val_error_top10"] == 0
    assert [(row["lr"], row["val_samples"]) for row in metrics("backup")] == [(0.04, 10), (0.04, 10), (0.02, 10)]
    used = yaml.safe_load(Path("backup/config.yaml").read_text())
    expected = {"optimizer_name": "rmsprop", "rho": 0.8, "momentum": 0.7, "epsilon": 1.0, "wd": 0, "freeze": "none"}
    expected |= {"label_smoothing": 0.1, "dropout": 0.25, "precision": "fp16"}
    assert {name: used[name] for name in expected} == expected
    assert weights("final", "final")["output/kernel"].shape == (3, 6)
    assert model_zoo.load("final/final.safetensors")._info.preprocessing.size == (12, 20)
    assert [path.name[:10] for path in sorted(Path("epochs").iterdir())] == ["epoch-0001", "epoch-0002", "epoch-0003"]
    assert list(Path("tb").glob("events.*"))
    assert "is finished" in train()
    assert "top-3 error" in cli("eval", {"config": "config.yml", "resume": "backup", "num_data_workers": 0})


def test_a_checkpoint_is_the_start_and_is_never_replaced(train):
    train({"NUM_EPOCHS": 1})
    (checkpoint,) = Path("epochs").iterdir()
    before, start = checkpoint.read_bytes(), weights("backup")
    for folder, trains_all in (("whole", True), ("head", False)):
        train({"CHECKPOINT": str(checkpoint), "TRAIN_FULL_MODEL": trains_all}, ["--save-dir", folder])
        moved = {name.split("/")[1] for name, array in weights(folder).items() if (array != start[name]).any()}
        assert moved == {"kernel", "bias", "factor", *(("conv0", "conv1") * trains_all)}
    assert checkpoint.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"CHECKPOINT": "gone.h5"}, "CHECKPOINT gone.h5 is not a file"),
        ({"CHECKPOINT": "tables/train.csv"}, "train.csv is not a whole safetensors file"),
        ({"LABEL_SMOOTH_MODE": "parent"}, "LABEL_SMOOTH_MODE must be flat"),
        ({"ACTIVATION": "relu"}, "ACTIVATION must be softmax, sigmoid or null"),
        ({"BATCH_SIZE": "many"}, "config.yml, line 2: BATCH_SIZE must be a whole number"),
        ({"FACT_RANK": None}, "FACTORIZE_FINAL_LAYER needs FACT_RANK"),
        ({"NUM_CLASSES": 4}, "has the label '4', which is not among the 4 classes"),
        ({"OPTIMIZER_NAME": "lion"}, "OPTIMIZER_NAME must be one of"),
        ({"FINAL_SAVE_DIR": "tables/train.csv/final"}, "Cannot write to --final-dir"),
    ],
)
def test_mistakes_are_refused_before_training(changes, message, train):
    assert message in train(changes, status=2)
    assert not Path("backup").exists()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"FINAL_SAVE_PATH": "out/final", "ACTIVATION": None}, ("out/final", None)),
        ({"FINAL_SAVE_PATH": "out/model.keras", "ACTIVATION": "softmax"}, ("out/model.safetensors", None)),
        ({"ACTIVATION": "sigmoid"}, ("final", "bce")),
    ],
)
def test_the_keys_of_the_current_trainer(keys, expected, capsys):
    Path("config.yml").write_text(yaml.safe_dump(CONFIG | keys))
    settings = inat.read_inat_config(Path("config.yml"), "train", {"device": "cpu"})
    assert (settings["final_dir"], settings.get("loss")) == expected
    assert not re.search("|".join(keys), capsys.readouterr().err)


def test_the_folders_are_flags_too(tiny, cli):
    cli("train", tiny(epochs_dir="a", final_dir="b", tensorboard_dir="c", save_interval=2))
    assert [len(list(Path(folder).iterdir())) for folder in "abc"] == [1, 1, 1]


@needs_shared_data
@pytest.mark.slow
def test_the_sample_file_runs_unchanged():
    rows = Path("tables/train.csv").read_text()
    for name in ("train.csv", "val.csv"):
        Path(name).write_text(rows)
    run("train", {"config": shutil.copy(SHARED / "inat_config.yml", ".")})
    assert [row["lr"] for row in metrics("out/backup")] == [0.05, 0.05, 0.025]
    assert model_zoo.load("out/final/final.safetensors")._info.name == "xception"
