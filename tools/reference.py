"""Write `docs/settings.md` and `docs/api.md` from the code. Run it after a flag or a public function changes.

python tools/reference.py
"""

import argparse
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import imgclsmob_tp
import model_zoo
from imgclsmob_tp.cli.commands import COMMANDS, parser_for
from imgclsmob_tp.config import SETTINGS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Written by tools/reference.py. Change the code, and run that script. -->"

_SETTINGS_INTRODUCTION = """\
Each setting can be given in three ways. For example, the flag `--batch-size 64` is `batch_size: 64` in the YAML file of
`--config`, and `Config(batch_size=64)` in [Python](python.md). A flag overrides the file. A switch such as `--xla` is
turned off by `--no-xla`.

This page first lists the flags that belong to one command, and then the settings that commands share.\
"""


def settings_page() -> str:
    lines = ["# Commands and settings", MARK, _SETTINGS_INTRODUCTION, "## Commands"]
    shared: dict[str, tuple[argparse.Action, list[str]]] = {}
    for name, command in COMMANDS.items():
        own = []
        for action in parser_for(name)._actions:
            if action.dest in SETTINGS and action.help.startswith(SETTINGS[action.dest].help.replace("%", "%%")):
                shared.setdefault(action.dest, (action, []))[1].append(name)
            elif action.dest not in ("help", "help_all", "config"):
                own.append(_flag_cells(action))
        lines += [f"### `{name}`", command.summary, f"```sh\nimgclsmob-tp {name} {command.example}".rstrip() + "\n```"]
        lines += [_table(["Flag", "Meaning"], own)] if own else []
    lines.append("## Settings")
    for group in dict.fromkeys(setting.group for setting in SETTINGS.values()):
        members = [shared[name] for name, setting in SETTINGS.items() if setting.group == group]
        rows = [[*_flag_cells(action), ", ".join(commands)] for action, commands in members]
        lines += [f"### {group.capitalize()}", _table(["Flag", "Meaning", "Commands"], rows)]
    return "\n\n".join(lines) + "\n"


def _flag_cells(action: argparse.Action) -> list[str]:
    names = [name for name in action.option_strings if name == action.option_strings[0] or not name.startswith("--no-")]
    value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or ())
    meaning = (action.help or "").replace("%%", "%").replace("*", r"\*").replace("<", "&lt;")
    spelling = f"{', '.join(names)} {value}".strip()
    return [f"`{spelling}`", meaning[:1].upper() + meaning[1:]]


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def api_page() -> str:
    about = "[Python](python.md) shows how these names are used."
    lines = ["# Python API", MARK, about]
    for package in (imgclsmob_tp, model_zoo):
        lines += [f"## `{package.__name__}`", *_entries(package)]
    return "\n\n".join(lines) + "\n"


def _entries(package: ModuleType) -> Iterator[str]:
    for name in package.__all__:
        member = getattr(package, name)
        yield f"### `{package.__name__}.{name}`"
        if inspect.isfunction(member):
            yield f"```python\n{name}{_signature(member)}\n```"
        if text := inspect.getdoc(member):
            yield text
        if member is imgclsmob_tp.LoadedModel:
            for title, method in vars(member).items():
                if not title.startswith("_"):
                    call = _signature(method).replace("self, ", "") if inspect.isfunction(method) else ""
                    yield f"- `{title}{call}`: {inspect.getdoc(method)}"


def _signature(function: object) -> str:
    """Without annotations, which spell private aliases."""
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return re.sub("'([^']*)'", r'"\1"', str(signature.replace(parameters=plain, return_annotation=signature.empty)))


PAGES = {"settings.md": settings_page, "api.md": api_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (DOCS / file).write_text(page())
