"""All the images that an audit looks at: the labelled parts, and then the images without a label."""

from collections.abc import Mapping

from imgclsmob_tp.data.concatenation import Chain, Concatenation
from imgclsmob_tp.data.part_names import UNLABELLED
from imgclsmob_tp.data.source import Labels, Source
from imgclsmob_tp.targets.targets import Targets


class AuditedImages(Chain):
    def __init__(self, parts: Mapping[str, Source], name: str) -> None:
        super().__init__(list(parts.values()), name)
        own = [source for part, source in parts.items() if part != UNLABELLED]
        self.labelled = Concatenation(own, name) if own else None
        self.has_labelled_parts = len(own) > 1
        self.labelled_count = sum(map(len, own))
        self.labels = Labels.none(len(self))  # they mean nothing: `labelled` has the real ones

    @property
    def targets(self) -> Targets:
        return self.parts[0].targets

    def label_names_for(self, index: int, target: int) -> tuple[str, ...]:
        return self.labelled.label_names_for(index, target) if self.labelled and index < self.labelled_count else ()
