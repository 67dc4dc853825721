"""Several hosts: real processes on loopback."""

import json
import shutil
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from imgclsmob_tp import Config, train
from imgclsmob_tp.formats.run_folder import RunFolder
from tests.engine.overflow import overflowing
from tests.engine.support import RECIPE, assert_same_run, start_sabotaged, stop_at, wait_for_line
from tests.support import distance, finish, mentions, metrics, start, weights, write_classes, write_image


def free_addresses(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


@pytest.fixture
def launch():
    """Start one process for each set of settings; a `sabotage` among them goes to that host."""
    started = []

    def start_hosts(*each):
        hosts = ",".join(free_addresses(len(each)))
        for rank, settings in enumerate(each):
            settings = {"hosts": hosts, "rank": rank, "peer_timeout": 120} | settings
            sabotage = settings.pop("sabotage", None)
            started.append(start_sabotaged(settings, sabotage) if sabotage else start("train", settings))
        return started[-len(each) :]

    yield start_hosts
    for process in started:
        process.kill()


def assert_agree(first, second):
    assert distance(weights(first), weights(second)) < 1e-4
    assert metrics(first) == [pytest.approx(row, abs=1e-4) for row in metrics(second)]


def test_two_hosts_of_two_towers_agree_with_one_host(tiny, reference):
    test_data = write_classes(Path("test"), {"blue": 3, "red": 2}, seed=2)
    settings = tiny(num_gpus=2, num_epochs=3, seed=None, test_data=test_data)
    chief, worker = free_addresses(2)
    described = [
        json.dumps({"cluster": {"chief": [chief], "worker": [worker]}, "task": {"type": job, "index": 0}})
        for job in ("chief", "worker")
    ]
    with socket.create_server(("127.0.0.1", 0)) as silent:  # a proxy would keep the hosts from each other
        proxy = {"https_proxy": f"http://127.0.0.1:{silent.getsockname()[1]}", "no_proxy": ""}
        hosts = [start("train", settings, env={"TF_CONFIG": each} | proxy) for each in described]
        outputs = [finish(host, timeout=200) for host in hosts]
    assert [output.stderr for output in outputs] == ["", ""]
    folder = settings["save_dir"]
    assert (folder / "train.rank1.log").exists()
    assert json.loads((folder / "test.json").read_text())["samples"] == 5
    assert ["Test top-1 error" in output.stdout for output in outputs] == [True, False]
    seed = RunFolder(folder).settings()["seed"]
    assert_agree(folder, reference(num_gpus=4, num_epochs=3, seed=seed))


@pytest.mark.slow
def test_a_run_moves_to_hosts_and_back_and_a_signal_stops_all_at_one_step(tiny, launch, reference):
    common = {"num_epochs": 4, "batch_size": 2, "optimizer_name": "adam", "lr": 0.03}
    first = tiny(**common, num_gpus=8)
    train(Config(**first), callbacks=[stop_at(4)])
    spread = first | {"num_gpus": 2, "trainer": "replicated"}
    second = spread | {"save_dir": Path("elsewhere")}
    # The host with the checkpoint comes back as rank 1, and rank 0 has an empty disk.
    for host in launch(second, spread | {"sabotage": "step:4:SIGTERM"}):
        assert "Saved step 8" in finish(host, 143).stdout
    assert_same_run(first["save_dir"], "elsewhere")
    shutil.rmtree(first["save_dir"])
    train(Config(**second | {"num_gpus": 1}))
    assert_agree("elsewhere", reference(**common, num_gpus=8))


@pytest.mark.slow
def test_a_whole_recipe_in_float16_with_an_overflow_on_one_host(tiny, launch):
    common = RECIPE | {"precision": "fp16", "batch_size": 8}
    settings = tiny(**common, model_code=Path(__file__).with_name("overflow_run.py"))
    for host in launch(settings, settings):
        assert "(1 step overflowed)" in finish(host).stdout
    assert_agree(settings["save_dir"], train(Config(**tiny(**common, num_gpus=2)), overflowing(2, 1)).folder)


def test_a_killed_host_ends_the_other(tiny, launch):
    settings = tiny()
    other, killed = launch(settings, settings | {"sabotage": "step:8:SIGKILL"})
    finish(killed, -signal.SIGKILL)
    errors = finish(other, 1, timeout=60).stderr
    assert "Lost rank 1" in errors
    assert "Traceback" not in errors
    assert RunFolder(settings["save_dir"]).newest_checkpoint().position.step == 6


@pytest.mark.slow
def test_a_killed_or_frozen_host_ends_the_others_and_the_run_resumes(tiny, launch, reference):
    settings = tiny(num_epochs=4, batch_size=2)  # three hosts, of which one has no share of the validation
    killed, *others = launch(settings | {"sabotage": "step:11:SIGKILL"}, settings, settings)
    finish(killed, -signal.SIGKILL)
    for host in others:
        errors = finish(host, 1, timeout=60).stderr
        assert "Lost rank 0" in errors
        assert "Traceback" not in errors

    impatient = settings | {"peer_timeout": 20}
    *others, frozen = launch(impatient, impatient, impatient | {"sabotage": "step:11:SIGSTOP"})
    wait_for_line(frozen, "sabotage")
    since = time.monotonic()
    complaints = [finish(host, 1, timeout=60).stderr for host in others]
    # The first to give up may cut the other's wait short.
    assert any("within --peer-timeout 20 s" in errors for errors in complaints)
    for errors in complaints:
        assert "within --peer-timeout 20 s" in errors or "error: Lost " in errors
        assert "Traceback" not in errors
    assert time.monotonic() - since > 15
    frozen.kill()

    for host in launch(settings, settings, settings):
        assert "Continuing at step 16" in finish(host).stdout
    assert_agree(settings["save_dir"], reference(num_epochs=4, batch_size=2, num_gpus=3))


def test_hosts_compare_their_settings_and_data(tiny, colours, launch):
    settings = tiny()
    write_image(shutil.copytree(colours, Path("copy")) / "train" / "red" / "extra.jpg")
    for host in launch(settings, settings | {"lr": 0.3, "data_dir": "copy"}):
        errors = finish(host, 2).stderr
        assert "--lr: 0.1 -> 0.3" in errors
        assert "the training data: 48 images" in errors


def test_a_host_that_never_comes_is_named(tiny):
    own, absent = free_addresses(2)
    errors = finish(start("train", tiny(hosts=f"{own},{absent}", rank=0, peer_timeout=1)), 1).stderr
    assert mentions(errors, "rank 1", absent)


@pytest.mark.slow
def test_gradients_in_bfloat16_cross_in_it_and_change_the_run_no_more_than_that_precision_does(tiny, launch, reference):
    settings = tiny(precision="bf16", accum_steps=2)
    for host in launch(settings, settings):
        finish(host)
    halved, whole = (weights(reference(precision=precision, accum_steps=4)) for precision in ("bf16", "fp32"))
    assert 0 < distance(weights(settings["save_dir"]), halved) < distance(halved, whole)
