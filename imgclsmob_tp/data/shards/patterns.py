"""From a pattern or a remote folder to the shards that it names."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from braceexpand import braceexpand

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.limits import MAX_FOLDER_DEPTH, MAX_SHARDS
from imgclsmob_tp.data.shards.locations import PIPE, LocalFile, Location, RemoteFile
from imgclsmob_tp.data.shards.repository import is_remote_shard
from imgclsmob_tp.runtime.errors import UserError, first_few

_NUMBERED = re.compile(r"(.*)-([0-9]{1,18})-of-([0-9]{1,200})(?![0-9])(.*)")
_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)")
_RANGE = re.compile(r"(-?[0-9]+)\.\.(-?[0-9]+)(?:\.\.-?([0-9]+))?|([A-Za-z])\.\.([A-Za-z])(?:\.\.-?[0-9]+)?")


def is_remote(spec: str) -> bool:
    return spec.startswith(PIPE) or bool(re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", spec))


def expand(pattern: str) -> list[Location]:
    """The shards of a pattern with `::`, `${VAR}`, braces and globs."""
    locations: list[Location] = []
    for part in re.split(r"::(?![0-9a-fA-F:]*\])", pattern):
        for name in expand_braces(_with_variables(part)):
            if not (found := _matches(name)):
                raise UserError(f"No file matches {name}. Check the pattern, and quote it in a shell.")
            locations += found
            check_shard_count(len(locations), pattern)
    return locations


def expand_braces(pattern: str) -> list[str]:
    check_shard_count(_name_count(pattern), pattern)
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:
        raise UserError(f"{pattern} has a brace without its partner. Write it like train-{{000..099}}.tar.") from None


def check_shard_count(count: int, owner: object) -> None:
    if count > MAX_SHARDS:
        raise UserError(f"{owner} stands for more shards than the limit of {MAX_SHARDS:,}. Check its numbers.")


def _name_count(pattern: str) -> int:
    """How many names the braces give. The library would build them all before it yields the first."""
    totals, products = [0], [1]  # for each open brace: its finished alternatives, and the current one
    for token in re.findall(r"\{[^{},]*\}|[{},]", pattern):
        if len(totals) > MAX_FOLDER_DEPTH or len(token) > 4000:
            return MAX_SHARDS + 1
        if token == "{":
            totals.append(0)
            products.append(1)
        elif token == "," and len(totals) > 1:
            totals[-1] += products[-1]
            products[-1] = 1
        elif token == "}" and len(totals) > 1:
            count = totals.pop() + products.pop()
            products[-1] *= count
        elif match := _RANGE.fullmatch(token[1:-1]):
            first, last = map(int, match.group(1, 2)) if match[1] else map(ord, match.group(4, 5))
            products[-1] *= abs(last - first) // max(1, int(match[3] or 1)) + 1
    return max(products)


def _with_variables(pattern: str) -> str:
    """As in WebDataset, `${VAR}` is the environment's WDS_VAR. In a command, the shell has the other variables."""

    def value(match: re.Match[str]) -> str:
        if f"WDS_{match[1]}" not in os.environ and not pattern.startswith(PIPE):
            raise UserError(f"{match[0]} in {pattern} stands for the environment variable WDS_{match[1]}. Set it.")
        return os.environ.get(f"WDS_{match[1]}", match[0])

    for _ in range(10):  # a value may hold another
        pattern = re.sub(r"\$\{(\w+)\}", value, pattern)
    return pattern


def _matches(name: str) -> list[Location]:
    if not is_remote(name):
        path = Path(name).expanduser().absolute()
        is_glob = glob.has_magic(name) and not path.exists()
        return [LocalFile(Path(each)) for each in (sorted(glob.glob(str(path))) if is_glob else [path])]  # noqa: PTH207
    if name.startswith((PIPE, "http://", "https://")) or not glob.has_magic(name):
        return [RemoteFile(name)]
    return [*RemoteFile(name).matches()]


def check_none_is_missing(names: Sequence[str], owner: str) -> None:
    """Names like train-00003-of-01024 say how many shards there should be."""
    numbers: dict[tuple[str, int], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        check_shard_count(int(match[3]), match[0])
        numbers.setdefault((match[1], int(match[3])), set()).add(int(match[2]))
    for (stem, count), found in numbers.items():
        if len(found) < count:
            missing = first_few(sorted(set(range(count)) - found))
            raise UserError(f"{owner} has {len(found)} of the {count} {stem} shards, and lacks {missing}. Add them.")


def remote_shards(folder: str) -> list[Location]:
    """The shards below a folder that can be listed, such as hf://datasets/OWNER/NAME, and that has no splits."""
    paths = RemoteFile(folder).files_below()
    if shards := list(filter(is_remote_shard, paths)):
        return [RemoteFile(f"{folder.rstrip('/')}/{path}") for path in shards]
    if any(is_image_name(path) or path.endswith(".zip") for path in paths):
        hub = _HUB.match(folder)
        command = f": hf download {shlex.quote(hub[1])} --repo-type dataset --local-dir images" if hub else "."
        raise UserError(f"{folder} holds images and no shards. Copy it to a local folder, and name that one{command}")
    return []
