"""How far each variable lies from the head: for a rate that falls by layer, for freezing and for checkpointing."""

import re
from collections.abc import Iterable

_BODY = "features/"
_UNIT = re.compile(r".*?/unit\d+/")


def variable_depths(names: Iterable[str]) -> dict[str, int]:
    """For variables in the order of their use: 0 for the head, 1 for the last unit, and so on down to the stem.

    What follows the last unit counts as head, and what lies between two units as part of the later one. A network
    without scopes named `unitN` has a unit for each of its top scopes that holds a kernel.
    """
    names = list(names)
    body = [name for name in names if name.startswith(_BODY)]
    units, first = _units(body), next(filter(_UNIT.match, body), None)
    depths, depth, current = dict.fromkeys(names, 0), 0, None
    for name in reversed(body):
        if units.get(name, current) != current:
            depth, current = depth + 1, units[name]
        depths[name] = depth
        if name == first:
            depth += 1
    return depths


def unit_count(names: Iterable[str]) -> int:
    """The units of `variable_depths`, without the stem."""
    return len(set(_units([name for name in names if name.startswith(_BODY)]).values()) - {""})


def first_units(names: Iterable[str], count: int) -> frozenset[str]:
    """The variables of the stem and the first `count` units, and the paths of the scopes that have no others."""
    names = list(names)
    later = unit_count(names) - count
    chosen = {name for name, depth in variable_depths(names).items() if depth > later}
    return frozenset(chosen | (_paths(chosen) - _paths(set(names) - chosen)))


def _units(body: list[str]) -> dict[str, str]:
    if units := {name: match[0] for name in body if (match := _UNIT.match(name))}:
        return units
    tops = {name: name.split("/")[1] for name in body}
    with_kernel = {top for name, top in tops.items() if name.endswith("kernel")}
    unit = ""
    for name, top in tops.items():  # a norm goes with the layer before it
        units[name] = unit = top if top in with_kernel else unit
    return units


def _paths(names: Iterable[str]) -> set[str]:
    return {name[: slash.end()] for name in names for slash in re.finditer("/", name)}
