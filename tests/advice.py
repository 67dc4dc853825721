"""Every `Try:` line that a command prints in any test is followed, as far as opening the data that it names."""

import re
import shlex
from dataclasses import fields

from imgclsmob_tp.cli.commands import parser_for
from imgclsmob_tp.cli.flags import config_from
from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.partly_labelled import open_partly_labelled
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import guarded


def advice_in(printed):
    return re.findall(r"^\s*Try: (--.+)$", printed, re.MULTILINE)


def assert_advice_runs(command, arguments, printed):
    """Each line takes the place of the command's data flags. No image is read, so a line costs milliseconds."""
    for line in advice_in(printed):
        try:
            with guarded():
                _follow(command, arguments, line)
        except UserError as error:
            raise AssertionError(f"{command} has printed `Try: {line}`, which is refused: {error}") from None


def _follow(command, arguments, line):
    given, inputs = parser_for(command).read(arguments), []
    kept = {name: value for name, value in given.items() if name not in {each.name for each in fields(DataSettings)}}
    if command == "predict":
        inputs = list(map(str, given["inputs"]))
    own = [word for name in ("output", "labels", "format") if name in given for word in (f"--{name}", str(given[name]))]
    config = config_from(kept | parser_for(command).read([*inputs, *own, *shlex.split(line)]), command)
    config.check_combination()
    data = resolve_data(config, resolve_model(config, Purpose.RUN) if config.resume else None)
    if inputs:
        data.open_unlabelled(inputs)
    elif labelled := open_partly_labelled(data, as_training_would=True).labelled:
        labelled.parts_and_test()
