"""--uncertain ignore leaves a label out of the loss and the figures, through a real training and evaluation."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics

from imgclsmob_tp import Config, train
from tests.support import metrics

CLASSES = ["red", "green", "blue"]


def write_marks(lights, part):
    """As CheXpert's table. Three in four of the red images are in doubt about red, and some others about green."""
    count = len(list(lights.glob(f"images/{part}*")))
    marks = np.arange(count)[:, None] >> np.arange(3) & 1
    marks[(marks[:, 0] == 1) & (np.arange(count) // 8 % 4 > 0), 0] = -1
    marks[::5, 1] = -1
    rows = (f"{lights}/images/{part}{index}.png,{','.join(map(str, row))}" for index, row in enumerate(marks))
    Path(f"{part}.csv").write_text("\n".join([f"Path,{','.join(CLASSES)}", *rows]))
    return marks


def test_an_ignored_label_teaches_nothing_and_counts_in_no_figure(lights, tiny, cli):
    write_marks(lights, "train")
    marks = write_marks(lights, "val")
    data = {"data_dir": Path.cwd(), "multi_label": True, "batch_size": 8}
    ignoring, denying = (
        train(Config(**tiny(**data, uncertain=each, num_epochs=8, color_jitter=0))).folder
        for each in ("ignore", "negative")
    )

    def evaluated(run):
        flags = {"resume": run / "last.safetensors", "json": "out/r.json", "predictions": "out/r.csv"}
        cli("eval", data | flags | {"uncertain": "ignore", "num_data_workers": 0})
        rows = csv.DictReader(Path(flags["predictions"]).read_text().splitlines())
        scores = np.array([[float(row[f"probability_{name}"]) for name in CLASSES] for row in rows])
        return json.loads(Path(flags["json"]).read_text()), scores

    result, scores = evaluated(ignoring)
    is_known = marks >= 0
    # Taken for absent, the doubtful labels would outvote the known ones.
    assert evaluated(denying)[1][~is_known[:, 0], 0].mean() < 0.5 < scores[~is_known[:, 0], 0].mean()
    known = [(marks[is_known[:, at], at], scores[is_known[:, at], at]) for at in range(3)]
    precisions = [sklearn.metrics.average_precision_score(*pair) for pair in known]
    assert result["mean_average_precision"] == pytest.approx(np.mean(precisions))
    assert [row["f1"] for row in result["per_class"]] == pytest.approx(
        [sklearn.metrics.f1_score(truth, own > 0.5) for truth, own in known]
    )
    assert result["exact_match"] == pytest.approx((((scores > 0.5) == marks) | ~is_known).all(axis=1).mean())
    losses = -np.log(np.where(marks == 1, scores, 1 - scores))
    assert result["loss"] == pytest.approx(losses.mean(axis=1, where=is_known).mean(), rel=0.01)
    assert result["loss"] == pytest.approx(metrics(ignoring)[-1]["val_loss"], abs=1e-6)
