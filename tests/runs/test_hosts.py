import pytest

from imgclsmob_tp import UserError
from imgclsmob_tp.runtime.hosts import Hosts, expand_node_list, find_hosts

SLURM = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_NODELIST": "gpu[09-10],big", "SLURM_JOB_ID": "1234567"}


@pytest.mark.parametrize(
    ("nodes", "names"),
    [("a", "a"), ("n[8-10,15],b7", "n8 n9 n10 n15 b7"), ("r[1-2]n[01,03]-ib", "r1n01-ib r1n03-ib r2n01-ib r2n03-ib")],
)
def test_slurm_node_lists(nodes, names):
    assert expand_node_list(nodes) == names.split()


def test_slurm_steps_give_the_hosts():
    found = find_hosts(None, None, SLURM | {"SLURM_NODEID": "2"})
    assert found == Hosts(("gpu09:24567", "gpu10:24567", "big:24567"), 2, "1234567.0")
    assert find_hosts(None, None, {"SLURM_NTASKS": "8", "SLURM_JOB_ID": "1"}) is None
    assert find_hosts("a:1, b:1", None, SLURM | {"SLURM_PROCID": "1"}) == Hosts(("a:1", "b:1"), 1)


@pytest.mark.parametrize(
    "text", ["", " {} ", '{"environment": "cloud"}', '{"cluster": {}, "task": {"type": "worker", "index": 0}}']
)
def test_a_tf_config_without_a_cluster_is_one_machine(text):
    assert find_hosts(None, None, {"TF_CONFIG": text}) is None
    assert find_hosts(None, None, SLURM | {"SLURM_NODEID": "2", "TF_CONFIG": text}).rank == 2


@pytest.mark.parametrize(
    ("settings", "environment", "message"),
    [
        ({"hosts": "a:1,b:1"}, {}, "needs --rank"),
        ({"rank": 0}, {}, "needs --hosts"),
        ({"hosts": "a:1,b", "rank": 0}, {}, "NAME:PORT"),
        ({"hosts": "a:1,a:1", "rank": 0}, {}, "twice"),
        ({"hosts": "a:1,b:1", "rank": 2}, {}, "counted from 0"),
        ({}, {"TF_CONFIG": "{"}, "TF_CONFIG must look like"),
        ({}, {"TF_CONFIG": '["a:1"]'}, "TF_CONFIG must look like"),
        ({}, {"TF_CONFIG": '{"cluster": {"worker": ["a:1", "b:1"]}}'}, "TF_CONFIG must look like"),
        ({}, SLURM | {"SLURM_STEP_NUM_TASKS": "6"}, "one task a node"),
    ],
)
def test_bad_hosts_are_explained(settings, environment, message):
    with pytest.raises(UserError, match=message):
        find_hosts(settings.get("hosts"), settings.get("rank"), environment)
