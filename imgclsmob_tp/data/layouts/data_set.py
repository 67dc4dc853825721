"""A data set's parts, opened with advice for whatever is refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from imgclsmob_tp.config.advice import Choice, Undecided, advising
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.layouts.place import Reading
from imgclsmob_tp.data.layouts.resolver import RivalReadings, flags_used
from imgclsmob_tp.data.layouts.specs import contents_of
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import PLAIN_NAMES, TEST, TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import UserError


class DataSet:
    """What a spec names: one source, or parts. Nothing is read before `open`."""

    def __init__(self, spec: str, options: Options) -> None:
        self.spec, self._options, self._contents = spec, options, contents_of(spec, options)

    def has(self, part: str) -> bool:
        return part in self._contents.parts

    def open(self, part: str) -> Source:
        """The part, or all of a data set that has no training or validation part."""
        with advising(self._options.settings):
            try:
                source = self._open(part)
            except Undecided as error:
                if isinstance(error, RivalReadings):
                    error.choices += self._choices(error, part)
                error.choices = [self._beside_other_sources(choice, f"{part}_data") for choice in error.choices]
                raise
            self._check_flags_are_used(source, part)
        return source

    def _beside_other_sources(self, choice: Choice, setting: str) -> Choice:
        """A choice replaces this source alone, where its flag was repeated."""
        specs = getattr(self._options.settings, setting, ())
        if setting not in choice or self.spec not in specs:
            return choice
        return {**choice, setting: tuple(str(choice[setting]) if each == self.spec else each for each in specs)}

    def _choices(self, error: RivalReadings, part: str) -> list[Choice]:
        """Where the other part has the same rivals, each choice settles both."""
        other = VAL if part == TRAIN else TRAIN
        counterparts: Sequence[Reading] = ()
        try:
            if self.has(other) and not getattr(self._options.settings, f"{other}_data", None):
                self._open(other)
        except UserError as second:
            counterparts = second.readings if isinstance(second, RivalReadings) else ()
        choices: list[Choice] = []
        for reading in error.readings:
            alike = [each.spec for each in counterparts if each.layout == reading.layout and each.spec]
            nearest = get_close_matches(reading.spec or "", alike, n=1, cutoff=0)
            if reading.spec and Path(reading.spec) != Path(self.spec):  # that would be read as it is now
                choices.append({f"{part}_data": reading.spec} | {f"{other}_data": spec for spec in nearest})
        return choices

    def _check_flags_are_used(self, source: Source, opened_part: str) -> None:
        """A flag for tables may be meant for another part, such as train.csv beside the class folders of val/."""
        options, settings = self._options, self._options.settings
        options.used_flags.update(flags_used(source, options))
        for part in PLAIN_NAMES if settings else ():
            assert settings is not None
            has_data_dir = part != TEST and ("data_dir" in settings.given or not settings.names_data)
            specs = getattr(settings, f"{part}_data")
            for spec in specs or [settings.data_dir] * has_data_dir:
                if options.table_flags - options.used_flags and (spec, part) != (self.spec, opened_part):
                    other = self if spec == self.spec else DataSet(spec, options)
                    if specs or other.has(part) or (part == TRAIN and other is not self and not other.has(VAL)):
                        options.used_flags.update(flags_used(other._open(part), options))
        if unused := sorted(options.table_flags - options.used_flags):
            given = " and ".join(f"{flag(name)} {getattr(settings, name)}" for name in unused)
            problem = f"{source.name} is read as {source.layout}, which has no use for {given}."
            raise Undecided(f"{problem} Leave that out, or name the table that it is for.", [dict.fromkeys(unused)])

    def _open(self, part: str) -> Source:
        if part in self._contents.parts:
            source = self._contents.parts[part]()
        elif self._contents.whole:
            source = self._contents.whole(part)
        else:
            others = f"has {' and '.join(f'{present}/' for present in self._contents.parts)} but no {part}/"
            remedy = "--val-fraction or --val-data" if part == VAL else f"--{part}-data"
            raise Undecided(
                f"{self.spec} {others if self._contents.parts else f'has no {part} split'}. Add it, or use {remedy}; "
                f"DIR:SPLIT names any split of shards.{self.about_test_part() if part == VAL else ''}",
                [{f"{part}_data": f"{self.spec}:{split}"} for split in self._contents.splits],
            )
        source.inputs += self._contents.archives
        return source

    def read_whole(self) -> DataSet:
        """This data set, with no remote shard left unread when a part is opened."""
        return (
            DataSet(self.spec, replace(self._options, lazy=False))
            if self._options.lazy and "://" in self.spec
            else self
        )

    def about_test_part(self) -> str:
        """A sentence, with a space before it, for when validation is missing. It is empty without a test part."""
        if TEST not in self._contents.parts:
            return ""
        return f" There is a test part: if it has labels, --val-data {self.spec}:{TEST} validates on it."
