"""The command line: flags and printing."""

import argparse
import errno
import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from imgclsmob_tp.cli.flags import Parser
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.runtime.errors import ArgumentError, Interrupted, RunError, UserError, did_you_mean
from imgclsmob_tp.runtime.logs import escape_controls, log
from imgclsmob_tp.runtime.machine import check_system
from imgclsmob_tp.runtime.outputs import declare_output, guarded
from imgclsmob_tp.runtime.tf_import import keep_gpus_for_towers

_PROGRAM = "imgclsmob-tp"
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_FULL_DISK = ". What was saved before is whole. Make room, then run the same command again."
COMMANDS = {
    "train": ("train", "Train a model, or continue a run."),
    "sweep": ("sweep", "Train over a grid or a search of settings, and name the winner."),
    "runs": ("runs", "List runs side by side: their status, the settings that differ, and their best figures."),
    "label": ("label", "Label and correct images in the browser, with a model beside you."),
    "probe": ("probe", "Fit a linear head to a pretrained network's features: a model in a minute."),
    "audit": ("audit", "Find wrong labels, near-duplicates and outliers."),
    "calibrate": ("calibrate", "Give a model honest probabilities, thresholds and an answer for unknown images."),
    "eval": ("evaluate", "Score a model on validation images."),
    "predict": ("predict", "Name the likeliest classes of images."),
    "export": ("export", "Write a model as a SavedModel, TFLite or ONNX file, and check it there."),
    "serve": ("serve", "Answer requests for predictions over HTTP, with a page to try a photo on."),
    "check": ("check", "Read a whole data set and report what would spoil a training."),
    "pack": ("pack", "Convert a data set into even, shuffled shards."),
    "models": ("models", "List the models, their sizes and their published errors."),
    "doctor": ("doctor", "Test whether this machine trains rightly and fast, and name the flags to use."),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """`imgclsmob-tp COMMAND ...`; gives the exit status."""
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or [""]
    if command in COMMANDS:
        return run_command(command, rest, f"{_PROGRAM} {command}")
    listing = "\n".join(f"  {name:11}{summary}" for name, (_, summary) in COMMANDS.items())
    usage = f"usage: {_PROGRAM} COMMAND [--help]\n\n{listing}"
    if command in ("-h", "--help"):
        log.info("%s", usage)
        return 0
    problem = f"error: There is no command {command!r}.{did_you_mean(command, COMMANDS)}\n" if command else ""
    print(problem + usage, file=sys.stderr)
    return 2


def run_command(command: str, arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    """Run one command; gives the exit status."""
    try:
        check_system()  # first, since the commands import modules that only Unix has
    except UserError as error:
        return _fail(f"error: {error}", 2)
    module_name, summary = COMMANDS[command]
    module = importlib.import_module(f"imgclsmob_tp.cli.{module_name}")
    parser = Parser(program, usage="%(prog)s [flags]", description=summary, allow_abbrev=False)
    parser.argument_default = argparse.SUPPRESS
    module.add_flags(parser)
    keep_gpus_for_towers()
    # Loading TensorFlow and building a graph make millions of objects that all stay, so looking for garbage is wasted.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with guarded():
            flags = parser.read(arguments)
            declare_output("--json", flags.get("json"))
            module.run(flags)
    except ArgumentError as error:
        return _fail(f"error: {error} The flag is {flag(error.argument)}.", 2)
    except UserError as error:
        return _fail(f"error: {error}", 2)
    except (RunError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return _fail(f"error: {error}{_FULL_DISK if is_full else ''}", 1)
    except Interrupted as error:
        return _fail(str(error), 128 + error.signal_number)
    except KeyboardInterrupt:
        return _fail(str(Interrupted(signal.SIGINT)), 128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _interrupt(number: int, _frame: object) -> None:
    raise Interrupted(number)


def _fail(message: str, status: int) -> int:
    if sys.stderr:  # without one, print would write to the standard output
        with suppress(OSError):
            print(escape_controls(message), file=sys.stderr)
    return status
