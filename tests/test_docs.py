"""The manual's links lead somewhere, its commands can be read, and its generated pages are current."""

import ast
import re
import runpy
import shlex
from functools import cache

import pytest

import imgclsmob_tp
import model_zoo
from imgclsmob_tp.cli.commands import COMMANDS, parser_for
from imgclsmob_tp.config import SETTINGS
from tests.support import ROOT, commands_in

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# Flags of other programs, and one that is gone.
OTHER_FLAGS = {"distributed.md": {"--exclusive"}, "upgrading.md": {"--int8"}}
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
def test_every_flag_in_the_text_exists(page):
    flags = {flag for name in COMMANDS for flag in parser_for(name)._option_string_actions}
    named = re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(re.findall(r"`[^`]+`", prose(page))))
    assert set(named) - flags - OTHER_FLAGS.get(page.name, set()) == set()


@each_page
def test_every_script_test_and_make_target_that_is_named_exists(page):
    text, makefile = page.read_text(), (ROOT / "Makefile").read_text()
    paths = re.findall(r"(?<![\w/.])(?:benchmarks|tests|tools|examples|configs)/[\w/]+(?:\.\w+)?", text)
    assert [path for path in paths if not any((root / path).exists() for root in (ROOT, ROOT / "imgclsmob_tp"))] == []
    targets = re.findall(r"(?:^|`)make ([a-z-]+)", re.sub(r"\n(?!make [a-z-]+(  | [A-Z]|\n))", " ", text), re.MULTILINE)
    assert [target for target in targets if f"\n{target}:" not in makefile] == []


@each_page
def test_every_python_example_parses_and_uses_public_names(page):
    for code in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if page.name != "api.md":  # its blocks are signatures
            ast.parse(code)
        for package in (imgclsmob_tp, model_zoo):
            assert set(re.findall(rf"\b{package.__name__}\.(\w+)", code)) <= set(package.__all__)


def test_every_page_that_code_and_configs_name_exists():
    folders = ("imgclsmob_tp", "model_zoo", "benchmarks", "configs", "examples", "tests", "tools")
    suffixes = (".py", ".yaml", ".ipynb", ".html", ".js", ".md")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    broken = [
        (str(path), name, anchor)
        for path in [*files, ROOT / "Makefile", *ROOT.glob("*.py")]
        for name, anchor in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", path.read_text())
        if not (ROOT / name).exists() or (anchor and anchor not in anchors(ROOT / name))
    ]
    assert broken == []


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
