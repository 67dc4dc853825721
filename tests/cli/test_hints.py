"""Suggestions for flags that do not exist."""

import argparse
import re

import pytest

from imgclsmob_tp.cli import fit, main
from imgclsmob_tp.cli.commands import COMMANDS, Command, parser_for
from imgclsmob_tp.cli.flags import Parser
from imgclsmob_tp.config import hints
from tests.support import mentions


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ("--no-hflip", "Did you mean --flip none?"),
        ("--wandb", "Did you mean --tracker wandb?"),
        ("--epochs", "Did you mean --num-epochs?"),
        ("--weight_decay=0.1", "Did you mean --wd?"),
        ("-b", "Did you mean --batch-size?"),
        ("--batchsize", "Did you mean --batch-size?"),
        ("--warmup", "Did you mean --warmup-epochs?"),
        ("--no-use-pretraind", "Did you mean --no-use-pretrained?"),
        ("--calc-flops", "It is for eval."),
        ("--mean", "The normalisation comes with the model."),
        *((name, "See --help-all.") for name in ("--no-prefetcher", "--no-cuda", "--pin-mem", "--gp", "--fuser")),
    ],
)
def test_a_suggestion_is_near_in_meaning(given, hint, cli):
    assert cli("train", [given], status=2).strip().endswith(f" here. {hint}")


def test_every_hint_names_flags_that_exist():
    parser = Parser(argument_default=argparse.SUPPRESS)
    fit.add_train_flags(parser)
    flags = parser._option_string_actions.keys()
    assert set(re.findall(r"--[\w-]+", " ".join(hints._OURS.values()))) - flags == {"--json"}
    assert not {f"--{name}" for name in hints._OURS | hints._NOT_SETTINGS} & flags


def test_a_config_file_gets_the_same_hints(cli, tmp_path):
    (tmp_path / "timm.yaml").write_text("weight_decay: 0.1")
    assert mentions(cli("train", {"config": "timm.yaml"}, status=2), "timm.yaml", "wd")


def test_the_help_opens_with_the_usual_flags(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    listed = re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    assert {"--config", "--data-dir", "--model", "--lr", "--num-epochs", "--num-gpus", "--resume"} <= set(listed[:12])


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_fits_two_screens_and_help_all_has_every_flag(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    printed = {}
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit, match="0"):
            main([command, flag])
        printed[flag] = capsys.readouterr().out
    parser = parser_for(command)
    assert len(printed["--help"].splitlines()) <= 64
    assert set(parser._option_string_actions) <= set(re.findall(r"-[\w-]+", printed["--help-all"]))
    if COMMANDS[command].usual != Command._field_defaults["usual"]:
        assert set(parser.usual) <= {action.dest for action in parser._actions}
