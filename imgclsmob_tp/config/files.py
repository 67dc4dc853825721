"""Settings in YAML."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from imgclsmob_tp.config.hints import hint_for_setting
from imgclsmob_tp.config.schema import SETTINGS
from imgclsmob_tp.config.setting import SPEC_SEPARATOR, flag
from imgclsmob_tp.runtime.errors import UserError, check_version
from imgclsmob_tp.runtime.text import check_regular_file, read_text

RUN_FORMAT_VERSION = 4
VERSION_KEY = "format_version"

_MAX_BYTES = 2**18
_MAX_DEPTH = 50
_MAX_VALUES = 100_000  # with each alias counted as all that it stands for


def read_settings(path: Path) -> dict[str, Any]:
    """The checked settings in a file, by field name."""
    return _settings(entries(path), path)


def read_recorded_settings(path: Path) -> dict[str, Any]:
    """A run's settings, far quicker than `read_settings` for many runs, whose lines stand alone and mostly repeat."""
    check_regular_file(path, _MAX_BYTES)
    with suppress(UserError, OSError, UnicodeError):  # a value of several lines, or a fault to be named properly
        pairs = [pair for line in path.read_text(encoding="utf-8").split("\n") for pair in _line_settings(line)]
        if len(settings := dict(pairs)) == len(pairs):
            return settings
    return read_settings(path)


@lru_cache(maxsize=4096)
def _line_settings(line: str) -> tuple[tuple[str, Any], ...]:
    if line and not re.match(r"\w+: ", line):
        raise UserError("The line does not stand alone.")
    return tuple(_settings(_entries_in(line, Path()), Path()).items())


def _settings(pairs: list[tuple[yaml.Node, yaml.Node]], path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, node in pairs:
        name = key.value.strip().lstrip("-").replace("-", "_").lower()
        where = f"{path}, line {key.start_mark.line + 1}"
        if name == VERSION_KEY:
            check_version(path, node.value, RUN_FORMAT_VERSION)
        elif name not in SETTINGS:
            hint = hint_for_setting(name) or " The keys are the flags that --help-all lists."
            raise UserError(f"{where}: there is no setting {key.value!r}.{hint}")
        elif name in settings:
            raise UserError(f"{where}: {key.value} is set twice. Remove one.")
        else:
            try:
                settings[name] = _value(name, node)
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
    return settings


def is_run_config(path: Path) -> bool:
    """Whether a training wrote the file."""
    return any(key.value == VERSION_KEY for key, _ in entries(path))


def refuse_recorded_commands(recorded: Mapping[str, Any], given: Mapping[str, Any], path: Path) -> None:
    """A run folder may come from anyone, so what it names is not run unless the user gives it again."""
    for name, value in recorded.items():
        if name not in given and value and (name in ("model_code", "augment") or "pipe:" in str(value)):
            raise UserError(f"{path} names something to run: {value}. If you trust it, give it as {flag(name)}.")


def run_settings_text(settings: Mapping[str, Any]) -> str:
    """The content of a run folder's config.yaml."""
    return settings_text({VERSION_KEY: RUN_FORMAT_VERSION, **settings})


def settings_text(settings: Mapping[str, Any]) -> str:
    """The content of a file for --config. Several data sets for one part are written as a list."""
    lists = {name: value.split(SPEC_SEPARATOR) for name, value in settings.items() if SPEC_SEPARATOR in str(value)}
    joined = {name: specs for name, specs in lists.items() if SETTINGS[name].is_repeated}
    return yaml.safe_dump({**settings, **joined}, sort_keys=False, allow_unicode=True)


def entries(path: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    """The keys and values of a file."""
    return _entries_in(read_text(path, _MAX_BYTES), path)


def _entries_in(text: str, path: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    # Nodes keep the text as typed: loading would make `seed: 010` eight and `save_dir: 2026-01-01` a date.
    try:
        text = text.expandtabs()
        _check_limits(text, path)
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UserError(f"{path} is not valid YAML: {reason}") from None
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode) or not all(isinstance(key, yaml.ScalarNode) for key, _ in root.value):
        raise UserError(f"{path} must hold one setting a line, such as `model: resnet50`.")
    return list(root.value)


def _check_limits(text: str, path: Path) -> None:
    """From the parser's events, since building the nodes recurses, and aliases of aliases multiply."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = _MAX_VALUES  # an alias within itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > _MAX_DEPTH:
            raise UserError(f"{path} nests its values deeper than the limit of {_MAX_DEPTH} levels. Flatten it.")
        if count > _MAX_VALUES:
            raise UserError(f"{path} has more than the limit of {_MAX_VALUES:,} values, aliases included. Shorten it.")


def _value(name: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode) and SETTINGS[name].takes_list:
        if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
            raise UserError(f"{name} takes a list of plain values.")
        return SETTINGS[name].checked(name, [item.value for item in node.value])
    if not isinstance(node, yaml.ScalarNode):
        raise UserError(f"{name} takes a single value.")
    if name == "background" and not node.value:
        raise UserError("background is empty, since # starts a comment. Quote the colour, as in '#ffffff'.")
    return None if node.tag.endswith(":null") else SETTINGS[name].checked(name, node.value)
