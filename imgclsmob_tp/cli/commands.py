"""The table of commands, and the parser of each."""

import argparse
import importlib
from itertools import groupby
from types import ModuleType
from typing import NamedTuple

from imgclsmob_tp.cli.flags import Parser

PROGRAM = "imgclsmob-tp"
_DATA, _TRAIN, _JUDGE, _SHIP = "Prepare the data", "Train a model", "Judge a model", "Use and ship a model"


class Command(NamedTuple):
    module_name: str  # in this package. It has `add_NAME_flags(parser)` and `NAME_command(flags)`
    stage: str
    summary: str
    example: str
    usual: str = "data_dir target group_column save_dir"  # the settings that --help shows, beside the command's flags

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"imgclsmob_tp.cli.{self.module_name}")


# fmt: off
COMMANDS = {
    "label": Command(
        "prepare", _DATA, "Label and correct images in the browser, with a model beside you.",
        "--data-dir photos --labels labels.csv",
        "data_dir classes target multi_label group_column model"),
    "check": Command(
        "prepare", _DATA, "Read a whole data set and report what would spoil a training.",
        "--data-dir photos",
        "data_dir val_fraction split_column target multi_label group_column config"),
    "audit": Command(
        "prepare", _DATA, "Find wrong labels, near-duplicates and outliers.",
        "--data-dir photos --report audit.html --csv labels.csv",
        "data_dir target multi_label group_column model input_size"),
    "pack": Command(
        "prepare", _DATA, "Convert a data set into even, shuffled shards.",
        "--data-dir photos --short-side 256 --output shards",
        "data_dir val_fraction num_data_workers"),
    "auto": Command(
        "fit", _TRAIN, "Find the best model for your images within a time, and with bounds a small or quick one.",
        "--data-dir photos --minutes 10",
        "data_dir minutes max_size max_latency format output split_column target multi_label group_column pool_groups "
        "input_column num_gpus save_dir"),
    "probe": Command(
        "fit", _TRAIN, "Fit a linear head to a pretrained network's features: a model in a minute.",
        "--data-dir photos --save-dir runs/mine",
        "data_dir val_fraction split_column target multi_label group_column pool_groups input_column model "
        "input_size tiles save_dir"),
    "train": Command(
        "fit", _TRAIN, "Train a model, or continue a run.",
        "--config finetune --model resnet18 --data-dir photos --val-fraction 0.2",
        "config data_dir val_fraction model use_pretrained input_size num_epochs batch_size lr num_gpus save_dir "
        "resume target group_column optimizer_name wd precision seed num_data_workers"),
    "sweep": Command(
        "fit", _TRAIN, "Train over a grid or a search of settings, and name the winner.",
        "--config finetune --model resnet18 --data-dir photos --val-fraction 0.2 --over lr=1e-4,1e-3",
        "over config model data_dir val_fraction folds num_epochs best_metric num_gpus save_dir"),
    "models": Command(
        "fit", _TRAIN, "List the networks, their sizes and their published errors.",
        "--max-params 10M --licence permissive --sort error"),
    "doctor": Command(
        "fit", _TRAIN, "Test whether this machine trains correctly and fast, and name the flags to use.",
        "--model resnet50 --batch-size 64",
        "model batch_size input_size data_dir train_data num_data_workers"),
    "eval": Command(
        "judge", _JUDGE, "Score a model on validation or test images, or compare two models.",
        "--resume runs/mine --data-dir photos --report report.html",
        "resume model use_pretrained data_dir split by pool_groups tta num_gpus batch_size calc_flops"),
    "runs": Command(
        "judge", _JUDGE, "List runs side by side: their status, the settings that differ, and their best figures.",
        "runs --report runs.html"),
    "calibrate": Command(
        "ship", _SHIP, "Give a model honest probabilities, thresholds and an answer for unknown images.",
        "--resume runs/mine --data-dir photos --output mine.safetensors",
        "resume data_dir output sensitivity positive_class max_error unknown keep_known pool_groups"),
    "predict": Command(
        "ship", _SHIP, "Give a model's answers for new images.",
        "--resume runs/mine --csv answers.csv new_photos",
        "inputs resume model use_pretrained top_k tta num_gpus"),
    "export": Command(
        "ship", _SHIP, "Write a model for another runtime or a browser, and check the result.",
        "--resume runs/mine --format onnx --output mine.onnx",
        "resume model use_pretrained data_dir"),
    "serve": Command(
        "ship", _SHIP, "Answer requests for predictions over HTTP, with a page to try a photo on.",
        "--resume mine.onnx --port 8000",
        "resume model use_pretrained top_k num_gpus"),
}
# fmt: on


def overview() -> str:
    """What `imgclsmob-tp --help` prints."""
    lines = [f"usage: {PROGRAM} COMMAND [flags]"]
    for stage, commands in groupby(COMMANDS.items(), lambda item: item[1].stage):
        lines += [f"\n{stage}:", *(f"  {name:11}{command.summary}" for name, command in commands)]
    return "\n".join([*lines, f"\n`{PROGRAM} COMMAND --help` shows an example, and the flags that most runs need."])


def parser_for(name: str, program: str | None = None) -> Parser:
    """Without a `program`, the help names the script that is running."""
    command = COMMANDS[name]
    parser = Parser(
        program,
        usual=command.usual.split(),
        usage="%(prog)s [flags]",
        description=f"{command.summary} For example:\n\n  {program or 'python %(prog)s'} {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    getattr(command.module, f"add_{name}_flags")(parser)
    return parser
