"""Errors over three seeds, through the real command.

python benchmarks/accuracy.py finetune [FLOWERS]   the recipe, on a folder with train/ and val/
python benchmarks/accuracy.py precision            each precision, on the demo data
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from data_folder import SHARED

ROOT = Path(__file__).parents[1]
SEEDS = (0, 1, 2)
FINETUNED = {"vit_small_patch14_dinov2": 112, "resnet18": 128}  # each at this input size
DEMO = "--data-dir demo --model resnet10 --input-size 32 --batch-size 32 --num-epochs 6 --lr 0.05 --min-crop-area 0.5"


def measure(title: str, flags: list[str]) -> None:
    errors, seconds = [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            command = [sys.executable, ROOT / "train_tf.py", *flags, "--seed", str(seed), "--save-dir", folder]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds.append(round(time.perf_counter() - began))
            # The last epoch's: the best one's would be chosen on the validation images.
            errors.append(json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])["val_error_top1"])
    listed = ", ".join(f"{error:.3f}" for error in errors)
    print(f"{title}: top-1 error {statistics.mean(errors):.3f} ({listed}), seconds {seconds}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["finetune", *folder]:
            data = folder or [str(SHARED / "flowers")]
            for model, side in FINETUNED.items():
                measure(
                    model, ["--config", "finetune", "--model", model, "--input-size", str(side), "--data-dir", *data]
                )
        case ["precision"]:
            for precision in ("fp32", "bf16", "fp16"):
                measure(precision, [*DEMO.split(), "--precision", precision])
        case _:
            sys.exit(__doc__)
