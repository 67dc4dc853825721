"""The samples that must stay on one side of a split: copies of one image, and the members of a group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.options import DUPLICATE_OF
from imgclsmob_tp.data.source import NEAR_COPIES, Column, Source, Strings, first_of_each_origin
from imgclsmob_tp.data.splits.hashes import can_hash_all_images, content_hashes
from imgclsmob_tp.data.views import View

Pairs = Sequence[tuple[int, int]] | np.ndarray


def copies_in(source: Source, near: Pairs = ()) -> np.ndarray:
    """For each sample, the first of its copies: the same file, the same bytes, or a near-duplicate that is known."""
    firsts = [first_of_each_origin(source)]
    if can_hash_all_images(source):
        hashes = content_hashes(source)
        firsts.append(np.where(hashes == 0, np.arange(len(source)), first_of_each(hashes)))
    if column := source.details.columns.get(NEAR_COPIES):
        firsts.append(first_of_each(column.codes))
    return joined(firsts, near)


def first_of_each(values: np.ndarray) -> np.ndarray:
    """For each value, the index of the first that equals it."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def joined(partners: Sequence[np.ndarray], pairs: Pairs = ()) -> np.ndarray:
    """For each sample, the first that a chain of partners and pairs leads to. Each array has a partner for each."""
    samples = np.arange(len(partners[0]))
    links = [np.stack([samples, each], 1)[samples != each] for each in partners]
    ends = np.vstack([*links, np.array(pairs, np.int64).reshape(-1, 2)])
    if not len(ends):
        return samples
    from scipy.sparse import coo_array, csgraph  # here, since most data has no copies, and SciPy is slow to load

    graph = coo_array((np.ones(len(ends), bool), tuple(ends.T)), shape=(len(samples), len(samples)))
    return first_of_each(csgraph.connected_components(graph, directed=False)[1])


def with_near_copies(table: Source) -> Source:
    """Follow a whole table's column `duplicate_of`, so that its parts and subsets still know the near-duplicates."""
    column = table.details.columns.get(DUPLICATE_OF)
    if column is None or not any(column.texts):
        return table
    rows, firsts = {table.key(index): index for index in range(len(table))}, first_of_each(column.codes)
    # Rows that repeat one image stay together even if the user has deleted that image's own row.
    partners = [
        rows.get(text, first) if (text := column.texts[code]) else index
        for index, (code, first) in enumerate(zip(column.codes.tolist(), firsts.tolist(), strict=True))
    ]
    linked, near = View(table), Column(Strings(table.origins()), joined([np.array(partners)]))
    linked.details = replace(table.details, columns={**table.details.columns, NEAR_COPIES: near})
    return linked
