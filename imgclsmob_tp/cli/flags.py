"""Flags, made from the fields of `Config`."""

import argparse
import json
import re
import sys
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


class Parser(argparse.ArgumentParser):
    """`--help` has the command's own flags and the settings in `usual`, and `--help-all` has every flag."""

    def __init__(self, *arguments: Any, usual: Sequence[str] = (), **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _OneValue)
        self.add_argument("--help-all", action=_HelpAll, nargs=0, help="show every flag, by topic, and exit")
        self.usual = usual
        self.values_read: dict[str, Any] = {}

    def format_help(self) -> str:
        flags = {action.dest: action for action in self._actions if action.dest not in ("help", "help_all")}
        shown = [flags[name] for name in dict.fromkeys([*self.usual, *flags]) if self._is_usual(name) and name in flags]
        formatter, hidden = self._get_formatter(), len(flags) - len(shown)
        formatter.add_usage(self.usage, [], [])
        formatter.add_text(self.description)
        formatter.start_section("the flags that most runs need" if hidden else "flags")
        formatter.add_arguments(shown)
        formatter.end_section()
        formatter.add_text(self.epilog)
        formatter.add_text(f"--help-all shows {hidden} more flags, by topic." if hidden else None)
        return formatter.format_help()

    def format_whole_help(self) -> str:
        return super().format_help()

    def _is_usual(self, name: str) -> bool:
        return name in self.usual or name not in (*SETTINGS, "config")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help-all.")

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
            hint = hint_for_flag(name, self._option_string_actions) or " See --help-all."
            raise UserError(f"There is no flag {name} here.{hint}")
        return vars(given)


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any) -> None:
        parser._print_message(parser.format_whole_help(), sys.stdout)
        parser.exit()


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
    parser.add_argument(
        "--config", "--config_file", "--config-file", type=Path, metavar="FILE", help=f"{about}. Flags override it"
    )
    groups: dict[str, Any] = {}
    for name, setting in SETTINGS.items():
        if command not in setting.commands or setting.group == without_group:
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
