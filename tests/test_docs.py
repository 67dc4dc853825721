"""The manual's links lead somewhere, its commands can be read, and its generated pages are current."""

import re
import runpy
import shlex
from functools import cache

import pytest

from imgclsmob_tp.cli.commands import COMMANDS, parser_for
from imgclsmob_tp.config import SETTINGS
from tests.support import ROOT, commands_in

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@cache
def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_every_command_has_real_flags_with_valid_values(page):
    for name, *arguments in commands_in(page):
        if not {"--help", "--help-all"} & set(arguments):
            for setting, value in parser_for(name).read(arguments).items():
                if setting in SETTINGS and name not in ("pack", "models"):
                    SETTINGS[setting].checked(setting, value)


@each_page
def test_every_script_that_is_named_exists(page):
    named = re.findall(r"python ((?:benchmarks|tools|examples)/\w+\.py)", page.read_text())
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link for link in re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_opens_with_an_example_that_it_can_read(name):
    parser = parser_for(name, f"imgclsmob-tp {name}")
    assert f"imgclsmob-tp {name} {COMMANDS[name].example}".strip() in parser.format_help().split("\n  -")[0]
    parser.read(shlex.split(COMMANDS[name].example))


def test_the_generated_pages_are_current():
    for name, page in runpy.run_path(ROOT / "tools/reference.py")["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == page(), "Run python tools/reference.py"
