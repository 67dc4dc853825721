"""`--flip auto`: the flips that are safe for a data set's labels."""

import math

from imgclsmob_tp.data.images.mirroring import MirrorTest
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.logs import log, printable

_FLIPS = {"horizontal": ("horizontal",), "vertical": ("vertical",), "both": ("horizontal", "vertical")}


def with_safe_flips(model: Model, asked: str | None, train: Source) -> Model:
    """A model that is about to learn from `train`. Its record gets the flips that were asked for, or else those of
    its earlier training that keep these labels."""
    if asked not in (None, "auto"):
        return model.with_record(flip=asked)
    wanted = model.record.flip or "horizontal"
    if wanted not in _FLIPS:
        log.info("Images are not mirrored, as %s records --flip none. --flip horizontal mirrors them.", model.label)
        return model
    to_rgb, safe = model.info.preprocessing.to_rgb, []
    tests = [MirrorTest.of(train, to_rgb, three) for three in range(math.ceil(to_rgb.channels / 3))]
    for flip in _FLIPS[wanted]:
        if swapped := next(filter(None, (test.swapped_classes(flip) for test in tests)), None):
            first, second = map(printable, swapped)
            log.info(
                f"A {flip} flip confuses '{first}' with '{second}', so neither training nor --tta uses it. "
                f"To use it anyway, give --flip {wanted}."
            )
        else:
            safe.append(flip)
    return model.with_record(flip=next((name for name, flips in _FLIPS.items() if list(flips) == safe), "none"))
