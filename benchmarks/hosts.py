"""Bytes and time per step of ResNet-50 on 1, 2 and 4 hosts on loopback, as ratios to one host.

The run has four lanes each time, so the machine computes the same and the rest is the cost of the hosts.
Loopback's counters see every program's traffic: keep the machine idle.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from tabulate import tabulate

LANES, WARM_STEPS, STEPS = 4, 3, 10


def host(hosts: str, rank: int, folder: Path) -> None:
    from imgclsmob_tp import Config, train
    from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp

    marks = []

    class Marks(tp.Callback):
        def _trigger_step(self) -> None:
            marks.append((time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent))
            if len(marks) > WARM_STEPS + STEPS:
                raise tp.StopTraining

    # 1,000 classes give the gradient its ImageNet size.
    config = Config(
        model="resnet50",
        data_dir="demo",
        classes=str(folder / "classes.txt"),
        input_size=64,
        batch_size=4,
        accum_steps=LANES // len(hosts.split(",")),
        num_data_workers=0,
        save_dir=str(folder / "run"),
        hosts=hosts,
        rank=rank,
    )
    train(config, callbacks=[Marks()])
    if rank == 0:
        (folder / "marks.json").write_text(json.dumps(marks[WARM_STEPS : WARM_STEPS + STEPS + 1]))


def measure(count: int) -> tuple[float, float]:
    """The median seconds of a step, and the bytes that each host sends in one."""
    from imgclsmob_tp.data.layouts.demo import demo_folder

    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        hosts = ",".join(f"127.0.0.1:{server.getsockname()[1]}" for server in servers)
    names = [path.name for path in (demo_folder() / "train").iterdir()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "classes.txt").write_text("\n".join(names + [f"spare{n}" for n in range(1000 - len(names))]))
        commands = [[sys.executable, __file__, hosts, str(rank), folder] for rank in range(count)]
        processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
        if any([process.wait() for process in processes]):  # noqa: C419 (waits for all)
            sys.exit("A host failed.")
        times, sent = zip(*json.loads(Path(folder, "marks.json").read_text()), strict=True)
    return median(times[step + 1] - times[step] for step in range(STEPS)), (sent[-1] - sent[0]) / STEPS / count


def main() -> None:
    gradient_bytes = 4 * 25_557_032
    results = {count: measure(count) for count in (1, 2, 4)}
    rows = [
        (count, seconds, seconds / results[1][0], sent / 1e6, 2 * (count - 1) / count * gradient_bytes / 1e6)
        for count, (seconds, sent) in results.items()
    ]
    print(tabulate(rows, ("hosts", "s a step", "/ one host", "MB sent a host", "MB of an ideal ring"), floatfmt=".2f"))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        host(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
