"""Run the step that save_step.py wrote under JAX, check its losses, and time it beside timm's. It needs no TensorFlow.

python benchmarks/run_step.py FOLDER [--device cuda|cpu] [--timm-python FILE] [--json FILE]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCES = {"fp32": 0.005, "bf16": 0.02}  # of each loss, relatively; a GPU's float32 products are TensorFloat-32
ROUNDS, ROUND_SECONDS, WARM_UP_STEPS = 7, 1.0, 3


def draw_inputs(about: dict[str, Any]) -> Iterator[np.ndarray]:
    """The images, labels and state. Both machines draw them, so that no weights need to travel."""
    random = np.random.RandomState(0)  # unlike a Generator, it gives the same numbers in every version of NumPy
    yield random.randint(0, 256, about["images"], np.uint8)
    yield random.randint(0, about["classes"], about["images"][0], np.int32)
    for array in about["state"]:
        yield random.normal(array["mean"], array["std"], array["shape"]).astype(np.float32)


def rates(step: Callable[[], Any], batch_size: int) -> list[float]:
    """Images a second in each round. `step` gives the loss, and only the last of a round is waited for."""
    for _ in range(WARM_UP_STEPS):
        began = time.perf_counter()
        step().item()
    steps, found = max(1, round(ROUND_SECONDS / (time.perf_counter() - began))), []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        [step() for _ in range(steps)][-1].item()
        found.append(steps * batch_size / (time.perf_counter() - began))
    return found


def ours(folder: Path, about: dict[str, Any], kind: str) -> dict[str, Any]:
    import jax
    import jax.extend

    device = jax.devices(kind)[0]
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load((folder / "step.mlir").read_text(), [device], options)
    arguments = [jax.device_put(array, device) for array in draw_inputs(about)]

    def step() -> Any:
        loss, *arguments[2:] = program.execute(arguments)
        return loss

    losses = [step().item() for _ in about["losses"]]
    return {"device": device.device_kind, "losses": losses, "rates": rates(step, len(arguments[0]))}


def timm(folder: Path, about: dict[str, Any], kind: str) -> dict[str, Any]:
    import torch
    from sides.with_timm_on_cards import training_step

    images, labels = (torch.from_numpy(array).to(kind) for array in islice(draw_inputs(about), 2))
    images, labels = images.permute(0, 3, 1, 2), labels.long()
    step = training_step(about["model"], about["precision"], torch.device(kind))
    return {"rates": rates(lambda: step((images - 127.5) / 64, labels), len(images))}


def in_own_process(side: str, python: str, flags: argparse.Namespace) -> dict[str, Any]:
    """JAX keeps most of the card's memory, and the two may need different CUDA libraries."""
    command = [python, __file__, flags.folder, "--device", flags.device, "--side", side]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"The side {side!r} failed in {python}. Ours needs jax, and timm's needs timm: see --timm-python.")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument(
        "--timm-python", default=sys.executable, metavar="FILE", help="if timm is in another environment"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--side", choices=("ours", "timm"), help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if not (flags.folder / "step.json").is_file():
        parser.error(f"{flags.folder} has no step.json; save_step.py writes it")
    about = json.loads((flags.folder / "step.json").read_text())
    if flags.side:
        print(json.dumps({"ours": ours, "timm": timm}[flags.side](flags.folder, about, flags.device)))
        return
    own = in_own_process("ours", sys.executable, flags)
    print(f"{about['model']} in {about['precision']} on {own['device']}")
    print(f"losses under JAX  {own['losses']}\nsaved losses      {about['losses']}", flush=True)
    if not np.allclose(own["losses"], about["losses"], rtol=TOLERANCES[about["precision"]], atol=0):
        sys.exit("The losses differ, so the speed would mean nothing.")
    peer = in_own_process("timm", flags.timm_python, flags)
    for name, side in (("ours", own), ("timm", peer)):
        each = side["rates"]
        print(f"{name}  {statistics.median(each):,.1f} images/s ({min(each):,.1f} to {max(each):,.1f})")
    ratio = statistics.median(own["rates"]) / statistics.median(peer["rates"])
    print(f"ratio {ratio:.2f}")
    if flags.json:
        flags.json.write_text(
            json.dumps({"saved_losses": about["losses"], "ours": own, "timm": peer, "ratio": ratio}, indent=2) + "\n"
        )


if __name__ == "__main__":
    main()
