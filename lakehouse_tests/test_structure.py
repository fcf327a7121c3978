"""Imports point one way, and Dagster stays in one folder."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

from lakehouse.registry import SOURCES

PACKAGE = Path(__file__).resolve().parents[1] / "lakehouse"
# A folder imports only from those before it.
FOLDERS = """core config lake transform sources privacy destinations steps discovery demo pipeline insight
orchestration api portal cli""".split()  # noqa: SIM905
# A module beside the folders imports from none of them, or from those up to the one given here.
REACH = {
    "registry.py": "destinations",  # It names readers and engines, and imports one only when asked.
    "hiding.py": "config",
    "definitions.py": "orchestration",
    "__init__.py": "api",
}
PRIVATE_DAGSTER = {"orchestration/compat.py"}


def imports(path, package):
    """The modules that a file imports, or names in text to be imported later."""
    inside = ".".join(path.relative_to(package.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), inside)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and str(node.value).startswith("lakehouse."):
            module, colon, _ = node.value.partition(":")
            yield from [module] if colon else []


def wrong_imports(package):
    for path in sorted(package.rglob("*.py")):
        place = path.relative_to(package)
        own = place.parts[0] if len(place.parts) > 1 else REACH.get(place.name)
        later = FOLDERS[FOLDERS.index(own) + 1 :] if own else FOLDERS
        for name in imports(path, package):
            root, second, *_ = *name.split("."), ""
            if root == "lakehouse":
                is_wrong = second in later
            elif root.partition("_")[0] == "dagster" and root != "dagster_pipes":
                is_private = "._" in name and place.as_posix() not in PRIVATE_DAGSTER
                is_wrong = own not in ("orchestration", "api") or is_private
            else:
                is_wrong = False
            if is_wrong:
                yield place.as_posix(), name


def test_imports_point_one_way():
    assert list(wrong_imports(PACKAGE)) == []


def questions_about_type(code):
    """Where code compares a source's `type` or looks it up, or probes for a type's own options."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Compare | ast.Match | ast.Assign | ast.Subscript | ast.Call):
            text = ast.unparse(node)
            names_a_type = ".type " in text and re.search(f"'({'|'.join(SOURCES.built_in)})'", text)
            if isinstance(node, ast.Call):
                probe = r"(get|has)attr\((\S*\.)?config, |isinstance\(\S*config, \w+(Source|Table)\)"
                yield from [text] if re.match(rf"{probe}|\S+\.get\(\S*source\.config\.type", text) else []
            elif re.search(r"source\.config\.type( (==|!=|in|not in) |]|:|$)", text) or (
                isinstance(node, ast.Compare) and names_a_type
            ):
                yield text


def test_no_code_asks_for_a_sources_type():
    files = {path: code for path in PACKAGE.rglob("*.py") if "config" in (code := path.read_text())}
    found = [(path.name, text) for path, code in files.items() for text in questions_about_type(code)]
    assert found == []


@pytest.mark.parametrize(
    "code",
    [
        "table.source.config.type == kind",
        "asked.config.type != 'files'",
        "kind = self._table.source.config.type",
        "KINDS[source.config.type]",
        "KINDS.get(source.config.type)",
        "getattr(table.config, 'parent', None)",
        "isinstance(source.config, SqlSource)",
    ],
)
def test_a_question_about_type_is_found(code):
    assert any(questions_about_type(code))


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("lake/a.py", "import lakehouse.destinations.sql.relations"),
        ("lake/a.py", "from lakehouse import pipeline"),
        ("lake/a.py", "def later():\n    from lakehouse.cli.main import main"),
        ("sources/api/a.py", "from ...destinations import sql"),
        ("config/a.py", "READER = 'lakehouse.sources.python.reader:PythonReader'"),
        ("errors.py", "from lakehouse.config import days"),
        ("pipeline/a.py", "import dagster as dg"),
        ("cli/a.py", "from dagster_postgres import storage"),
        ("orchestration/a.py", "from dagster._core import errors"),
    ],
)
def test_an_import_against_the_direction_is_found(tmp_path, file, code):
    path = tmp_path / "lakehouse" / file
    path.parent.mkdir(parents=True)
    path.write_text(code)
    assert [place for place, _ in wrong_imports(tmp_path / "lakehouse")] == [file]
