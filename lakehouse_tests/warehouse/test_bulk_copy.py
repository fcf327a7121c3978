"""Large batches, which the engines copy with other settings than small ones."""

import numpy as np
import pyarrow as pa
import pytest

from lakehouse.destinations.sql.warehouse import open_warehouse
from lakehouse.lake.lake import open_lake
from lakehouse_tests.project import D1, D2, ProjectFolder


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_every_row_has_its_bookkeeping_and_no_setting_outlasts_the_copy(request, tmp_path, engine):
    url = {"url": request.getfixturevalue("postgres_url")} if engine == "postgres" else {}
    project = ProjectFolder(tmp_path, warehouse={"type": engine, **url})
    project.source("s", type="files", url="in", tables={"t": {"path": "{ds}.csv"}})
    project.write(f"in/{D1}.csv", "n\n" + "".join(f"{n}\n" for n in range(60_000)))
    project.write(f"in/{D2}.csv", "n\n" + "7\n" * 10_007)

    project.run("--from", D1, "--to", D2)

    by_day = (
        "SELECT _ds, _source, count(*), count(_load_id), count(_loaded_at), max(n) FROM s.t GROUP BY 1, 2"
    )
    expected = [(D1, "s", 60_000, 60_000, 60_000, 59_999), (D2, "s", 10_007, 10_007, 10_007, 7)]
    assert sorted(project.sql(by_day)) == expected
    assert project.sql("SELECT DISTINCT _load_id, _loaded_at FROM s.t WHERE n = 59999") == project.sql(
        f"SELECT DISTINCT _load_id, _loaded_at FROM s.t WHERE _ds = '{D1}'"
    )
    defaults = "SELECT count(column_default) FROM information_schema.columns WHERE table_name = 't'"
    assert project.sql(defaults) == [(0,)]
    project.cli("verify")


def test_duckdb_has_its_threads_back_after_a_large_copy(tmp_path):
    project = ProjectFolder(tmp_path).load()
    with open_warehouse(project, open_lake(project)) as warehouse:
        engine, asked = warehouse._engine, "SELECT current_setting('threads')"
        before = engine.rows(asked)
        with engine.transaction("s"):
            engine.execute("CREATE TABLE t (n BIGINT)")
            rows = [pa.record_batch({"n": np.arange(200_000)})]
            assert engine.copy(engine.relation("main", "t"), rows) == 200_000
        assert engine.rows(asked) == before
