"""The designs that are worth screening next, given the best so far. The likeliest gain comes first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imgclsmob_tp.tools.auto.candidates import USUAL_SIDE, Candidate, Network
from imgclsmob_tp.tools.auto.task import Task

_SIDES = (64, 96, 128, 160, USUAL_SIDE, 288, 384, 512)
_SHRINKING_FOR_TILES = 4  # an image that shrinks more than this many times may lose what decides its label
_SHRINKING_OF_A_TILE, _MOST_TILES = 2.5, 48


def proposals(
    task: Task, networks: Sequence[Network], leaders: Sequence[Candidate], are_unusual: bool
) -> Iterator[list[Candidate]]:
    """Each is one idea, from its dearest form to its cheapest. `leaders` has each network's best, the best first.

    Everyday photos gain most from a larger network, and images that `are_unusual` from more pixels.
    """
    best, first = leaders[0], 2 if are_unusual else 3
    for network in networks[:2]:
        yield with_network(task, network, best)
    yield list(_tiled(task, networks, best))
    for network in networks[2:first]:
        yield with_network(task, network, best)
    yield _larger(task, best)
    yield [replace(best, resize_mode=mode) for mode in task.resize_modes if mode != best.resize_mode and not best.tiles]
    for other in leaders[1:2]:
        yield _larger(task, other)
    for network in networks[first:]:
        yield with_network(task, network, best)


def sides_of(task: Task, network: Network) -> list[int]:
    """Ascending. Beyond the usual side, none is much larger than the images."""
    if task.config.input_size:
        return [task.config.input_size]
    scale = network.first_side / USUAL_SIDE if task.has_own_network else 1
    sides = (scale * side for side in _SIDES if side >= network.least_side)
    most = max(scale * USUAL_SIDE, 1.1 * task.proportions.side)
    return sorted({network.patch * max(1, round(side / network.patch)) for side in sides if side <= most})


def with_network(task: Task, network: Network, like: Candidate) -> list[Candidate]:
    first = task.first_side(network)
    sides = [first, *(side for side in reversed(sides_of(task, network)) if side < 0.9 * first)]
    return [Candidate(network.title, side, like.resize_mode, like.tiles) for side in sides]


def _larger(task: Task, design: Candidate) -> list[Candidate]:
    sides = sides_of(task, task.networks[design.network])
    return [replace(design, side=side) for side in sides if side > 1.1 * design.side][:1]


def _tiled(task: Task, networks: Sequence[Network], best: Candidate) -> Iterator[Candidate]:
    """A coarser grid may show a thin flaw no better than none, so a smaller network gives way first."""
    side, aspect = task.proportions.side, task.proportions.usual
    if (
        best.tiles
        or "tiles" in task.given
        or side < _SHRINKING_FOR_TILES * task.first_side(task.networks[best.network])
    ):
        return
    small = [network for network in networks if network.is_small]
    for coarseness in (1, 1.5, 2):
        for network in dict.fromkeys(each.title for each in (task.networks[best.network], *small)):
            tile = task.config.input_size or task.networks[network].first_side
            across = min(side / tile / _SHRINKING_OF_A_TILE, math.sqrt(_MOST_TILES)) / coarseness
            rows, columns = (max(1, round(across * stretch)) for stretch in (aspect**-0.5, aspect**0.5))
            if rows * columns > 1:
                yield Candidate(network, tile, task.resize_modes[0], f"{rows}x{columns}")
