"""What a run is given besides its settings, as far as planning it needs to know."""

from __future__ import annotations

from dataclasses import dataclass

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.opened_data import OpenedData
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.targets import Targets

_NO_TARGETS = Targets.of_classes((), multi_label=False)


@dataclass(frozen=True)
class RunInputs:
    train_size: int  # the samples of an epoch
    targets: Targets = _NO_TARGETS  # as the data has them
    train: Source | None = None  # None beside a user's own DataFlow
    val: Source | None = None  # likewise
    unlabelled: Source | None = None  # counted in `train_size`
    val_batches: int = 0  # the length of a user's own validation DataFlow
    data: OpenedData | None = None  # where `train` and `val` come from, and any test part
    history: History | None = None  # known once the run's checkpoint is
    own_model: str | None = None  # the class name of a ModelDesc that is no ImageClassifier
    own_logits: str | None = None  # the class name of an ImageClassifier that overrides `logits`
    own_figure: str | None = None  # the error that a user's inferencer reports, if one does
    has_inferencers: bool = False

    @property
    def classes(self) -> tuple[str, ...]:
        return self.targets.first.classes

    def images(self) -> Source:
        """The images that `--pixel-range auto` and `--resize-mode whole` measure."""
        if not (source := self.train or self.val):
            raise UserError(
                "pixel_range=auto and resize_mode=whole measure a data set, and there are only DataFlows. "
                "Give the range as LOW,HIGH, and the proportions by input_size and input_width."
            )
        return source
