"""Which epoch is kept, and what the log says of a model that has learnt nothing."""

import csv
import json
from pathlib import Path

import pytest
import sklearn.metrics

from imgclsmob_tp import Config, evaluate
from imgclsmob_tp.targets.metrics import suite as figures
from model_zoo.weights.model_file import read_info
from tests.support import metrics, write_image


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """A tenth of the images are a little redder."""
    root = tmp_path_factory.mktemp("rare")
    for part in ("train", "val"):
        for index in range(100):
            name, red = ("lesion", 128 + index) if index < 10 else ("healthy", 100 + index // 3)
            write_image(root / part / name / f"{index}.png", (red, 128, 128), seed=[len(part), index])
    return root


def test_the_best_metric_keeps_the_epoch_that_scikit_learn_ranks_first(rare, tiny, cli):
    settings = tiny(data_dir=rare, best_metric="balanced_accuracy", num_epochs=6, save_interval=1, batch_size=10)
    cli("train", settings | {"color_jitter": 0, "schedule": "constant", "balance_classes": 0.7})
    folder, scores = settings["save_dir"], []
    for file in sorted(folder.glob("checkpoints/epoch-*")):
        evaluate(Config(resume=file, data_dir=rare, num_data_workers=0), predictions="rows.csv")
        rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
        scores.append(
            sklearn.metrics.balanced_accuracy_score(*([row[key] for row in rows] for key in ("label", "predicted")))
        )
    assert [row["val_balanced_accuracy"] for row in metrics(folder)] == pytest.approx(scores, abs=1e-6)
    assert len(set(scores)) > 2
    assert scores[read_info(folder / "best.safetensors").training["epoch"] - 1] == max(scores)


def test_a_model_that_never_finds_the_rare_class_is_called_out(rare, tiny, cli):
    printed = cli("train", settings := tiny(data_dir=rare, num_epochs=1, model="plain"))
    printed += cli(
        "eval", {"resume": settings["save_dir"], "data_dir": rare, "json": "out.json", "num_data_workers": 0}
    )
    assert printed.count("no better than always naming the commonest class, healthy") == 2
    assert printed.count("finds no image of lesion") == 2
    result = json.loads(Path("out.json").read_text())
    assert (result["sensitivity"], result["specificity"], result["top5_error"]) == (0, 1, 0)
    assert "top-5" not in printed


def test_a_figure_that_cannot_pick_the_best_is_refused(tiny, cli, monkeypatch):
    assert "Did you mean macro_f1" in cli("train", tiny(best_metric="macrof1"), status=2)
    assert "not among" in cli("train", tiny(best_metric="sensitivity"), status=2)
    monkeypatch.setattr(figures, "MOST_SCORES", 30)
    assert "--val-samples 10" in cli("train", tiny(best_metric="auc"), status=2)
    cli("train", tiny(best_metric="auc", val_samples=10, num_epochs=1))
