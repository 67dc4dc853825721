"""Saying what was read, so that a wrong guess is seen before it is trained on."""

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.logs import counted, printable

_CLASSES_SHOWN = 5


def describe(source: Source) -> str:
    """One line: the layout, its columns, and the first classes with their counts. It reads no image or shard."""
    counts = source.class_counts()
    if counts is None:
        names = list(source.classes)
        shown = names[:_CLASSES_SHOWN]
    else:
        used = np.setdiff1d(np.flatnonzero(counts), source.targets.bins).astype(int).tolist()
        names = [source.classes[index] for index in used]
        shown = [f"{source.classes[index]} ({counts[index]:,})" for index in used[:_CLASSES_SHOWN]]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    if counts is not None:
        facts = source.targets.label_facts(source.labels.values)
        for name, summary in facts.get("numbers", {}).items():
            more += "; {} from {min:.9g} to {max:.9g}, median {median:.9g}".format(name, **summary)
        for name, count in facts.get("missing_labels", {}).items():
            more += f"; {counted(count, 'image')} with no {name}" * bool(count)
        if "labels_per_image" in facts:
            without = counted(facts["without_labels"], "image")
            more += f"; {facts['labels_per_image']:.1f} labels an image, and {without} with none"
    if source.groups is not None:
        more += f"; {len(np.unique(source.groups)):,} groups"
        more += f" by {source.details.grouping.title or 'path'}" if source.details.grouping else ""
    classes = f"; classes {', '.join(shown) or 'not yet read'}" if shown or not source.targets.bins else ""
    return printable(source.layout + classes + more)
