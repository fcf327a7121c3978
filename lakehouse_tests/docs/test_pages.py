"""The manual's links, commands and reference agree with the product."""

import re

import pytest

from lakehouse.cli.main import main
from lakehouse.config import json_schema
from lakehouse_tests.docs import reference
from lakehouse_tests.docs.manual import DOCS, PAGES, ROOT, anchor, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / target).resolve() if target else page, heading


@each_page
def test_links_lead_somewhere(page):
    for target, heading in links(page):
        assert target.exists(), target
        if heading:
            assert heading in map(anchor, re.findall(r"(?m)^#+ .*", target.read_text()))


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in links(readme)} == {readme}


@each_page
def test_the_commands_and_flags_that_a_page_names_exist(page):
    lines = re.findall(r"`(lakehouse [^`]+)`", page.read_text())
    lines += [line for block in blocks(page) if block.language in ("sh", "console") for line in block.lines]
    for name, rest in re.findall(r"(?m)(?:^|\$ |&& |code )lakehouse ([a-z]+)([^#&\n]*)", "\n".join(lines)):
        command = main.get_command(None, name)
        assert command, name
        if command.context_settings.get("ignore_unknown_options"):
            continue  # Its flags are another program's.
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags | {"--help"}, (name, rest)


def test_every_command_is_in_the_manual():
    page = (DOCS / "commands.md").read_text()
    assert [name for name in main.list_commands(None) if f"`{name}" not in page] == []


@pytest.mark.parametrize("kind", ["project", "source", "step"])
def test_every_option_has_a_description(kind):
    schema = getattr(json_schema, f"{kind}_schema")()
    undescribed = [
        f"{model['title']}.{name}"
        for model in (schema, *schema["$defs"].values())
        for name, option in model.get("properties", {}).items()
        if not option.get("description")
    ]
    assert undescribed == [], "Put a docstring under each of these fields."


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.render(), "Run `make docs`."
