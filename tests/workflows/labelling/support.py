import csv
import json
import shlex
from pathlib import Path


def colour(file):
    return Path(file).stem.rpartition("-")[2]


def rows(path="labels.csv"):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        delimiter = ";" if ";" in file.readline() else ","
        file.seek(0)
        return list(csv.DictReader(file, delimiter=delimiter))


def labels(path="labels.csv"):
    return {row["file"]: row["label"] for row in rows(path)}


def probed(cli, command):
    """Runs the command that the page shows, and gives its JSON."""
    program, name, *flags = shlex.split(command)
    assert (program, name) == ("imgclsmob-tp", "probe")
    cli(name, [*flags, "--json", "probe.json", "-j", 0])
    return json.loads(Path("probe.json").read_text())


class Page:
    """What the page's script does, without a browser."""

    def __init__(self, client, token, files=()):
        self.client, self.token, self.files = client, token, files

    def __call__(self, route, status=200, **body):
        response = self.client.post(f"/api/{route}", json=body, headers={"Authorization": f"token {self.token}"})
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.text

    def card(self, file):
        return self("status", images=[self.files.index(file)])["cards"][0]

    def edit(self, cards, status=200, **change):
        return self.edit_each(cards, lambda _: change, status)

    def edit_each(self, cards, change, status=200):
        return self(
            "edit", status, edits=[{key: card[key] for key in ("image", "version")} | change(card) for card in cards]
        )

    def give(self, cards, name=None, status=200):
        return self.edit_each(cards, lambda card: {"answers": {"label": [name or colour(card["file"])]}}, status)

    def label_rounds(self, count):
        for _ in range(count):
            self.give(self("round")["cards"])
