"""Whatever happens to a labels file, no label is lost and none is invented.

Two tabs, a spreadsheet, a file manager and kills take random turns. A label belongs to a photo, which the test knows
by its bytes, and it reads the file with nothing but the csv module.
"""

import csv
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from imgclsmob_tp import Config
from imgclsmob_tp.apps.label import history, labels_file, notes
from imgclsmob_tp.apps.label.editing import Edit
from imgclsmob_tp.apps.label.label import resolve_request
from imgclsmob_tp.apps.label.photos import take_fingerprints
from imgclsmob_tp.apps.label.session import Session
from imgclsmob_tp.apps.label.workbench import Workbench
from imgclsmob_tp.runtime.errors import UserError
from tests.support import write_image
from tests.workflows.labelling.support import rows

LABELS, PHOTOS = Path("labels.csv"), 8
TARGETS = "label;size:number"
OTHER_FLAGS = [{}, {"target": "label"}, {"target": "size:number"}, {"target": TARGETS}]
CONTRARY_FLAGS = [{"multi_label": True}, {"target": "label;size:grade"}, {"target": "label:number"}]


class Killed(BaseException):
    pass


class World:
    def __init__(self, seed, backbone, monkeypatch):
        self.random, self.backbone = random.Random(seed), backbone
        paths = [write_image(Path(f"photos/{number}.png"), seed=number) for number in range(PHOTOS)]
        self.photo_of = {path.read_bytes(): number for number, path in enumerate(paths)}
        self.deleted, self.copies, self.count = [], [], 0
        self.entered, self.ever_in_file, self.waiting = set(), set(), {}  # cells, as (photo, title) and a value
        self.titles = {"label": "label", "size": "size"}
        self.writes_left = None
        for module, name in ((history, "append_lines"), (notes, "write_text"), (labels_file, "atomic_write")):
            monkeypatch.setattr(module, name, self.mortal(getattr(module, name)))
        self.start({"target": TARGETS})

    def mortal(self, write):
        def call(path, *arguments):
            if self.writes_left == 0:
                if path.suffix == ".history" and self.random.random() < 0.5:
                    with path.open("a") as file:
                        file.write('{"by": "pa')
                raise Killed
            self.writes_left = self.writes_left and self.writes_left - 1
            return write(path, *arguments)

        return call

    def start(self, flags=None):
        flags = self.random.choice(OTHER_FLAGS) if flags is None else flags
        if (
            not all(any(row.get(title) for row in rows()) for title in self.titles.values())
            if LABELS.exists()
            else True
        ):
            flags = {"target": TARGETS}  # flags may drop a target that has no label
        session = Session(resolve_request(Config(data_dir="photos", resume=self.backbone, **flags)), LABELS)
        session.adopt_labels()
        self.bench, self.store = Workbench(session), session.store
        self.tabs, self.actions = [self.look(), self.look()], []

    def look(self):
        return self.bench.status(images=range(len(self.store.pool)))

    def photo(self, file):
        return self.photo_of[Path(file).read_bytes()] if Path(file).exists() else None

    def cells(self):
        found = {
            (self.photo(row["file"]), title): row.get(own, "").replace(",", ".")
            for row in rows()
            for title, own in self.titles.items()
        }
        return {cell: value for cell, value in found.items() if value and cell[0] is not None}

    def value(self, title):
        return self.random.choice("abc") if title == "label" else f"{self.random.randrange(3)}.5"

    def act(self, action):
        outcome = self.bench.act(action, "", [])
        self.actions += [] if outcome["action"] is None else [outcome["action"]]
        return outcome

    def maybe_killed(self, step):
        """Gives whether it was."""
        self.writes_left = self.random.choice([None, None, None, *range(5)])
        try:
            step()
        except Killed:
            self.writes_left = None
            self.start()
            return True
        finally:
            self.writes_left = None
        return False

    def poll(self):
        self.tabs[self.random.randrange(2)] = self.look()

    def label(self):
        """A tab acts on what it saw last, which may be out of date."""
        tab, title = self.random.choice(self.tabs), self.random.choice(list(self.titles))
        card, value, before = self.random.choice(tab["cards"]), self.value(title), self.cells()
        photo, seen = self.photo(card["file"]), len(tab["renamings"])
        edit = Edit(card["image"], card["version"], {title: [value]})
        for own, old, new in self.store.renamings[seen:]:
            value = new if (own, old) == (title, value) else value
        self.entered.add(((photo, title), value))
        outcomes = []
        self.maybe_killed(lambda: outcomes.append(self.act(lambda editor: editor.edit([edit], seen))))
        after = before | {(photo, title): value}
        assert self.cells() in ([before if outcomes[0]["refused"] else after] if outcomes else [before, after])
        if before.get((photo, title)) not in (value, "".join(card["answers"].get(title, ())) or None):
            assert self.cells() == before, "a label that the tab had not seen is overwritten"

    def discard(self):
        card, before = self.random.choice(self.random.choice(self.tabs)["cards"]), self.cells()
        edit, photo = Edit(card["image"], card["version"], aside="discarded"), self.photo(card["file"])
        self.maybe_killed(lambda: self.act(lambda editor: editor.edit([edit])))
        assert self.cells() in (before, {cell: value for cell, value in before.items() if cell[0] != photo})

    def rename_class(self):
        old, new = self.random.sample("abcd", 2)
        self.entered |= {(cell, new) for cell, value in self.entered if value == old}
        before = self.cells()
        with suppress(UserError):
            self.maybe_killed(lambda: self.act(lambda editor: editor.rename_class("label", old, new)))
        assert self.cells() in (before, {cell: new if value == old else value for cell, value in before.items()})

    def undo(self):
        if self.actions:
            for _, old, new in self.store.renamings:  # the images that have got a class since keep it
                self.entered |= {(cell, old) for cell, value in self.entered if value == new}
            number, before = self.actions.pop(self.random.randrange(len(self.actions))), self.cells()
            if self.bench.act(lambda editor: editor.undo(number), "", [])["action"] is None:
                assert self.cells() == before

    def save_from_spreadsheet(self, found, header=None):
        delimiter = self.random.choice(",;")
        header = header or list(dict.fromkeys(["file", *self.titles.values(), *(found[0] if found else ())]))
        with LABELS.open("w", newline="", encoding=self.random.choice(["utf-8", "utf-8-sig"])) as file:
            writer = csv.DictWriter(file, header, delimiter=delimiter)
            writer.writeheader()
            for row in found:
                size = row.get(self.titles["size"], "").replace(",", ".")
                writer.writerow(row | {self.titles["size"]: size.replace(".", ",") if delimiter == ";" else size})

    def notice(self):
        """The server was running, or is started afterwards."""
        if self.random.random() < 0.3:
            content = LABELS.exists() and LABELS.read_bytes()
            self.start()
            assert not content or self.store.missing or content == LABELS.read_bytes()
        assert not self.look()["fileProblem"]

    def edit_outside(self):
        found = {row["file"]: row for row in rows()}
        file, title = str(self.random.choice(sorted(Path("photos").iterdir()))), self.random.choice(list(self.titles))
        if (photo := self.photo(file)) in {own for own, _ in self.waiting}:
            return
        value = self.random.choice([self.value(title), self.value(title), ""])
        found[file] = found.get(file, {"file": file}) | {self.titles[title]: value}
        self.entered.add(((photo, title), value))
        self.save_from_spreadsheet(list(found.values()))
        expected = self.cells()
        self.notice()
        self.bench.make_file_ready()
        assert self.cells() == expected

    def rename_header(self):
        self.count += 1
        before, found, new = self.cells(), rows(), f"kind{self.count}"
        if any(title == "label" for _, title in before):
            old, self.titles["label"], self.copies = self.titles["label"], new, []
            self.save_from_spreadsheet([{new if own == old else own: row[own] for own in row} for row in found])
            self.notice()
            self.bench.make_file_ready()
            assert self.cells() == before

    def open_in_spreadsheet(self):
        self.copies.append(LABELS.read_bytes())

    def save_older_copy(self):
        if self.copies:
            before = self.cells()
            LABELS.write_bytes(self.random.choice(self.copies))
            self.ever_in_file |= self.cells().items()
            self.notice()
            self.act(lambda editor: editor.settle_lost(True))
            assert self.cells().keys() >= before.keys()
            self.waiting = dict.fromkeys(self.waiting)  # the copy may have had other values for them

    def move_file_away(self):
        before = self.cells()
        LABELS.unlink()
        assert self.look()["isFileGone"] == bool(before)
        self.notice()
        if before and not self.store.rows:  # it has been started again
            self.act(lambda editor: editor.settle_lost(True))
        self.bench.make_file_ready()
        self.titles = dict(self.store.file.titles.labels)
        if not LABELS.exists():
            self.save_from_spreadsheet([])
        assert self.cells().items() >= before.items()

    def change_photos(self):
        self.store.know_photos(take_fingerprints(Path(), self.store.unknown_photos()))  # as the server does each second
        before, paths = self.cells(), self.random.sample(sorted(Path("photos").iterdir()), 3)
        contents, kind = (
            [path.read_bytes() for path in paths],
            self.random.choice(["rename", "rotate", "delete", "back"]),
        )
        self.count += 1
        if kind == "rename":
            paths[0].rename(f"photos/new{self.count}.png")
        elif kind == "rotate":
            for path, content in zip(paths, [*contents[1:], contents[0]], strict=True):
                self.put_photo(path, content)
        elif kind == "delete" and len(self.deleted) < 3:
            paths[0].unlink()
            if self.random.random() < 0.5:  # the others move up, as when a folder is numbered anew
                paths[1].rename(paths[0])
            self.deleted.append(contents[0])
            gone = {cell: value for cell, value in before.items() if cell[0] == self.photo_of[contents[0]]}
            before, self.waiting = {cell: before[cell] for cell in before.keys() - gone.keys()}, self.waiting | gone
        elif kind == "back" and self.deleted:
            return self.bring_back()
        self.copies = []  # their paths would now mean other photos
        self.maybe_killed(self.start)
        assert self.cells() == before
        return None

    def bring_back(self):
        self.count += 1
        before, content = self.cells(), self.deleted.pop()
        self.put_photo(Path(f"photos/back{self.count}.png"), content)
        back = {cell: self.waiting.pop(cell) for cell in list(self.waiting) if cell[0] == self.photo_of[content]}
        self.copies = []
        self.maybe_killed(self.start)
        assert self.cells().items() >= {*before.items(), *((cell, own) for cell, own in back.items() if own)}

    def put_photo(self, path, content):
        self.count += 1
        path.write_bytes(content)
        os.utime(path, (self.count, self.count))

    def restart(self):
        before = LABELS.read_bytes()
        if {title for _, title in self.cells()} == set(self.titles):
            with pytest.raises(UserError):
                self.start(self.random.choice(CONTRARY_FLAGS))
        self.start()
        assert LABELS.read_bytes() == before

    def check(self):
        cells = set(self.cells().items())
        assert cells <= self.entered, "a label has been invented"
        self.ever_in_file |= cells
        offered = {
            ((self.photo(card["file"]), own["title"]), *own["answer"])
            for card in self.bench.history(0)["cards"]
            for own in card["earlier"]
        }
        there = {self.photo(path) for path in Path("photos").iterdir()}
        assert {each for each in self.ever_in_file if each[0][0] in there} <= cells | offered, "a label has been lost"


STEPS = {"label": 10, "poll": 6, "discard": 1, "rename_class": 1, "undo": 2, "edit_outside": 3, "rename_header": 0.5}
STEPS |= {"open_in_spreadsheet": 3, "save_older_copy": 2, "move_file_away": 0.5, "change_photos": 3, "restart": 1}


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 100))])
def test_no_label_is_lost_or_invented(seed, backbone, monkeypatch):
    world = World(seed, backbone, monkeypatch)
    for step in world.random.choices(list(STEPS), list(STEPS.values()), k=120):
        print(step)
        getattr(world, step)()
        world.check()
    while world.deleted:
        world.bring_back()
    world.check()
