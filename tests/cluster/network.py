"""Hosts on one machine: network namespaces on a bridge, which has a namespace of its own and no way out."""

import os
import subprocess
from contextlib import suppress

import psutil


def sh(line, **options):
    done = subprocess.run(line.split() if isinstance(line, str) else line, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{line}: {done.stderr}"
    return done.stdout


class Network:
    def __init__(self):
        self._prefix, self._names = f"imgclsmob{os.getpid()}-", []
        self._add_namespace("switch")
        self.sh("switch", "ip link add bridge0 type bridge")
        self.sh("switch", "ip link set bridge0 up")

    def _add_namespace(self, name):
        sh(f"ip netns add {self._prefix}{name}")
        self._names.append(name)
        self.sh(name, "ip link set lo up")

    def add_host(self, name, *addresses):
        """It calls from the first of its addresses."""
        self._add_namespace(name)
        self.sh("switch", f"ip link add to-{name} type veth peer name eth0 netns {self._prefix}{name}")
        self.sh("switch", f"ip link set to-{name} master bridge0 up")
        self.sh(name, "ip link set eth0 up")
        self.set_addresses(name, *addresses)

    def set_addresses(self, name, *addresses):
        self.sh(name, "ip address flush dev eth0 scope global")
        for address in addresses:
            self.sh(name, f"ip address add {address}/{'64 nodad' if ':' in address else 24} dev eth0")

    def on(self, name):
        """What starts a command on that host."""
        return ["nsenter", f"--net=/run/netns/{self._prefix}{name}"]

    def sh(self, name, line, **options):
        return sh([*self.on(name), *(line.split() if isinstance(line, str) else line)], **options)

    def drop(self, name, rule):
        """That host drops the incoming packets that an nftables rule matches, until `heal`."""
        chain = f"chain input {{ type filter hook input priority 0; iif eth0 {rule} counter drop; }}"
        self.sh(name, "nft -f -", input=f"table inet faults {{ {chain}\n}}\n")

    def heal(self, name):
        """Gives how many packets were dropped."""
        dropped = int(self.sh(name, "nft list table inet faults").partition("packets ")[2].split()[0])
        self.sh(name, "nft delete table inet faults")
        return dropped

    def processes(self, name):
        """Only this test can have started one there."""
        found = []
        for pid in sh(f"ip netns pids {self._prefix}{name}").split():
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return found

    def kill_host(self, name):
        for act in (psutil.Process.suspend, psutil.Process.kill):  # so that none sees another end
            for process in self.processes(name):
                with suppress(psutil.NoSuchProcess):
                    act(process)

    def close(self):
        for name in self._names:
            self.kill_host(name)
            sh(f"ip netns delete {self._prefix}{name}")
