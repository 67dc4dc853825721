"""Flags, made from the fields of `Config`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from imgclsmob_tp.config import DEFAULTS, SETTINGS
from imgclsmob_tp.config.files import is_run_config, read_settings, refuse_recorded_commands
from imgclsmob_tp.config.inat import is_inat_config, read_inat_config
from imgclsmob_tp.config.recipes import find_config, is_recipe, recipe_names, scaled_to_epochs
from imgclsmob_tp.config.setting import Setting, flag
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.outputs import check_writable, text_output


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")

    def read(self, arguments: Sequence[str] | None) -> dict[str, Any]:
        """The flags that were given, by field name."""
        given, unknown = self.parse_known_intermixed_args(arguments)
        if unknown:
            name = unknown[0].partition("=")[0]
            hint = did_you_mean(name, self._option_string_actions) or " See --help."
            raise UserError(f"There is no flag {name} here.{hint}")
        return vars(given)


def add_settings(parser: Parser, command: str) -> None:
    """A flag for each setting that `command` uses. Values stay text: `Config` checks them."""
    about = f"these settings in a file, a file of iNaturalist's, or a recipe: {', '.join(recipe_names())}"
    parser.add_argument(
        "--config", "--config_file", "--config-file", type=Path, metavar="FILE", help=f"{about}. Flags override it"
    )
    groups: dict[str, Any] = {}
    for name, setting in SETTINGS.items():
        if command not in setting.commands:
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
        options = {"action": argparse.BooleanOptionalAction}
    group.add_argument(*names, help=(setting.help + default).replace("%", "%%"), **options)


def settings_from(flags: dict[str, Any], command: str) -> dict[str, Any]:
    """The settings of --config that `command` uses, under those given as flags."""
    given = {name: value for name, value in flags.items() if name in SETTINGS}
    if "config" not in flags:
        return given
    path = find_config(flags["config"])
    stored = read_inat_config(path, command, given) if is_inat_config(path) else read_settings(path)
    stored = scaled_to_epochs(stored, given) if is_recipe(path) else stored
    stored = {name: value for name, value in stored.items() if command in SETTINGS[name].commands}
    # Either flag replaces the file's choice of weights, validation images or classes, not just its own key.
    for rivals in (("resume", "use_pretrained"), ("val_data", "val_fraction"), ("classes", "num_classes")):
        if any(given.get(name) for name in rivals):
            stored = {name: value for name, value in stored.items() if name not in rivals}
    if is_run_config(path):
        refuse_recorded_commands(stored, given, path)
    return stored | given


def add_json(parser: Parser) -> None:
    add_output(parser, "--json", "FILE", "also write the result to a file, for scripts")


def add_output(parser: Parser, name: str, metavar: str, about: str) -> None:
    def checked(text: str) -> Path:
        try:
            check_writable(name, Path(text).expanduser())
        except UserError as error:  # argparse would hide the message of a ValueError
            raise argparse.ArgumentError(None, str(error).removesuffix(".")) from None
        return Path(text).expanduser()

    parser.add_argument(name, type=checked, metavar=metavar, help=about)


def write_json(flags: dict[str, Any], result: object) -> None:
    if "json" not in flags:
        return
    try:
        with text_output(flags["json"]) as file:
            file.write(json.dumps(result, indent=2) + "\n")
    except OSError as error:
        raise UserError(f"Cannot write --json {flags['json']}: {error.strerror}. Choose another path.") from None
