import gc
import itertools
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
import yaml
from hypothesis import settings as hypothesis_settings

from imgclsmob_tp import Config, train
from imgclsmob_tp.cli import main
from imgclsmob_tp.runtime.gpu_faults import why_no_gpu
from imgclsmob_tp.runtime.tf_import import load_tensorflow, visible_gpus
from tests.advice import assert_advice_runs
from tests.support import ROOT, TINY_NETS, as_flags, write_classes, write_image
from tests.trackers import empty_mlflow_file, local_trackers, mlflow_store  # noqa: F401

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis_settings.load_profile("seeded")
gc.set_threshold(100_000)  # as the commands do
load_tensorflow()

import tests.tiny_nets  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cpu", "gpu"), default="cpu", help="where the tiny runs train")


def pytest_configure(config):
    if config.getoption("device") == "gpu" and not visible_gpus():
        raise pytest.UsageError(f"No GPU is visible. {why_no_gpu()}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        if item.config.getoption("device") == "gpu" and "but the visible GPUs are" in str(error):
            pytest.skip("it needs more GPUs")
        if re.search(r"Could not get .*\(LocalEntryNotFoundError\)", str(error)):
            pytest.skip("it needs published weights, which are not in the cache, and this machine is offline")
        raise


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["IMGCLSMOB_TP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """48 training and 23 validation images in three classes. Tests must not change it."""
    root = tmp_path_factory.mktemp("colours")
    write_classes(root / "train", {"blue": 16, "green": 16, "red": 16})
    write_classes(root / "val", {"blue": 7, "green": 8, "red": 8}, seed=1)
    return root


@pytest.fixture(scope="session")
def lights(tmp_path_factory):
    """64 training and 24 validation images, each labelled with the channels that are bright: none to all three."""
    root = tmp_path_factory.mktemp("lights")
    for part, count in (("train", 64), ("val", 24)):
        rows = ["file,tags"]
        for index in range(count):
            lit = {name: index >> bit & 1 for bit, name in enumerate(("red", "green", "blue"))}
            write_image(root / "images" / f"{part}{index}.png", [40 + 170 * on for on in lit.values()], [count, index])
            rows.append(f"images/{part}{index}.png,{' '.join(name for name, on in lit.items() if on)}")
        (root / f"{part}.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="session")
def tiny_settings(colours, pytestconfig):
    settings = {"model": "tiny", "model_code": TINY_NETS, "data_dir": colours, "batch_size": 4, "num_epochs": 2}
    return settings | {"lr": 0.1, "seed": 1, "num_data_workers": 0, "device": pytestconfig.getoption("device")}


@pytest.fixture
def tiny(tiny_settings, tmp_path):
    """Settings for a run of a few steps. Each call has a folder of its own."""
    numbers = itertools.count()
    return lambda **changes: tiny_settings | {"save_dir": tmp_path / f"run{next(numbers)}"} | changes


@pytest.fixture(scope="session")
def reference(tiny_settings, tmp_path_factory):
    """The folder of an unbroken run of `tiny`'s settings, which is trained once. Tests must not change it."""
    folders = {}

    def folder(**changes):
        if (config := Config(**tiny_settings | changes)) not in folders:
            folders[config] = train(replace(config, save_dir=tmp_path_factory.mktemp("reference"))).folder
        return folders[config]

    return folder


@pytest.fixture(scope="session")
def trained(reference):
    """A run that has learnt the colours."""
    return reference(batch_size=8, num_epochs=8)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, check its status, follow its `Try:` lines, and give what it printed."""

    def call(command, settings, status=0):
        capsys.readouterr()
        arguments = as_flags(settings) if isinstance(settings, dict) else [*map(str, settings)]
        found = main([command, *arguments])
        printed = capsys.readouterr()
        assert found == status, printed.out + printed.err
        assert_advice_runs(command, arguments, printed.out + printed.err)
        capsys.readouterr()
        return printed.out + printed.err

    return call


@pytest.fixture
def change_recipe(tmp_path):
    """Gives a context in which a recipe has other values, as it may in another release. None drops a value."""

    @contextmanager
    def changed(name, **values):
        folder = shutil.copytree(ROOT / "configs", tmp_path / "recipes", dirs_exist_ok=True)
        recipe = yaml.safe_load((folder / f"{name}.yaml").read_text()) | values
        (folder / f"{name}.yaml").write_text(
            yaml.safe_dump({key: own for key, own in recipe.items() if own is not None})
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("imgclsmob_tp.config.recipes._FOLDER", folder)
            yield

    return changed
