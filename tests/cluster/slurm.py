"""A real Slurm with a controller and two nodes, each a host of the test's own network."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

from tests.support import user_environment

NODES = {"node1": "10.78.0.1", "node2": "10.78.0.2"}  # no name service knows them, as in a cloud
CONTROLLER = "10.78.0.100"
# Each node claims twice what the manual's script asks for. No core or card is bound, so none has to exist.
# A requeued job waits for `cred_expire`. Below 32 s, its earlier srun would still be there to kill the new step.
SETTINGS = """
ClusterName=test
SlurmctldHost={hostname}({controller})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=45
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmctldLogFile={folder}/controller.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
SlurmdTimeout=30
MessageTimeout=30
ReturnToService=2
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
MpiDefault=none
GresTypes=gpu
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, network, folder):
        self._network, self._folder, self._daemons = network, folder, []
        self._settings = folder / "slurm.conf"
        self.environment = user_environment(SLURM_CONF=str(self._settings))
        text = SETTINGS.format(hostname=socket.gethostname().partition(".")[0], controller=CONTROLLER, folder=folder)
        nodes = "".join(f"NodeName={name} NodeAddr={own} CPUs=128 Gres=gpu:16\n" for name, own in NODES.items())
        self._settings.write_text(text + nodes)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/card[0-15]\n")
        for card in range(16):
            (folder / f"card{card}").touch()
        for name, address in {"controller": CONTROLLER, **NODES}.items():
            network.add_host(name, address)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self._start("controller", ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files])
        self.wait((folder / "munge.socket").exists)
        self._start("controller", ["slurmctld", "-D"])
        for node in NODES:
            self.start_node(node)

    def _start(self, host, command):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._daemons.append(subprocess.Popen([*self._network.on(host), *command], env=self.environment, **quiet))

    def start_node(self, node):
        self._start(node, ["slurmd", "-D", "-N", node])

    def __call__(self, line, **variables):
        return self._network.sh("controller", line, env=self.environment | variables)

    def submit(self, script, *flags, **variables):
        return int(self(["sbatch", "--parsable", f"--nodes={len(NODES)}", *flags, str(script)], **variables))

    def job(self, number):
        return dict(re.findall(r"(\w+)=(\S*)", self(f"scontrol show job {number}")))

    def wait_for(self, number, *states, **fields):
        def has_come():
            found = self.job(number)
            is_there = found["JobState"] in states and found.items() >= fields.items()
            assert is_there or found["JobState"] not in ("FAILED", "TIMEOUT"), Path(found["StdOut"]).read_text()
            return is_there

        self.wait(has_come)

    def skip_to_job(self, number):
        with self._settings.open("a") as file:
            file.write(f"FirstJobId={number}\n")
        self("scontrol reconfigure")

    @staticmethod
    def wait(condition, timeout=400):
        """Unlike `wait_until`, it asks seldom, since each question starts a program."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(1)

    def close(self):
        for host in ("controller", *NODES):
            self._network.kill_host(host)
        for daemon in self._daemons:
            daemon.wait()
