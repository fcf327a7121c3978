"""Whatever gets stored is in the manual."""

import importlib
import re
import tarfile

import duckdb

from lakehouse.core.columns.raw import BOOKKEEPING, Reading
from lakehouse.core.columns.schema import Record
from lakehouse.lake.manifest import CleanManifest
from lakehouse_tests.docs.manual import DOCS, ROOT
from lakehouse_tests.stored import archives

ARCHIVE = max(archives.FOLDER.glob("*-duckdb.tar.xz"))


def missing_from(page, names):
    code = " ".join(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))
    return sorted(set(names) - set(re.findall(r"\w+", code)))


def descendants(model):
    return {each for child in model.__subclasses__() for each in (child, *descendants(child))}


def test_every_stored_field_is_described():
    for path in ROOT.glob("lakehouse/**/*.py"):
        if re.search(r"(?m)^class \w+\((Record|Versioned|\w*Manifest)\)", path.read_text()):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    records = descendants(Record) - descendants(CleanManifest)  # Those exist only in memory.
    records = {each for each in records if ".portal." not in each.__module__}  # Those are in no lake.
    assert len(records) > 15
    for record in records:
        page = "warehouses.md" if record.__module__.startswith("lakehouse.destinations.sql") else "lake.md"
        assert missing_from(page, record.model_fields) == [], f"{page} lacks these fields of {record}"
    assert missing_from("lake.md", [*BOOKKEEPING, *Reading]) == []


def test_every_folder_of_the_lake_is_described():
    with tarfile.open(ARCHIVE) as archive:
        folders = {name.split("/")[1] for name in archive.getnames() if name.startswith("lake/")}
    assert "raw" in folders
    assert missing_from("lake.md", folders) == []


def test_the_warehouse_s_own_tables_are_described(tmp_path):
    archives.unpack(ARCHIVE, tmp_path)
    with duckdb.connect(tmp_path / "warehouse.duckdb") as warehouse:
        columns = warehouse.sql(
            "SELECT table_name, column_name FROM information_schema.columns "
            "WHERE table_schema = '_lakehouse' AND NOT regexp_matches(table_name, '^(marks|superseded)_')"
        ).fetchall()
    assert ("loads", "ds") in columns
    assert missing_from("warehouses.md", {name for pair in columns for name in pair}) == []
