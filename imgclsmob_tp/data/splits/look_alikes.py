"""The files of a source that show one picture: rescaled, recompressed, converted, or mirrored under the same label."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.likeness import close_looks, difference_of_copies, look_distances, mirrored
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.splits.hashes import (
    cached_rows,
    can_compare_looks,
    can_hash_all_images,
    content_hashes,
    looks_of,
    text_hashes,
)
from imgclsmob_tp.data.splits.units import Pairs, copies_in, first_of_each, joined
from imgclsmob_tp.data.views import Chain
from imgclsmob_tp.formats.record import no_looks

# Pixels are compared within the first distance between looks. A record has no pixels, so it asks for the second.
_MOST_SIGNS, _MOST_LEVELS = 26, 8
_RECOGNISED = (14, 3)
# An image with this many brighter or darker near-twins is one of a kind that is all alike, as solar cells are.
# Different images of such a kind can be as close as a poor copy, so only a good copy counts there.
_CROWD, _MOST_DIFFERENCE_IN_CROWD = 2, 0.25
_CROWDED_SHARE = 0.1  # with so many such images, the whole source is of that kind
_ROUNDS, _LEAST_YIELD = 3, 0.05
_MOST_COPIES, _MOST_CLASSES = 8, 10
_VERDICT, _COMPARED = np.dtype([("known", "u1"), ("difference", "<f4")]), 2


class LookAlikes(NamedTuple):
    firsts: np.ndarray  # for each sample, the first that shows its picture
    # For each sample, its look if that is unlike every other picture's, and else zeros. Among forms or solar cells, a
    # look alone would take new images for known ones.
    distinct_looks: np.ndarray  # without rows, if there are too many samples to compare


def same_pictures(source: Source, near: Pairs = ()) -> np.ndarray:
    """For each sample, the first of its copies and look-alikes."""
    firsts = [find_look_alikes(source).firsts] if can_hash_all_images(source) else []
    return joined([*firsts, copies_in(source, near)])


def find_look_alikes(source: Source) -> LookAlikes:
    """The result depends neither on the samples' names nor on their order."""
    if not can_compare_looks(source):
        return LookAlikes(_firsts(content_hashes(source), content_hashes(source)), no_looks())
    looks, hashes = looks_of(source), content_hashes(source)
    _, files, file_of_sample = np.unique(hashes, return_index=True, return_inverse=True)
    pairs, is_mirrored, levels = _candidates(looks[files])
    is_open = levels <= _MOST_LEVELS
    is_crowded = np.bincount(pairs[~is_open].ravel(), minlength=len(files)) >= _CROWD
    rivals = pairs[is_open & ~is_mirrored]
    for row in np.flatnonzero(is_open & is_mirrored):  # a mirror image under another label tells left from right
        is_open[row] = len({_label(source, index) for index in files[pairs[row]].tolist()}) == 1
    limits = np.where(is_crowded | (is_crowded.mean() >= _CROWDED_SHARE), _MOST_DIFFERENCE_IN_CROWD, np.inf)
    pictures = _confirmed(source, files, hashes[files], limits, pairs[is_open], is_mirrored[is_open])
    # Half a class of one picture is a fixed camera's ordinary view, and a split must be able to cut it.
    most = max(_MOST_COPIES, len(files) / (2 * np.clip(len(source.classes), 1, _MOST_CLASSES)))
    pictures = np.where(np.bincount(pictures)[pictures] > most, np.arange(len(files)), pictures)
    is_crowded[rivals[pictures[rivals[:, 0]] != pictures[rivals[:, 1]]]] = True
    looks[is_crowded[file_of_sample]] = 0
    return LookAlikes(_firsts(pictures[file_of_sample], hashes), looks)


def _firsts(pictures: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A file that cannot be read is like no other."""
    return np.where(hashes == 0, np.arange(len(hashes)), first_of_each(pictures))


def looks_like_any(source: Source, known: np.ndarray) -> np.ndarray:
    """For each sample, whether it has one of the `distinct_looks` that a record keeps."""
    if not len(known) or not can_compare_looks(source):
        return np.zeros(len(source), bool)
    looks, places = np.unique(looks_of(source), axis=0, return_inverse=True)
    pairs = close_looks(np.vstack([looks, known]), *_RECOGNISED)
    is_known = np.isin(np.arange(len(looks)), pairs[pairs[:, 1] >= len(looks), 0]) & looks.any(axis=1)
    return is_known[places.ravel()]


def _candidates(looks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of rows with close signs, the most alike first; whether one is mirrored; and how far their tones differ."""
    rows = np.flatnonzero(looks.any(axis=1))
    views = np.vstack([looks[rows], mirrored(looks[rows])])
    found = close_looks(views, _MOST_SIGNS)
    signs, levels = look_distances(views[found[:, 0]], views[found[:, 1]])
    sides, places = np.divmod(found, max(1, len(rows)))
    pairs, is_mirrored = np.sort(rows[places], axis=1), sides[:, 0] != sides[:, 1]
    kept = np.unique(pairs @ [2**32, 2] + is_mirrored, return_index=True)[1]  # mirroring both gives the pair again
    kept = kept[np.argsort(signs[kept] + levels[kept], kind="stable")]
    kept = kept[pairs[kept, 0] != pairs[kept, 1]]
    return pairs[kept], is_mirrored[kept], levels[kept]


def _confirmed(
    source: Source,
    files: np.ndarray,
    hashes: np.ndarray,
    limits: np.ndarray,
    pairs: np.ndarray,
    is_mirrored: np.ndarray,
) -> np.ndarray:
    """For each file, the first with its picture. A round compares a spanning tree, so under one pair for each file."""
    pictures, is_untried = np.arange(len(files)), np.ones(len(pairs), bool)
    for _ in range(_ROUNDS):
        ends = np.sort(pictures[pairs], axis=1)
        if not len(waiting := np.flatnonzero(is_untried & (ends[:, 0] != ends[:, 1]))):
            break
        from scipy.sparse import (  # here, since most data has no candidates, and SciPy is slow to load
            coo_array,
            csgraph,
        )

        waiting = waiting[np.unique(ends[waiting] @ [2**32, 1], return_index=True)[1]]
        graph = coo_array((waiting + 1.0, tuple(ends[waiting].T.astype(np.int32))), shape=(len(files), len(files)))
        chosen = np.sort(csgraph.minimum_spanning_tree(graph).data).astype(np.int64) - 1
        differences = _compare(source, files[pairs[chosen]], hashes[pairs[chosen]], is_mirrored[chosen])
        is_same = differences < limits[pairs[chosen]].min(axis=1)
        pictures, is_untried[chosen] = joined([pictures], pairs[chosen[is_same]]), False
        if is_same.mean() < _LEAST_YIELD:
            break
    return pictures


def _compare(source: Source, pairs: np.ndarray, hashes: np.ndarray, is_mirrored: np.ndarray) -> np.ndarray:
    def verdict(row: int) -> tuple[int, float]:
        with suppress(UnreadableImage):
            first, second = (EncodedImage(source.read(index)) for index in pairs[row].tolist())
            return _COMPARED, difference_of_copies(first, second, is_mirrored[row])
        return 0, np.inf

    keys = text_hashes(map(str, zip(hashes.tolist(), is_mirrored.tolist(), strict=True)))
    return cached_rows("pairs", keys, _VERDICT, _COMPARED, verdict, f"the look-alikes in {source.name}")["difference"]


def _label(source: Source, index: int) -> tuple[str, ...]:
    if isinstance(source, Chain):
        number = source.part_number(index)
        return _label(source.parts[number], index - source.starts[number])
    return source.label_names(index)
