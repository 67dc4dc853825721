"""An installed copy trains from outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT, metrics, user_environment

TRAIN = (
    "train --config finetune --no-use-pretrained --data-dir demo --model resnet10 --input-size 16 --num-epochs 1 -j 1"
)


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=user_environment(), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_trains(way, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".venv*", ".git", "build", "*.egg-info", "*.safetensors")
    )
    if way == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", source)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-mx"],
        ):
            call("git", *command, cwd=source)
        requirement = f"git+file://{source}"
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env" / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    shutil.rmtree(source)
    # The dependencies are borrowed. The editable checkout is not, since .pth files are not read from there.
    (packages,) = (tmp_path / "env" / "lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)

    assert str(packages) in call(python, "-c", "import model_zoo; print(model_zoo.__file__)")
    call(python.with_name("imgclsmob-tp"), *TRAIN.split(), "--batch-size", 200, "--save-dir", "run")
    assert metrics("run")[0]["val_samples"] == 300

    # There is no project folder to install an extra from, and pip has to find the installed copy by the advised name.
    advice = call(python, "-c", "from imgclsmob_tp.runtime.errors import how_to_install as how; print(how('serve'))")
    assert advice == 'Run: pip install "imgclsmob-tp[serve]"\n'
    printed = call(sys.executable, "-m", "pip", "--python", python, *shlex.split(advice)[2:], "--no-index")
    assert "already satisfied: imgclsmob-tp[serve]" in printed and "already satisfied: fastapi" in printed
    call(python, "-c", "from model_zoo.weights.source import WeightSource; WeightSource.pretrained('resnet18')")
