"""Files that are in both the training and the validation part."""

from contextlib import suppress

from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import log

_MOST_COMPARED = 200  # pairs of one name and class; `check` compares all images


def warn_of_overlap(train: Source, val: Source) -> None:
    """Finds every file that both parts list, and some copies under the same name. Remote shards stay unread."""
    if train.labels is None or val.labels is None:
        return
    in_val = {origin: index for index, origin in enumerate(val.origins())}
    by_name = {(_file_name(origin), val.label_name(index)): index for origin, index in in_val.items()}
    names = {name for name, _ in by_name}
    shared, compared = set(), 0
    for index, origin in enumerate(train.origins()):
        if origin in in_val:
            shared.add(in_val[origin])
        elif compared < _MOST_COMPARED and (name := _file_name(origin)) in names:
            twin = by_name.get((name, train.label_name(index)))
            if twin is not None:
                compared += 1
                with suppress(UnreadableImage):
                    if train.read(index) == val.read(twin):
                        shared.add(twin)
    if shared:
        log.warning(
            "At least %s of the %s validation images are in both parts, which flatters the error: %s. "
            "`check` lists them all.",
            f"{len(shared):,}",
            f"{len(val):,}",
            first_few(map(val.key, sorted(shared)), 3),
        )


def _file_name(origin: str) -> str:
    return origin.rpartition("/")[2]
