"""A session as the page sees it. Requests come on many threads, and take turns here."""

from __future__ import annotations

import errno
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from imgclsmob_tp.apps.label.class_list import count_classes
from imgclsmob_tp.apps.label.editing import Editor, Outcome, version_of, version_of_losses
from imgclsmob_tp.apps.label.learner import Examples
from imgclsmob_tp.apps.label.notes import Answers
from imgclsmob_tp.apps.label.photos import take_fingerprints
from imgclsmob_tp.apps.label.review import Survey, Suspect, better_first, open_suspects, size_of
from imgclsmob_tp.apps.label.rounds import RANDOM, Offers
from imgclsmob_tp.apps.label.row_cells import earlier_labels
from imgclsmob_tp.apps.label.session import Session
from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.evaluation.reports.pages import shown_path
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log

Json = dict[str, Any]

SCREENFUL = 24
_LEASE_SECONDS = 90  # a tab that has been silent for so long has been closed
_SECONDS_FOR_THE_CACHE = 3  # features that are all in the cache are there by then
_SECONDS_TO_STOP = 30
_WATCH_SECONDS, _PHOTOS_AT_ONCE = 1, 256
_MOST_NEWS = 5
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NotSaved(Exception):
    """The disk did not take a change. The message says why."""


class Workbench:
    def __init__(self, session: Session) -> None:
        self.session, self._store, self._editor = session, session.store, Editor(session.store)
        self._lock, self._reviewing = threading.RLock(), threading.Lock()
        self._screens: dict[str, tuple[float, list[int]]] = {}  # by tab
        self._survey: Survey | None = None
        self._suspects: tuple[object, list[Suspect]] = (None, [])
        self._summary: tuple[object, Json] = (None, {})
        self._watched = -1  # the revision whose photos have their fingerprints
        self._model_problem, self._started = "", time.monotonic()

    @contextmanager
    def embedding(self) -> Iterator[None]:
        """The slow work runs beside the server, and so does the watch on the labels file."""
        threads = [threading.Thread(target=work, daemon=True) for work in (self._prepare, self._watch_file)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.session.embedder.stop.set()
            for thread in threads:
                thread.join(_SECONDS_TO_STOP)

    def _watch_file(self) -> None:
        """What another program writes enters the history even while no page is open."""
        while True:
            with self._lock:
                self._file_problem()
                unknown = self._store.unknown_photos() if self._watched != self._store.revision else []
                self._watched = self._store.revision
            for start in range(0, len(unknown), _PHOTOS_AT_ONCE):
                found = take_fingerprints(self.session.pool.folder, unknown[start : start + _PHOTOS_AT_ONCE])
                with self._lock, suppress(OSError):  # the next action reports a full disk
                    self._store.know_photos(found)
                if self.session.embedder.stop.is_set():
                    return
            if self.session.embedder.stop.wait(_WATCH_SECONDS):
                return

    def _file_problem(self) -> str:
        """Take in the file, or say why that cannot be done."""
        try:
            self._store.refresh()
        except (UserError, OSError) as error:
            return str(error)
        return ""

    def _prepare(self) -> None:
        session = self.session
        try:
            copies = session.find_copies()
            with self._lock:
                self._store.parts.know_copies(copies)
                labelled = [session.pool.index[file] for file in self._store.rows if file in session.pool.index]
            session.embedder.run(first=np.array(labelled, np.int64))
            if session.embedder.is_done and (features := session.embedder.features()):
                survey = Survey.of(session, features)
                with self._lock:
                    self._store.parts.know_copies(copies, survey.duplicates)
                    self._survey = survey
        except Exception as error:  # labelling goes on without the model
            self._model_problem = str(error) or type(error).__name__
            log.warning("There will be no suggestions: %s", error, exc_info=not isinstance(error, UserError | RunError))

    def check_images(self, *images: int | None) -> None:
        if any(image is not None and image >= len(self.session.pool) for image in images):
            raise UserError("There is no such image. Reload the page.")

    def status(self, tab: str = "", images: Sequence[int] = ()) -> Json:
        """`images` are on that tab's screen, and come back as they are now."""
        self.check_images(*images)
        embedder = self.session.embedder
        with self._lock:
            file_problem = self._file_problem()
            self._screens[tab] = (time.monotonic(), list(images))
            state = (self._store.revision, id(self._store.parts.copies), embedder.is_done, len(self.session.unreadable))
            if self._summary[0] != state:
                self._summary = state, self._summarise()
            return self._summary[1] | {
                "embedded": embedder.count,
                "isEmbedded": embedder.is_done,
                "canReview": self._survey is not None,
                "modelProblem": self._model_problem,
                "fileProblem": file_problem,
                "isFileGone": self._store.is_file_gone,
                "news": [*enumerate(self._store.news)][-_MOST_NEWS:],
                "renamings": self._store.renamings,
                "cards": list(map(self._card, images)),
            }

    def _summarise(self) -> Json:
        store, pool = self._store, self.session.pool
        lost = [(file, title) for file, titles in store.lost_labels().items() for title in titles]
        aside = Counter(store.entry(file).aside for file in store.notes.images if file in pool.index)
        columns = [
            {
                "title": column.title,
                "takesSeveral": column.takes_several,
                "hasClasses": column.has_classes,
                "isEditable": column.has_classes and not column.order,
                "classes": [(name, counts[name]) for name in keys],
                "keys": [(name, key) for name, key in keys.items() if key],
            }
            for number, column in enumerate(store.columns)
            for keys, counts in [(store.class_keys(column.title), count_classes(store.rows, number))]
        ]
        return {
            "revision": store.revision,
            "file": shown_path(str(store.file.path)),
            "images": len(pool),
            "labelled": len(store.rows),
            "foreign": len(store.rows.keys() - pool.index.keys()),
            "validation": sum(row.part == VAL for row in store.rows.values()),
            "hasOwnValidation": store.notes.has_own_validation,
            "left": len(self.session.open_images()),
            "skipped": aside["skipped"],
            "discarded": aside["discarded"],
            "missing": len(store.missing),
            "lost": len(lost),
            "turnedBack": sum(store.history.value(*cell) is not None for cell in lost),
            "lostVersion": version_of_losses(store),
            "hasSavedValidation": self.session.has_saved_validation,
            "columns": columns,
            "commands": self.session.next_commands(),
        }

    def _card(self, image: int) -> Json:
        store, file = self._store, self.session.pool.files[image]
        entry = store.entry(file)
        return {
            "image": image,
            "file": file,
            "version": version_of(entry),
            "answers": store.answers(entry.label),
            "confirmed": entry.note.confirmed or {},
            "aside": entry.aside,
            "part": entry.part if entry.label else "",
            "copies": int(np.count_nonzero(store.parts.copies == store.parts.copies[image])) - 1,
        }

    def _offered(self, tab: str, offers: Offers, sought: Answers | None = None) -> Json:
        """An image of the random sample has no suggestion: agreeing with the model would flatter its score."""
        store = self._store
        suggestions = self.session.suggestions([image for image, reason in offers.items() if reason != RANDOM])
        self._screens[tab] = (time.monotonic(), list(offers))
        cards = [
            self._card(image)
            | {"reason": reason, "suggested": {**store.answers(suggestions.get(image)), **(sought or {})}}
            for image, reason in offers.items()
        ]
        return {"cards": cards, "renamings": len(store.renamings)}

    def next_round(self, tab: str, only_sample: bool, passed: Sequence[int], column: int | None) -> Json:
        """If no image lacks a label in that column, the round is for the first column in which some does."""
        self._check_column(column or 0)
        while not (self.session.embedder.is_done or self._model_problem):
            if time.monotonic() > self._started + _SECONDS_FOR_THE_CACHE:
                break
            time.sleep(0.05)
        with self._lock:
            self._store.refresh()
            recent = time.monotonic() - _LEASE_SECONDS
            busy = [
                each
                for other_tab, (at, shown) in self._screens.items()
                if other_tab != tab and at > recent
                for each in shown
            ]
            for candidate in [None] if column is None else dict.fromkeys([column, *range(len(self._store.columns))]):
                if offers := self.session.next_round(
                    SCREENFUL, with_sample=True, only_sample=only_sample, busy=[*busy, *passed], column=candidate
                ):
                    return self._offered(tab, offers) | {"column": candidate}
            return self._offered(tab, {})

    def more_like(self, tab: str, image: int, passed: Sequence[int], column: int, name: str | None) -> Json:
        """The images are suggested to have the example's class, or the one of its classes that `name` says."""
        self.check_images(image)
        self._check_column(column)
        with self._lock:
            example, label_column = self._card(image), self._store.columns[column]
            names = example["answers"].get(label_column.title) if label_column.has_classes else None
            sought = {label_column.title: [name] if name and name in names else names} if names else None
            offers = self.session.more_like(image, SCREENFUL, passed, column)
            return self._offered(tab, offers, sought) | {"example": example}

    def _check_column(self, column: int) -> None:
        if column >= len(self._store.columns):
            raise UserError("There is no such target. Reload the page.")

    def browse(self, column: int, name: str | None, aside: str, page: int) -> Json:
        """The images that are set aside, or those of one class; without a name, all that the column labels."""
        self._check_column(column)
        with self._lock:
            store, index = self._store, self.session.pool.index
            if aside:
                files = [file for file in store.notes.images if store.entry(file).aside == aside]
            else:
                answers = {file: row.label[column] for file, row in store.rows.items()}
                files = [
                    file for file, answer in answers.items() if answer is not None and (name is None or name in answer)
                ]
                if not store.columns[column].has_classes:
                    files.sort(key=lambda file: -float((answers[file] or ("0",))[0]))
            return _page_of([index[file] for file in reversed(files) if file in index], page, self._card)

    def history(self, page: int) -> Json:
        """The images that have had other labels, with those labels. The lost ones come first, and then the latest."""
        with self._lock:
            store, index, lost = self._store, self.session.pool.index, self._store.lost_labels()
            earlier = earlier_labels(store.columns, store.history)
            files = [file for file in earlier if file in index and file not in store.missing]
            files.sort(key=lambda file: (file in lost, earlier[file][0].order), reverse=True)

            def card(image: int) -> Json:
                file = self.session.pool.files[image]
                found = [
                    event._asdict() | {"isLost": lost.get(file, {}).get(event.title) == event.answer}
                    for event in earlier[file]
                ]
                return self._card(image) | {"earlier": found}

            return _page_of([index[file] for file in files], page, card)

    def class_samples(self, count: int) -> Json:
        """For each column and class, the images that were labelled last."""
        with self._lock:
            index, found = self.session.pool.index, [dict[str, list[int]]() for _ in self._store.columns]
            for file, row in reversed(self._store.rows.items()):
                for examples_by_class, answer in zip(found, row.label, strict=True):
                    for name in answer or ():
                        if len(examples_by_class.setdefault(name, [])) < count and file in index:
                            examples_by_class[name].append(index[file])
            return {"samples": [list(by_class.items()) for by_class in found]}

    def quality(self) -> Json:
        with self._lock:
            return {"columns": self.session.quality()}

    def review(self, refit: bool) -> Json:
        """A screenful of each kind of finding, and their counts. Only `refit` looks at the labels anew."""
        if not (survey := self._survey):
            raise UserError("The review starts once all images are embedded and compared.")
        with self._reviewing:  # labels can be saved while the heads are fitted
            with self._lock:
                columns, features = self._store.columns, survey.features
                answers = [self.session.answers(features, number) for number in range(len(columns))]
            if refit and self._suspects[0] != answers:
                examples = [
                    Examples.of(column, features.vectors, each) for column, each in zip(columns, answers, strict=True)
                ]
                self._suspects = answers, survey.suspects(examples, answers)
        with self._lock:
            suspects = open_suspects(self._suspects[1], self._store)
            pairs, outliers = survey.open_duplicates(self._store), survey.open_outliers(self._store)
            cards = {
                "labels": [
                    self._card(suspect.image) | {"likelier": {columns[suspect.column].title: suspect.likelier}}
                    for suspect in suspects[:SCREENFUL]
                ],
                "duplicates": list(map(self._pair_card, pairs[:SCREENFUL])),
                "outliers": list(map(self._card, outliers[:SCREENFUL])),
            }
            counts = {"labels": len(suspects), "duplicates": len(pairs), "outliers": len(outliers)}
            return {"cards": cards, "counts": counts, "renamings": len(self._store.renamings)}

    def _pair_card(self, pair: tuple[int, int]) -> Json:
        """The card of the image to discard. Its twin is the better one."""
        sizes = {image: size_of(self.session, image) for image in pair}
        twin, card = (
            self._card(image) | {"size": sizes[image]._asdict()} for image in better_first(self._store, sizes)
        )
        return card | {"twin": twin}

    def act(self, action: Callable[[Editor], Outcome], tab: str, images: Sequence[int]) -> Json:
        """It returns only once the change is on the disk."""
        self.check_images(*images)
        with self._lock, self._saving():
            outcome, index = action(self._editor), self.session.pool.index
            done = {"action": outcome.action, "changed": len(outcome.files), "refused": len(outcome.refused)}
            changed = {index.get(file) for file in outcome.files}.intersection(images)
            return done | {"changedImages": list(changed), "status": self.status(tab, images)}

    def make_file_ready(self, tab: str = "", images: Sequence[int] = ()) -> Json:
        """Before the commands that train on the file are shown. The status says if the file cannot be read."""
        with self._lock, self._saving():
            if not self._file_problem():
                self._store.make_file_ready()
            return self.status(tab, images)

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Make room on that disk" if error.errno in _FULL else "Mend that"
            reason = "The disk is full" if error.errno in _FULL else error.strerror
            raise NotSaved(f"{reason}, so {self._store.file.path} is as it was. {remedy}, and try again.") from None

    def mark_unreadable(self, image: int) -> None:
        with self._lock:
            self.session.unreadable.add(image)

    def outcome(self) -> Json:
        """What `--json` writes."""
        with self._lock:
            store = self._store
            try:
                store.refresh(with_photos=True)
                if store.is_edited or store.is_file_gone:
                    store.make_file_ready()
                store.save_notes()
            except (UserError, OSError) as error:
                log.warning(
                    "%s Every label is in %s, and the next start takes it from there.", error, store.history.path
                )
            summary = self._summarise()
        counts = {key: summary[key] for key in ("images", "labelled", "validation", "skipped", "discarded")}
        return {"labels": str(self._store.file.path), **counts, "commands": summary["commands"]}


def _page_of(images: Sequence[int], page: int, card: Callable[[int], Json]) -> Json:
    page = max(0, min(page, (len(images) - 1) // SCREENFUL))
    cards = list(map(card, images[page * SCREENFUL : (page + 1) * SCREENFUL]))
    return {"cards": cards, "total": len(images), "page": page, "pages": -(-len(images) // SCREENFUL)}
