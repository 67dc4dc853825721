"""TFDS's names for parts of a data set: `train`, `train[:80%]`, `train[10:20]`, `train[:2shard]`, `a+b`, `all`."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate

from imgclsmob_tp.runtime.errors import UserError, did_you_mean

_BOUND = r"-?[0-9_]*[0-9](?:\.[0-9]+)?(?:%|shard)?"
_TERM = re.compile(rf"([\w.-]+)(?:\[(?:({_BOUND})?:({_BOUND})?|(-?[0-9]+)shard)\])?")


def select(expression: str, splits: Mapping[str, Sequence[int]], owner: str) -> list[tuple[str, int, int]]:
    """For each term: the split, its first sample and the one after its last. `splits` has the shards' lengths."""
    selected = []
    for term in expression.replace(" ", "").split("+"):
        match = _TERM.fullmatch(term)
        if not match:
            raise UserError(f"{term!r} is not a split. Write it like train, train[:80%], train[10:20] or train+test.")
        name, first, last, shard = match.groups()
        if name != "all" and name not in splits:
            raise UserError(f"{owner} has no split {name!r}, only {', '.join(splits)}.{did_you_mean(name, splits)}")
        for split in splits if name == "all" else [name]:
            ends = [0, *accumulate(splits[split])]
            if shard is None:
                start, stop = _bound(first, 0, ends, term), _bound(last, ends[-1], ends, term)
            else:
                start = _bound(f"{shard}shard", 0, ends, term)
                stop = _bound(f"{int(shard) + 1}shard" if int(shard) != -1 else None, ends[-1], ends, term)
            if start < stop:
                selected.append((split, start, stop))
    if not selected:
        raise UserError(f"{expression} selects no samples of {owner}. Widen it.")
    return selected


def _bound(text: str | None, default: int, ends: list[int], term: str) -> int:
    if text is None:
        return default
    total, number = ends[-1], float(text.removesuffix("%").removesuffix("shard").replace("_", ""))
    if text.endswith("%") and abs(number) <= 100:
        return round((number + 100 * (number < 0)) * total / 100)  # half to even, as TFDS does
    if text.endswith("shard") and number.is_integer() and abs(number) < len(ends):
        return ends[int(number) - (number < 0)]
    if text[-1].isdigit() and number.is_integer():
        return slice(int(number), None).indices(total)[0]
    raise UserError(f"{text} in {term} is out of range: there are {total} samples in {len(ends) - 1} shards.")
