"""Which hosts a run has, from the flags, TF_CONFIG or Slurm, and how they talk to each other."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgclsmob_tp.runtime.errors import UserError

_FIRST_SLURM_PORT, _SLURM_PORTS = 20000, 10000
_SLURM_PORTS_TRIED, _SLURM_PORT_STEP = 8, 1009  # a long step keeps away from the ports of the next jobs


@dataclass(frozen=True)
class Hosts:
    addresses: tuple[str, ...]
    rank: int
    job: str = ""  # Slurm's job and step

    def ports(self, rank: int) -> list[int]:
        """That host listens on the first of these that is free. Nobody chose a Slurm job's port, so it has spares."""
        _, port = split_address(self.addresses[rank])
        if not self.job:
            return [port]
        offsets = (port - _FIRST_SLURM_PORT + _SLURM_PORT_STEP * spare for spare in range(_SLURM_PORTS_TRIED))
        return [_FIRST_SLURM_PORT + offset % _SLURM_PORTS for offset in offsets]


def split_address(address: str) -> tuple[str, int]:
    name, _, port = address.rpartition(":")
    return name.strip("[]"), int(port)


def find_hosts(listed: str | None, given_rank: int | None, environment: Mapping[str, str] = os.environ) -> Hosts | None:
    """From the values of --hosts and --rank. None for a run on one host."""
    if listed:
        addresses = tuple(listed.replace(",", " ").split())
        rank = given_rank if given_rank is not None else environment.get("SLURM_PROCID")
        if rank is None and len(addresses) > 1:
            raise UserError("--hosts needs --rank: this host's place in the list, from 0.")
        return _checked("--hosts", addresses, int(rank or 0))
    if given_rank is not None:
        raise UserError("--rank needs --hosts, such as --hosts node0:2222,node1:2222.")
    if _has_cluster(environment.get("TF_CONFIG", "")):
        return _from_tf_config(environment["TF_CONFIG"])
    # Only srun sets a step's variables; a batch script that runs the command itself is one host.
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return _from_slurm(environment)
    return None


def _has_cluster(tf_config: str) -> bool:
    """Without one, such as {"environment": "cloud"}, it means one machine to TensorFlow."""
    try:
        return bool(tf_config.strip() and json.loads(tf_config).get("cluster"))
    except (ValueError, AttributeError):
        return True  # so that it is refused, with an example


def _from_tf_config(text: str) -> Hosts | None:
    try:
        described = json.loads(text)
        jobs, task = described["cluster"], described["task"]
        places = [(job, index) for job in ("chief", "master", "worker") for index in range(len(jobs.get(job, ())))]
        addresses = tuple(str(jobs[job][index]) for job, index in places)
        rank = places.index((task["type"], int(task.get("index", 0))))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(
            'TF_CONFIG must look like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}, with this task a chief or a worker.'
        ) from None
    if jobs.get("ps"):
        raise UserError("TF_CONFIG lists ps tasks, which this trainer would leave idle. List workers only.")
    return _checked("TF_CONFIG", addresses, rank)


def _from_slurm(environment: Mapping[str, str]) -> Hosts | None:
    nodes = expand_node_list(environment["SLURM_STEP_NODELIST"])
    if len(nodes) != int(environment["SLURM_STEP_NUM_TASKS"]):
        raise UserError("Under Slurm, start one task a node (--ntasks-per-node=1) and use its GPUs with --num-gpus.")
    port = _FIRST_SLURM_PORT + int(environment["SLURM_JOB_ID"]) % _SLURM_PORTS
    job = f"{environment['SLURM_JOB_ID']}.{environment.get('SLURM_STEP_ID', 0)}"
    return _checked("Slurm", tuple(f"{node}:{port}" for node in nodes), int(environment["SLURM_NODEID"]), job)


def slurm_address(node: str) -> str:
    """A node's name in Slurm need not be a host name, as in clouds. Gives the name itself if Slurm has no other."""
    with suppress(OSError, subprocess.SubprocessError):
        shown = subprocess.run(["scontrol", "show", "node", node], capture_output=True, text=True, timeout=60).stdout
        if match := re.search(r"\bNodeAddr=(\S+)", shown):
            return match[1]
    return node


def expand_node_list(nodes: str) -> list[str]:
    """`gpu[01-02,7],big` is gpu01, gpu02, gpu7 and big."""
    return [name for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodes) for name in _expand(pattern)]


def _expand(pattern: str) -> list[str]:
    match = re.search(r"\[([^\]]*)\]", pattern)
    if not match:
        return [pattern]
    spans = [(part.partition("-")[0], part.rpartition("-")[2]) for part in match[1].split(",")]
    numbers = [str(number).zfill(len(first)) for first, last in spans for number in range(int(first), int(last) + 1)]
    return [pattern[: match.start()] + number + rest for number in numbers for rest in _expand(pattern[match.end() :])]


def _checked(origin: str, addresses: tuple[str, ...], rank: int, job: str = "") -> Hosts | None:
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]+)", address)
        if not match or not 0 < int(match[1]) < 65536:
            raise UserError(f"{origin} has {address!r}. Write each host as NAME:PORT.")
    if len(set(addresses)) < len(addresses):
        raise UserError(f"{origin} lists a host twice. Processes on one machine need a port each.")
    if rank >= len(addresses):
        raise UserError(f"--rank is {rank}, but {origin} lists {len(addresses)} hosts, counted from 0.")
    return Hosts(addresses, rank, job) if len(addresses) > 1 else None


class Cluster:
    """One host; the engine has the subclass for several. Every host calls these methods in the same order."""

    size = 1
    rank = 0

    def gather(self, value: Any) -> list[Any]:
        """Each host's JSON value, by rank."""
        return [value]

    def broadcast(self, data: bytes, source: int) -> bytes:
        """The bytes of the host `source`."""
        return data

    def gather_bytes(self, data: bytes) -> list[bytes]:
        """Each host's bytes, by rank."""
        return [data]

    def sum(self, values: list[float]) -> np.ndarray:
        return np.array(values)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all hosts at the end. What one refuses, all refuse, with its message."""
        try:
            yield
        except UserError as error:
            self.gather(str(error))
            raise
        for rank, refusal in enumerate(self.gather(None)):
            if refusal:
                raise UserError(f"On rank {rank}: {refusal}")
