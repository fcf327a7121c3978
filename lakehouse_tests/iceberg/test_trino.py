"""Trino, which runs Iceberg's own Java library, reads the tables and writes to them."""

import pyarrow as pa
import pytest

from lakehouse.errors import LakehouseError
from lakehouse_tests.iceberg.trino import trino
from lakehouse_tests.warehouse.feeding import only_on
from lakehouse_tests.warehouse.test_contract import TYPED

pytestmark = [pytest.mark.slow, only_on("bucket")]


def test_trino_shares_the_tables(site, s3, postgres_url):
    site.change_settings(warehouse={"type": "iceberg", "catalog": {"uri": postgres_url}})
    site.tables("kinds", t={"load": "append"}).put(1, pa.record_batch(TYPED))
    site.table(key="id").put(1, [{"id": key, "n": 1, "tags": ["a"]} for key in (1, 2, 3)])
    site.put(2, [{"id": 2, "n": 2.5, "note": "new", "tags": ["b"]}])
    query = "SELECT id, n, note, value FROM s.t JOIN s.t__tags ON _parent_id = t._row_id ORDER BY id"
    with trino(postgres_url, s3) as ask:
        assert ask(query) == [(1, 1, None, "a"), (2, 2.5, "new", "b"), (3, 1, None, "a")]
        for name in TYPED.keys() - {"имя"}:  # Each file is skipped or read by its bounds.
            found = f'SELECT count(*) FROM kinds.t WHERE "{name}" = (SELECT max("{name}") FROM kinds.t)'
            assert ask(found) == [(1,)], name
        values = "exact, born, CAST(clock AS VARCHAR), CAST(wall AS VARCHAR)"
        assert ask(f"SELECT {values} FROM kinds.t WHERE id = 2 AND _ds = DATE '2024-01-01'") == [
            ("9" * 15 + "." + "9" * 23, "9999-12-31", "23:59:59.999999", "9999-12-31 23:59:59.999999")
        ]

        ask("ALTER TABLE s.t EXECUTE optimize")
        site.put(3, [{"id": 3, "n": 3.5, "tags": ["c"]}])
        site.warehouse.maintain([site.source])
        site.warehouse.wipe_deleted_rows(list(site.source.tables.values()))
        expected = [(1, 1, None, "a"), (2, 2.5, "new", "b"), (3, 3.5, None, "c")]
        assert ask(query) == site.sql(query) == expected

        ask("DELETE FROM s.t WHERE id = 1")
        with pytest.raises(LakehouseError, match="Another engine has given s.t delete files"):
            site.put(4, [{"id": 1, "n": 1, "tags": ["a"]}])
        site.rebuild()
        assert ask(query) == site.sql(query) == expected
