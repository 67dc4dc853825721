"""Flags, made from the fields of `Config`."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from imgclsmob_tp.config import DEFAULTS, SETTINGS, Config
from imgclsmob_tp.config.hints import hint_for_flag
from imgclsmob_tp.config.merging import over_file
from imgclsmob_tp.config.recipes import find_config, recipe_names
from imgclsmob_tp.config.setting import Setting, flag
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import text_output

_USUAL = (
    *("data_dir", "val_fraction", "model", "use_pretrained", "input_size", "num_epochs", "batch_size", "lr"),
    *("num_gpus", "save_dir", "resume"),
)


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _OneValue)
        self.values_read: dict[str, Any] = {}

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")

    def read(self, arguments: Sequence[str] | None) -> dict[str, Any]:
        """The flags that were given, by field name."""
        # argparse takes only a lone negative number for a value, and -1000,3000 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")
        self.values_read = {}
        given, unknown = self.parse_known_intermixed_args(arguments)
        if unknown:
            name = unknown[0].partition("=")[0]
            if not name.startswith("-"):
                raise UserError(f"{name!r} belongs to no flag. Put one before it, or quote a value that has spaces.")
            hint = hint_for_flag(name, self._option_string_actions) or " See --help."
            raise UserError(f"There is no flag {name} here.{hint}")
        return vars(given)


class _OneValue(argparse.Action):
    """Stores a flag's value. argparse would keep the last of several, and silently drop what the others ask for."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if option_string and parser.values_read.setdefault(self.dest, values) != values:
            ensemble = " To average models, give the others as --ensemble MODEL." * (self.dest in ("resume", "teacher"))
            raise UserError(
                f"{flag(self.dest)} is given twice, as {parser.values_read[self.dest]} and as {values}. "
                f"It takes one value, so leave one out.{ensemble}"
            )
        setattr(namespace, self.dest, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        super().__call__(parser, namespace, values, option_string)
        if parser.values_read.setdefault(self.dest, option_string) != option_string:
            raise UserError(f"{parser.values_read[self.dest]} and {option_string} are both given. Leave one out.")


def add_settings(parser: Parser, command: str, without_group: str | None = None) -> None:
    """A flag for each setting that `command` uses. Values stay text: `Config` checks them."""
    about = f"these settings in a file, a file of iNaturalist's, or a recipe: {', '.join(recipe_names())}"
    usual = parser.add_argument_group("the flags that most runs need") if command == "train" else None
    (usual or parser).add_argument(
        "--config", "--config_file", "--config-file", type=Path, metavar="FILE", help=f"{about}. Flags override it"
    )
    for name in _USUAL if usual else ():
        add_flag(usual, name, SETTINGS[name], DEFAULTS[name])
    groups: dict[str, Any] = {}
    for name, setting in SETTINGS.items():
        if command not in setting.commands or setting.group == without_group or (usual and name in _USUAL):
            continue
        if setting.group not in groups:
            groups[setting.group] = parser.add_argument_group(setting.group)
        add_flag(groups[setting.group], name, setting, DEFAULTS[name])


def add_flag(group: Any, name: str, setting: Setting, value: object) -> None:
    """`value` is the default, for the help."""
    names = [setting.short, flag(name)] if setting.short else [flag(name)]
    default = "" if value in (None, "") or setting.kind is bool else f" (default: {value})"
    options: dict[str, Any] = {"metavar": setting.metavar or "|".join(setting.choices)}
    if setting.kind is bool:
        options = {"action": _Switch}
    if setting.is_repeated:
        options["action"] = "append"
    group.add_argument(*names, help=(setting.help + default).replace("%", "%%"), **options)


def config_from(flags: dict[str, Any], command: str) -> Config:
    """The settings of --config that `command` uses, under those given as flags."""
    given = {name: value for name, value in flags.items() if name in SETTINGS}
    return over_file(Config, find_config(flags["config"]) if "config" in flags else None, given, command)


def add_json(parser: Parser) -> None:
    add_output(parser, "--json", "FILE", "also write the result to a file, for scripts")


def add_output(parser: Any, name: str, metavar: str, about: str, required: bool = False) -> None:
    parser.add_argument(name, type=output_path, metavar=metavar, help=about, required=required)


def output_path(text: str) -> Path:
    return Path(text).expanduser()


def write_json(flags: dict[str, Any], result: object) -> None:
    if "json" not in flags:
        return
    try:
        with text_output(flags["json"]) as file:
            file.write(json.dumps(result, indent=2) + "\n")
    except OSError as error:
        raise UserError(f"Cannot write --json {flags['json']}: {error.strerror}. Choose another path.") from None
