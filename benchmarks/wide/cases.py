"""Each input, and the plain one that it is compared with."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from benchmarks.wide import documents, history, inputs, large, outputs, pages, tables
from benchmarks.wide.bench import SOURCE, Bench, Command, Job, Load
from benchmarks.wide.tables import TABLE

DAY = date(2026, 3, 2)
_NEXT_DAY = DAY + timedelta(1)
_ONE_DAY = [f"run --date {DAY}"]
_ROWS = 1_000_000
_FEWER_ROWS = 200_000
_CELLS = 10_000_000
_TINY_FILES = 10_000
_MISFITS_ONE_IN = 21  # Just under the share at which a day fails.
_YEARS_OF_DAYS = 1_095
_ROWS_A_DAY = 200
_PRICE = {"columns": {"price": "decimal(12,2)"}}
_MERGED = {"key": ["id"], "cursor": "updated_at"}
_ERASED_ID = 7


def _files(where: Mapping[str, str], amount: float, rows: Mapping[str, int], **options: Any) -> Load:
    table = {"path": "{ds}/*", "key": ["id"], **options}
    source = {"type": "files", **where, "settle": "0s", "tables": {TABLE: table}}
    return Load(source, DAY, _ONE_DAY, amount, rows)


def _in_day(folder: Path, name: str) -> Path:
    (folder / str(DAY)).mkdir(exist_ok=True)
    return folder / str(DAY) / name


def _csv(folder: Path, query: str, count: int, **options: Any) -> Load:
    tables.write_csv(query, _in_day(folder, "rows.csv"))
    return _files({"url": str(folder)}, count, {TABLE: count}, **options)


def _sales_csv(folder: Path, count: int, **options: Any) -> Load:
    return _csv(folder, tables.sales(count, DAY), count, **options)


def _cells(bench: Bench, folder: Path, width: int) -> Load:
    count = bench.scaled(_CELLS // width)
    return replace(_csv(folder, tables.measurements(count, width), count), amount=count * width)


def ten_columns(bench: Bench, folder: Path) -> Load:
    return _cells(bench, folder, 10)


def many_columns(bench: Bench, folder: Path) -> Load:
    return _cells(bench, folder, 500)


def _documents(folder: Path, shape: documents.Shape, count: int, **options: Any) -> Load:
    items = documents.write(shape, count, path := _in_day(folder, "documents.jsonl"))
    rows = {TABLE: count, f"{TABLE}__items": items}
    return _files({"url": str(folder)}, path.stat().st_size / 1000, rows, **options)


def regular_documents(bench: Bench, folder: Path) -> Load:
    return _documents(folder, documents.regular, bench.scaled(300_000))


def mixed_field_documents(bench: Bench, folder: Path) -> Load:
    return _documents(folder, documents.one_mixed_field, bench.scaled(300_000))


def irregular_documents(bench: Bench, folder: Path) -> Load:
    return _documents(folder, documents.irregular, bench.scaled(300_000))


def deep_documents(bench: Bench, folder: Path) -> Load:
    count = bench.scaled(170_000)
    load = _documents(folder, documents.deep, count)
    return replace(load, rows={**load.rows, f"{TABLE}__items{'__parts' * 4}": count})


def long_texts(bench: Bench, folder: Path) -> Load:
    return _documents(folder, documents.long_text, bench.scaled(600))


def long_arrays(bench: Bench, folder: Path) -> Load:
    return _documents(folder, documents.long_array, bench.scaled(100))


def masked_documents(bench: Bench, folder: Path) -> Load:
    count, mask = bench.scaled(300_000), {"customer.email": "hash", "customer.name": "redact"}
    load = _documents(folder, documents.regular, count, mask=mask)
    hidden = f"{TABLE} where customer__email not like '%@%' and customer__name = '[redacted]'"
    return replace(load, rows={**load.rows, hidden: count})


def large_csv(bench: Bench, folder: Path) -> Load:
    return _sales_csv(folder, bench.scaled(_ROWS), **_PRICE)


def masked_csv(bench: Bench, folder: Path) -> Load:
    count = bench.scaled(_ROWS)
    load = _sales_csv(folder, count, mask={"email": "hash", "note": "redact"}, **_PRICE)
    return replace(load, rows={f"{TABLE} where email not like '%@%' and note = '[redacted]'": count})


def rejected_rows(bench: Bench, folder: Path) -> Load:
    count = bench.scaled(_ROWS)
    load = _csv(folder, tables.with_misfits(tables.sales(count, DAY), _MISFITS_ONE_IN), count, **_PRICE)
    return replace(load, rows={TABLE: count - len(range(0, count, _MISFITS_ONE_IN))})


def small_csv(bench: Bench, folder: Path) -> Load:
    return _sales_csv(folder, bench.scaled(_FEWER_ROWS))


def workbook(bench: Bench, folder: Path) -> Load:
    count = bench.scaled(_FEWER_ROWS)
    tables.write_workbook(tables.sales(count, DAY), _in_day(folder, "rows.xlsx"))
    return _files({"url": str(folder)}, count, {TABLE: count})


def _tiny_files(bench: Bench, folder: Path, where: Mapping[str, str], put: Callable[..., object]) -> Load:
    rows_each = _FEWER_ROWS // _TINY_FILES
    count = bench.scaled(_TINY_FILES) * rows_each
    contents = tables.split_csv(tables.write_csv(tables.sales(count, DAY), folder / "rows.csv"), rows_each)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(put, (f"{number:06}.csv" for number in range(count // rows_each)), contents))
    return _files(where, count, {TABLE: count})


def tiny_files(bench: Bench, folder: Path) -> Load:
    def put(name: str, content: bytes) -> None:
        _in_day(folder, name).write_bytes(content)

    return _tiny_files(bench, folder, {"url": str(folder)}, put)


def tiny_objects(bench: Bench, folder: Path) -> Load:
    bucket, where = bench.bucket()

    def put(name: str, content: bytes) -> None:
        bucket.client.put_object(Bucket=bucket.bucket, Key=f"{DAY}/{name}", Body=content)

    return _tiny_files(bench, folder, where, put)


def _database(bench: Bench, folder: Path, fill: Callable[[Path], str]) -> Load:
    count = bench.scaled(_ROWS)
    url = fill(tables.write_csv(tables.sales(count, DAY), folder / "rows.csv"))
    return Load({"type": "sql", "url": url, "tables": {TABLE: _MERGED}}, DAY, _ONE_DAY, count, {TABLE: count})


def postgres(bench: Bench, folder: Path) -> Load:
    return _database(bench, folder, lambda rows: tables.fill_postgres(rows, bench.postgres_database()))


def mysql(bench: Bench, folder: Path) -> Load:
    return _database(bench, folder, lambda rows: tables.fill_mysql(rows, bench.mysql_database()))


def sqlite(bench: Bench, folder: Path) -> Load:
    return _database(bench, folder, lambda rows: tables.fill_sqlite(rows, folder / "shop.db"))


def full_table(bench: Bench, folder: Path) -> Load:
    """Loads the first of two copies. The second has another order, and one changed row."""
    count = bench.scaled(500_000)
    changed = f"select * replace (customer + (id = 0)::int as customer) from ({tables.sales(count, DAY)})"
    (following := folder / str(_NEXT_DAY)).mkdir()
    tables.write_csv(f"{changed} order by hash(id)", following / "rows.csv")
    return _sales_csv(folder, count, full=True)


def one_changed_row(bench: Bench, _: Path) -> Command:
    rows = {TABLE: bench.scaled(500_000), f"{TABLE} where _ds = '{_NEXT_DAY}'": 1}
    return Command(full_table, f"run --date {_NEXT_DAY}", rows)


def _days(folder: Path, days: int, rows_a_day: int, load: str) -> Load:
    """Days up to the one before yesterday, so all are sealed. Each key has three versions, each changed."""
    first, count = datetime.now(UTC).date() - timedelta(days + 1), days * rows_a_day
    keys = count // 3
    rows = tables.write_csv(tables.sales(count, first, days, keys), folder / "rows.csv")
    url = tables.fill_sqlite(rows, folder / "shop.db")
    source = {"type": "sql", "url": url, "tables": {TABLE: {**_MERGED, "load": load}}}
    current = {TABLE: count, f"{TABLE} where _valid_to is null": keys} if load == "scd2" else {TABLE: keys}
    return Load(source, first, ["run"], days, current)


def _in_three_runs(bench: Bench, folder: Path, order: Iterable[int]) -> Load:
    length = bench.scaled(30)
    load = _days(folder, 3 * length, 2_000, "scd2")
    starts = [load.start_date + timedelta(part * length) for part in order]
    return replace(load, commands=[f"run --from {day} --to {day + timedelta(length - 1)}" for day in starts])


def backfill(bench: Bench, folder: Path) -> Load:
    return _in_three_runs(bench, folder, (0, 1, 2))


def reverse_backfill(bench: Bench, folder: Path) -> Load:
    return _in_three_runs(bench, folder, (2, 1, 0))


def years(bench: Bench, folder: Path) -> Load:
    return _days(folder, bench.scaled(_YEARS_OF_DAYS), _ROWS_A_DAY, "merge")


def _after(load: Job, line: str) -> Job:
    def job(*_: object) -> Command:
        return Command(load, line)

    job.__name__ = f"{line}_{load.__name__}"
    return job


def _forgetting(load: Job) -> Job:
    def job(bench: Bench, _: Path) -> Command:
        left = {TABLE: bench.result(load).load.rows[TABLE] - 1, f"{TABLE} where id = {_ERASED_ID}": 0}
        return Command(load, f"forget {SOURCE}.{TABLE} --where id={_ERASED_ID} --yes", left)

    job.__name__ = f"forget_{load.__name__}"
    return job


@dataclass(frozen=True)
class Case:
    job: Job
    plain: Job
    unit: str


# `forget` comes last of the commands on a project, since it changes the rows.
CASES = {
    "500-columns": Case(many_columns, ten_columns, "values"),
    "mixed-field": Case(mixed_field_documents, regular_documents, "kB"),
    "irregular": Case(irregular_documents, regular_documents, "kB"),
    "deep": Case(deep_documents, regular_documents, "kB"),
    "1mb-texts": Case(long_texts, regular_documents, "kB"),
    "1mb-arrays": Case(long_arrays, regular_documents, "kB"),
    **{name: Case(job, large_csv, "rows") for name, job in large.HUGE.items()},
    **{
        f"checks-{kind}": Case(large.CHECKED[kind], large.CHECKED["none"], "rows")
        for kind in ("unique", "figures")
    },
    "tiny-files": Case(tiny_files, small_csv, "rows"),
    "tiny-files-s3": Case(tiny_objects, small_csv, "rows"),
    "workbook": Case(workbook, small_csv, "rows"),
    "web-small": Case(pages.website(1_000, 50), small_csv, "rows"),
    "web-pages": Case(pages.website(_FEWER_ROWS, 100), small_csv, "rows"),
    "web-table": Case(pages.website(_FEWER_ROWS, 50_000, as_table=True), small_csv, "rows"),
    "mysql": Case(mysql, postgres, "rows"),
    "sqlite": Case(sqlite, postgres, "rows"),
    "rejected": Case(rejected_rows, large_csv, "rows"),
    "masked-csv": Case(masked_csv, large_csv, "rows"),
    "masked-json": Case(masked_documents, regular_documents, "kB"),
    **{
        f"export-{kind}": Case(outputs.exporting(load, kind), load, "rows")
        for load, kinds in ((large_csv, ("csv", "jsonl", "parquet")), (small_csv, ("xlsx", "db")))
        for kind in kinds
    },
    **{
        change.__name__: Case(inputs.instead_of(small_csv, change), small_csv, "rows")
        for change in inputs.CHANGES
    },
    "for-each": Case(outputs.fanning_out(small_csv), small_csv, "rows"),
    "spark-sql": Case(outputs.with_spark_sql(large_csv), large_csv, "rows"),
    "dbt-models": Case(outputs.with_dbt(large_csv, by_hand=False), large_csv, "rows"),
    "dbt-by-hand": Case(outputs.with_dbt(large_csv, by_hand=True), large_csv, "rows"),
    "audit": Case(outputs.audited(small_csv), small_csv, "rows"),
    "200-tables": Case(history.many_tables, history.many_tables, "tables"),
    "200-tables-run": Case(_after(history.many_tables, "run"), history.many_tables, "tables"),
    "ten-years": Case(history.decade, history.decade, "days"),
    "ten-years-run": Case(_after(history.decade, "run"), history.decade, "days"),
    "one-changed-row": Case(one_changed_row, full_table, "rows"),
    "reverse-backfill": Case(reverse_backfill, backfill, "days"),
    **{
        f"years-{command}": Case(_after(years, command), years, "days")
        for command in ("run", "status", "report", "rebuild", "verify")
    },
    "years-forget": Case(_forgetting(years), years, "days"),
    "large-verify": Case(_after(large_csv, "verify"), large_csv, "rows"),
    "large-forget": Case(_forgetting(large_csv), large_csv, "rows"),
}
