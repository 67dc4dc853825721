"""What an audit found: for the log, as JSON, as a manifest and as a page."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.data.archives import archive_of
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.part_names import UNLABELLED
from imgclsmob_tp.data.source import GROUP, Strings
from imgclsmob_tp.data.tables.writing import Value, write_manifest
from imgclsmob_tp.evaluation.reports.pages import shown_path, thumbnail, write_page
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.targets.metrics.ranking import rounded
from imgclsmob_tp.tools.audit.audited_images import DUPLICATE_OF, AuditedImages
from imgclsmob_tp.tools.audit.label_errors import LabelDoubts
from model_zoo.pixels import RgbConversion

_LOGGED = 5
_MOST_SHOWN = {"suspects": 240, "small_classes": 60, "duplicates": 90, "outliers": 60}


@dataclass(frozen=True)
class Findings:
    source: AuditedImages
    part_names: list[str]
    doubts: list[LabelDoubts]  # for each target
    duplicates: list[tuple[int, int]]
    copies: np.ndarray  # for each sample, the first of its copies and near-duplicates
    outliers: list[int]
    is_read: np.ndarray

    def to_json(self) -> dict[str, Any]:
        return {
            "images": len(self.source),
            **({UNLABELLED: count} if (count := len(self.source) - self.source.labelled_count) else {}),
            "estimated_wrong_labels": self._estimate,
            "suspects": [self._suspect(*each) for each in self._suspects],
            "small_classes": [
                self._small_class(target, name) | {"files": [*map(self._file, samples)]}
                for target, name, samples in self._small_classes
            ],
            "duplicates": [[self._file(first), self._file(second)] for first, second in self.duplicates],
            "duplicates_across_parts": self._across_parts(),
            "outliers": [self._file(index) for index in self.outliers],
            "unreadable": [self._file(index) for index in np.flatnonzero(~self.is_read).tolist()],
        }

    def log(self) -> None:
        suspects = self._suspects
        if self.source.labelled:
            _log_list(
                f"Doubted labels: {len(suspects):,}. An estimated {self._estimate:,} of all labels are wrong",
                (_in_words(self._suspect(*each)) for each in suspects[:_LOGGED]),
            )
        if small := self._small_classes:
            _log_list(
                f"Classes with too few different images or groups to judge: {len(small):,}. Check their labels by eye",
                (
                    f"{': '.join(self._small_class(target, name).values())}: {first_few(map(self._file, samples))}"
                    for target, name, samples in small[:_LOGGED]
                ),
            )
        _log_list(
            f"Pairs of near-duplicates: {len(self.duplicates):,}, with {self._across_parts():,} across parts",
            (f"{self._file(first)} and {self._file(second)}" for first, second in self.duplicates[:_LOGGED]),
        )
        _log_list(f"Outliers: {len(self.outliers):,}", map(self._file, self.outliers[:_LOGGED]))

    def write_manifest(self, path: Path, archive: tuple[Path, Path] | None) -> None:
        """Every readable image, the most doubted first. The labels are the given ones, so only an edit changes any.

        Training refuses a row without a label, so such images are listed only if no image has a label.
        """
        labelled, has_parts = self.source.labelled, self.source.has_labelled_parts
        groups = labelled.details.columns.get(GROUP) if labelled else None
        scores, names = (
            np.max([each.scores for each in self.doubts], axis=0),
            [each.name for each in self.source.targets],
        )
        notes = dict.fromkeys(self.outliers, "outlier")
        notes |= {index: "small class" for *_, samples in self._small_classes for index in samples}
        order = np.argsort(-scores, kind="stable")
        order = order[order < len(labelled or self.source)]
        header = [
            "file",
            *(column for name in names for column in (name or "label", f"{name}_suggested" if name else "suggested")),
        ]
        header += ["score", DUPLICATE_OF, "note"]
        header += [name for name, is_there in (("split", has_parts), ("group", groups)) if is_there]

        def row(index: int) -> list[Value]:
            original = "" if self.copies[index] == index else Path(self._origins[self.copies[index]])
            cells: list[Value] = [Path(self._origins[index])]
            for target, doubts in enumerate(self.doubts):
                label_and_suggestion = self.source.label_names_for(index, target), doubts.suggestions.get(index, ())
                cells += (
                    map("".join, label_and_suggestion) if names[target] else label_and_suggestion
                )  # a named target's cell may be a number
            cells += [f"{scores[index]:.4f}", original]
            cells += [notes.get(index, ""), *([self._part(index)] if has_parts else [])]
            return [*cells, groups.texts[groups.codes[index]]] if groups else cells

        rows = map(row, order[self.is_read[order]].tolist())
        write_manifest(path, header, rows, self.source.classes, archive[1] if archive else None)
        if unreadable := np.count_nonzero(~self.is_read):
            log.warning("Images that cannot be read, and are left out of %s: %d. --json lists them.", path, unreadable)
        log.info(
            f"{'Edit' if labelled else 'Fill in'} the labels in %s, then train or probe with %s",
            path,
            manifest_flags(self.source, path, archive),
        )

    def write_report(self, path: Path, to_rgb: RgbConversion) -> None:
        def card(index: int, target: int = 0) -> dict[str, Any]:
            picture = thumbnail(EncodedImage(self.source.read(index), to_rgb).decode())
            return self._suspect(index, target) | {"picture": picture, "part": self._part(index)}

        set_apart = [(index, target) for target, _, samples in self._small_classes for index in samples]
        write_page(
            path,
            "audit.html",
            data=self.source.name,
            found=self.to_json(),
            has_parts=len(self.part_names) > 1,
            suspects=[card(*each) for each in self._suspects[: _MOST_SHOWN["suspects"]]],
            small_classes=[card(*each) for each in set_apart[: _MOST_SHOWN["small_classes"]]],
            set_apart=set_apart,
            duplicates=[(card(first), card(second)) for first, second in self.duplicates[: _MOST_SHOWN["duplicates"]]],
            outliers=[card(index) for index in self.outliers[: _MOST_SHOWN["outliers"]]],
        )
        log.info("The report is in %s.", path)

    @property
    def _estimate(self) -> int:
        return sum(each.estimate for each in self.doubts)

    @cached_property
    def _suspects(self) -> list[tuple[int, int]]:
        """Each doubted label's sample and target, the likeliest first."""
        found = [(index, target) for target, each in enumerate(self.doubts) for index in each.suspects]
        return sorted(found, key=lambda pair: -self.doubts[pair[1]].scores[pair[0]])

    @cached_property
    def _small_classes(self) -> list[tuple[int, str, list[int]]]:
        """The target, the name and the samples of each class that was not judged."""
        return [(target, *each) for target, doubts in enumerate(self.doubts) for each in doubts.small_classes.items()]

    def _small_class(self, target: int, name: str) -> dict[str, Any]:
        target_name = self.source.targets.members[target].name
        return ({"target": target_name} if target_name else {}) | {"class": name}

    def _suspect(self, index: int, target: int) -> dict[str, Any]:
        doubts, name = self.doubts[target], self.source.targets.members[target].name
        return {
            "file": self._file(index),
            **({"target": name} if name else {}),
            "label": LABEL_SEPARATOR.join(self.source.label_names_for(index, target)),
            "suggested": LABEL_SEPARATOR.join(doubts.suggestions.get(index, ())),
            "score": rounded(doubts.scores[index]),
        }

    @cached_property
    def _origins(self) -> Strings:
        """A file's path, or a position in a shard. Both end in the image's name."""
        return Strings(self.source.origins())

    def _file(self, index: int) -> str:
        return shown_path(self._origins[index])

    def _part(self, index: int) -> str:
        return self.part_names[self.source.part_number(index)]

    def _across_parts(self) -> int:
        return sum(len({*map(self._part, pair)} - {UNLABELLED}) == 2 for pair in self.duplicates)


def manifest_archive(whole: AuditedImages) -> tuple[Path, Path] | None:
    """The archive that a manifest's paths will lead into, with its folder in the cache. Other places are refused."""
    archives = set()
    for part in whole.parts:
        if not (file := next((path for path in map(Path, islice(part.origins(), 100)) if path.is_file()), None)):
            raise UserError(f"--csv lists image files, and the images of {part.name} are in shards. Use --json.")
        archives.add(archive_of(file))
    if len(archives) > 1:
        raise UserError("--csv lists the images of one archive, or files on the disk. Unpack the archives first.")
    return archives.pop()


def manifest_flags(whole: AuditedImages, path: Path, archive: tuple[Path, Path] | None) -> str:
    """The flags that read the manifest of those images."""
    flags = ["--train-data", str(path), *(["--image-root", shown_path(str(archive[0]))] if archive else [])]
    flags += ["--split-column", "split"] if whole.has_labelled_parts else ["--val-fraction", "0.2"]
    grouping = whole.parts[0].details.grouping  # groups that were found are found again, and the flag is stricter
    flags += ["--group-column", "group"] if whole.labelled and grouping and grouping.is_asked else []
    return shlex.join([*flags, *whole.targets.manifest_flags])


def _in_words(suspect: dict[str, Any]) -> str:
    return "{file}: {0}{label}, more like {suggested}".format(
        f"{suspect['target']} " if "target" in suspect else "", **suspect
    )


def _log_list(title: str, lines: Iterable[str]) -> None:
    shown = [f"  {printable(line)}" for line in lines]
    log.info("%s", "\n".join([f"{title}:" if shown else f"{title}.", *shown]))
