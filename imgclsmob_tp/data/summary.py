"""Saying what was read, so that a wrong guess is seen before it is trained on."""

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.outputs import printable

_CLASSES_SHOWN = 5


def describe(source: Source) -> str:
    """One line: the layout, its columns, and the first classes with their counts. It reads no image or shard."""
    if source.labels is None:
        names = list(source.classes)
        shown = names[:_CLASSES_SHOWN]
    else:
        counts = np.bincount(source.labels, minlength=len(source.classes))
        used = np.flatnonzero(counts).tolist()
        names = [source.classes[index] for index in used]
        shown = [f"{source.classes[index]} ({counts[index]:,})" for index in used[:_CLASSES_SHOWN]]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return printable(f"{source.layout}; classes {', '.join(shown) or 'not yet read'}{more}")
