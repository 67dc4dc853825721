"""The command line: flags and printing."""

import errno
import gc
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from imgclsmob_tp.cli.commands import COMMANDS, PROGRAM, overview, parser_for
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.runtime.errors import ArgumentError, Interrupted, RunError, UserError, did_you_mean
from imgclsmob_tp.runtime.logs import escape_controls, log
from imgclsmob_tp.runtime.machine import check_system
from imgclsmob_tp.runtime.outputs import declare_output, guarded
from imgclsmob_tp.runtime.tf_import import keep_gpus_for_towers

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_FULL_DISK = ". What was saved before is whole. Make room, then run the same command again."


def main(arguments: Sequence[str] | None = None) -> int:
    """`imgclsmob-tp COMMAND ...`; gives the exit status."""
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or [""]
    if command in COMMANDS:
        return run_command(command, rest, f"{PROGRAM} {command}")
    if command in ("-h", "--help"):
        log.info("%s", overview())
        return 0
    problem = f"error: There is no command {command!r}.{did_you_mean(command, COMMANDS)}\n" if command else ""
    print(problem + overview(), file=sys.stderr)
    return 2


def run_command(command: str, arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    """Run one command; gives the exit status."""
    try:
        check_system()  # first, since the commands import modules that only Unix has
    except UserError as error:
        return _fail(f"error: {error}", 2)
    parser = parser_for(command, program)
    keep_gpus_for_towers()
    # Loading TensorFlow and building a graph make millions of objects that all stay, so looking for garbage is wasted.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with guarded():
            flags = parser.read(arguments)
            declare_output("--json", flags.get("json"))
            getattr(COMMANDS[command].module, f"{command}_command")(flags)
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
