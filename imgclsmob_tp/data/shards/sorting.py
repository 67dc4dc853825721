"""Shards that are sorted by class. A lane mixes only a few shards at a time, which is no shuffle for these."""

from contextlib import suppress

import numpy as np

from imgclsmob_tp.data.order import WINDOW_SHARDS
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import View, fixed_sample
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

_SIZED_IMAGES = 32


class Unsharded(View):
    """Each epoch shuffles all its images, as those of a folder."""

    def shard_sizes(self) -> None:
        return None


def are_sorted_by_class(source: Source) -> bool:
    sizes = source.shard_sizes()
    if sizes is None or not source.is_indexed or len(sizes) <= WINDOW_SHARDS:
        return False
    strata = source.strata()
    found = [len(np.unique(labels)) for labels in np.split(strata, np.cumsum(sizes)[:-1])]
    shares = np.bincount(strata) / len(source)
    return bool(np.mean(found) < 0.55 * (1 - (1 - shares) ** sizes.mean()).sum())  # what a shuffled shard would hold


def needs_whole_shuffle(source: Source, cache_gb: float) -> bool:
    """Refuses sorted shards that are too large for the cache, since a whole shuffle needs all of them at once."""
    if not are_sorted_by_class(source):
        return False
    sample, sizes = fixed_sample(source, _SIZED_IMAGES), []
    for index in range(len(sample)):
        with suppress(UnreadableImage):
            sizes.append(len(sample.read(index)))
    if (gigabytes := len(source) * float(np.mean(sizes or 0)) / 1e9) > cache_gb:
        raise UserError(
            f"The shards of {source.name} are sorted by class, so a batch would hold few classes. Write them again "
            f"with `pack`, which shuffles them, or give --cache-gb {1.5 * gigabytes:.2g} to read them in random order."
        )
    log.info("The shards of %s are sorted by class, so they are read in random order, which is slower.", source.name)
    return True
