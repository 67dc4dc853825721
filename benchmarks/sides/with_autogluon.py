"""AutoGluon's image classifier on a table with `file`, `label` and `split`. It writes the test part's error.

python with_autogluon.py TABLE MINUTES SEED FOLDER RESULT.json
"""

import json
import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def main(table: str, minutes: str, seed: str, folder: str, result: str) -> None:
    rows = pd.read_csv(table, dtype=str)
    train, val, test = (rows[rows["split"] == part][["file", "label"]] for part in ("train", "val", "test"))
    predictor = MultiModalPredictor(label="label", path=folder, presets="medium_quality")
    predictor.fit(train, tuning_data=val if len(val) else None, time_limit=round(60 * float(minutes)), seed=int(seed))
    error = float((predictor.predict(test[["file"]]) != test["label"]).mean())
    Path(result).write_text(json.dumps({"top1_error": error}))


if __name__ == "__main__":
    main(*sys.argv[1:])
