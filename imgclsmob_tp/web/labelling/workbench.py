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

from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.evaluation.reports.pages import shown_path
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.workflows.labelling.editing import Editor, Outcome, version_of
from imgclsmob_tp.workflows.labelling.learner import Examples
from imgclsmob_tp.workflows.labelling.review import Survey, Suspect, open_suspects
from imgclsmob_tp.workflows.labelling.rounds import RANDOM, Offers
from imgclsmob_tp.workflows.labelling.session import Session

Json = dict[str, Any]

SCREENFUL = 24
_LEASE_SECONDS = 90  # a tab that has been silent for so long has been closed
_SECONDS_FOR_THE_CACHE = 3  # features that are all in the cache are there by then
_SECONDS_TO_STOP = 30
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
        self._model_problem, self._started = "", time.monotonic()

    @contextmanager
    def embedding(self) -> Iterator[None]:
        """The slow work runs beside the server."""
        thread = threading.Thread(target=self._prepare, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.session.embedder.stop.set()
            thread.join(_SECONDS_TO_STOP)

    def _prepare(self) -> None:
        session = self.session
        try:
            copies = session.find_copies()
            with self._lock:
                self._store.know_copies(copies)
                labelled = [session.pool.index[file] for file in self._store.rows if file in session.pool.index]
            session.embedder.run(first=np.array(labelled, np.int64))
            if session.embedder.is_done and (features := session.embedder.features()):
                survey = Survey.of(session, features)
                with self._lock:
                    self._store.know_copies(copies, survey.duplicates)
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
        embedder, file_problem = self.session.embedder, ""
        with self._lock:
            try:
                self._store.refresh()
            except (UserError, OSError) as error:
                file_problem = str(error)
            self._screens[tab] = (time.monotonic(), list(images))
            state = (self._store.revision, id(self._store.copies), embedder.is_done, len(self.session.unreadable))
            if self._summary[0] != state:
                self._summary = state, self._summarise()
            return self._summary[1] | {
                "embedded": embedder.count,
                "isEmbedded": embedder.is_done,
                "canReview": self._survey is not None,
                "modelProblem": self._model_problem,
                "fileProblem": file_problem,
                "cards": list(map(self._card, images)),
            }

    def _summarise(self) -> Json:
        store, pool = self._store, self.session.pool
        aside = Counter(store.entry(file).aside for file in store.notes.images if file in pool.index)
        columns = [
            {
                "title": column.title,
                "takesSeveral": column.takes_several,
                "hasClasses": column.has_classes,
                "isEditable": column.has_classes and not column.order,
                "classes": list(counts.items()),
            }
            for column, counts in zip(store.columns, store.class_counts(), strict=True)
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
            "lost": len(store.lost_files()),
            "outsideEdits": store.outside_edits,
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
            "aside": entry.aside,
            "part": entry.part if entry.label else "",
            "copies": int(np.count_nonzero(store.copies == store.copies[image])) - 1,
        }

    def _offered(self, tab: str, offers: Offers) -> Json:
        """An image of the random sample has no suggestion: agreeing with the model would flatter its score."""
        suggestions = self.session.suggestions([image for image, reason in offers.items() if reason != RANDOM])
        self._screens[tab] = (time.monotonic(), list(offers))
        return {
            "cards": [
                self._card(image) | {"reason": reason, "suggested": self._store.answers(suggestions.get(image))}
                for image, reason in offers.items()
            ]
        }

    def next_round(self, tab: str, only_sample: bool, passed: Sequence[int]) -> Json:
        while not (self.session.embedder.is_done or self._model_problem):
            if time.monotonic() > self._started + _SECONDS_FOR_THE_CACHE:
                break
            time.sleep(0.05)
        with self._lock:
            self._store.refresh()
            recent = time.monotonic() - _LEASE_SECONDS
            busy = [each for own, (at, shown) in self._screens.items() if own != tab and at > recent for each in shown]
            offers = self.session.next_round(
                SCREENFUL, with_sample=True, only_sample=only_sample, busy=[*busy, *passed]
            )
            return self._offered(tab, offers)

    def more_like(self, tab: str, image: int, passed: Sequence[int]) -> Json:
        self.check_images(image)
        with self._lock:
            return self._offered(tab, self.session.more_like(image, SCREENFUL, passed))

    def browse(self, column: int, name: str | None, aside: str, page: int) -> Json:
        """The images that are set aside, or those of one class; without a name, all that the column labels."""
        if column >= len(self._store.columns):
            raise UserError("There is no such target. Reload the page.")
        with self._lock:
            store, index = self._store, self.session.pool.index
            if aside:
                files = [file for file in store.notes.images if store.entry(file).aside == aside]
            else:
                answers = {file: row.label[column] for file, row in store.rows.items()}
                files = [file for file, own in answers.items() if own is not None and (name is None or name in own)]
                if not store.columns[column].has_classes:
                    files.sort(key=lambda file: -float((answers[file] or ("0",))[0]))
            images = [index[file] for file in reversed(files) if file in index]
            page = max(0, min(page, (len(images) - 1) // SCREENFUL))
            cards = list(map(self._card, images[page * SCREENFUL : (page + 1) * SCREENFUL]))
            return {"cards": cards, "total": len(images), "page": page, "pages": -(-len(images) // SCREENFUL)}

    def class_samples(self, count: int) -> Json:
        """For each column and class, the images that were labelled last."""
        with self._lock:
            index, found = self.session.pool.index, [dict[str, list[int]]() for _ in self._store.columns]
            for file, row in reversed(self._store.rows.items()):
                for own, answer in zip(found, row.label, strict=True):
                    for name in answer or ():
                        if len(own.setdefault(name, [])) < count and file in index:
                            own[name].append(index[file])
            return {"samples": [list(own.items()) for own in found]}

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
                    Examples.of(own, features.vectors, each) for own, each in zip(columns, answers, strict=True)
                ]
                self._suspects = answers, survey.suspects(examples, answers)
        with self._lock:
            suspects = open_suspects(self._suspects[1], self._store)
            pairs, outliers = survey.open_duplicates(self._store), survey.open_outliers(self._store)
            cards = {
                "labels": [
                    self._card(own.image) | {"likelier": {columns[own.column].title: own.likelier}}
                    for own in suspects[:SCREENFUL]
                ],
                "duplicates": [self._card(second) | {"twin": self._card(first)} for first, second in pairs[:SCREENFUL]],
                "outliers": list(map(self._card, outliers[:SCREENFUL])),
            }
            counts = {"labels": len(suspects), "duplicates": len(pairs), "outliers": len(outliers)}
            return {"cards": cards, "counts": counts}

    def act(self, action: Callable[[Editor], Outcome], tab: str, images: Sequence[int]) -> Json:
        """It returns only once the change is on the disk."""
        self.check_images(*images)
        with self._lock:
            try:
                outcome = action(self._editor)
            except OSError as error:
                remedy = "Make room on that disk" if error.errno in _FULL else "Mend that"
                reason = "The disk is full" if error.errno in _FULL else error.strerror
                raise NotSaved(f"{reason}, so {self._store.file.path} is as it was. {remedy}, and try again.") from None
            done = {"action": outcome.action, "changed": len(outcome.files), "refused": len(outcome.refused)}
            return done | {"status": self.status(tab, images)}

    def mark_unreadable(self, image: int) -> None:
        with self._lock:
            self.session.unreadable.add(image)

    def outcome(self) -> Json:
        """What `--json` writes."""
        with self._lock:
            with suppress(UserError, OSError):
                self._store.refresh()
            summary = self._summarise()
        counts = {key: summary[key] for key in ("images", "labelled", "validation", "skipped", "discarded")}
        return {"labels": str(self._store.file.path), **counts, "commands": summary["commands"]}
