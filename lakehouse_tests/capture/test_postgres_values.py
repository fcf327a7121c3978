"""A value from the log is the one that a snapshot gives."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakehouse.core.columns.raw import BOOKKEEPING

VALUES = {
    "smallint": ["-32768", "7"],
    "int": ["2147483647", "0"],
    "bigint": ["-9223372036854775808", "9007199254740993"],
    "real": ["1.1", "3.4028235e38", "1e-45", "-0", "-Infinity"],
    "double precision": ["0.1", "1.7976931348623157e308", "5e-324", "0.30000000000000004", "Infinity"],
    "boolean": ["true", "false"],
    "numeric(12,4)": ["12.5", "-0.0001"],
    "numeric": ["0.12345678901234567890123", "1e30", "1.50"],
    "numeric(50,2)": ["1"],
    "price": ["1.5"],
    "money": ["1234.56", "-1"],
    "text": ["", "語😀 \\ \n '\"", "NULL", ":name %s"],
    "varchar(5)": ["a "],
    "char(4)": ["ab"],
    '"char"': ["x"],
    "name": ["n"],
    "bytea": ["\\x00ff", "", "\\x5c"],
    "date": ["0001-01-01", "9999-12-31"],
    "time": ["00:00", "23:59:59.999999", "10:30:00.5"],
    "timetz": ["10:30+05:30"],
    "timestamp": ["0001-01-01", "9999-12-31 23:59:59.999999", "2024-03-10 02:30:00.12"],
    "timestamptz(3)": ["2024-01-01 10:00:00.123Z", "1969-12-31 23:59:59.5+09"],
    "interval": ["1 month -2 days 3.5 seconds"],
    "uuid": ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"],
    "json": ['{"b": 1,  "a": 0.12345678901234567890123}', "null"],
    "jsonb": ['{"b": 1,  "a": [1.0]}', '"x"'],
    "xml": ['<a b="1"> </a>'],
    "inet": ["10.0.0.1", "::1/64"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08002b010203"],
    "varbit": ["101"],
    "oid": ["4294967295"],
    "point": ["(0.1,2)"],
    "tsvector": ["a fat cat"],
    "tstzrange": ["[2024-01-01 00:00Z,)"],
    "mood": ["calm"],
    "pair": ['(1,"a b")'],
    "int[]": ["{1,NULL}", "{}", "{{1,2},{3,4}}", "[5:6]={1,2}"],
    "text[]": ['{"a,b","\\"",NULL,"NULL"}'],
    "numeric(5,2)[]": ["{1.5}"],
    "timestamptz[]": ['{"2024-01-01 00:00Z"}'],
    "mood[]": ["{calm}"],
    "price[]": ["{1.5}"],
    "jsonb[]": ['{"{\\"a\\": 1}"}'],
    "bytea[]": ['{"\\\\x00"}'],
    # The next have a value that Arrow's types cannot hold, or that it cannot parse.
    "date ": ["2024-01-01", "infinity", "0044-03-15 BC", "10000-01-01"],
    "time ": ["24:00", "10:00"],
    "timestamp ": ["2024-01-01", "-infinity", "0001-01-01 BC"],
    "timestamptz ": ["2024-01-01 00:00Z", "1800-01-01 00:00Z"],
    "timestamptz  ": ["2024-01-01 00:00Z", "infinity", "0001-01-01 00:00+01"],
    "timestamptz   ": ["9999-12-31 23:00-03", "2024-01-01 00:00Z"],
    "numeric(5,2) ": ["NaN", "1"],
}
AS_TEXT = dict.fromkeys(("boolean", "character", "bytea", "date", "real", "integer[]", "inet"), "text")


def raw(shop, table):
    files = sorted((shop.project.folder / "lake/raw/shop" / table).glob("*/*.parquet"))
    rows = pa.concat_tables(each for each in map(pq.read_table, files) if each.num_rows)
    return rows.drop_columns([name for name in rows.column_names if name in BOOKKEEPING])


@pytest.mark.parametrize(
    ("zone", "types"), [("Asia/Kolkata", {}), ("America/New_York", {}), ("UTC", AS_TEXT)]
)
def test_every_type(empty_shop, zone, types):
    shop = empty_shop
    shop.project.settings(start_date="2024-01-01", timezone=zone)
    ((database,),) = shop.rows("select current_database()")
    columns = ", ".join(f'"c:{number}%" {kind}' for number, kind in enumerate(VALUES))
    shop.execute(
        "create type mood as enum ('calm')",
        "create type pair as (a int, b text)",
        "create domain cents as numeric(6,2); create domain price as cents",
        f"create table t (id int primary key, {columns}, doubled int generated always as (id * 2) stored)",
        *(
            f"alter database {database} set {setting}"
            for setting in ("datestyle = 'German'", "bytea_output = escape", "extra_float_digits = 0")
        ),
    )
    shop.capture({"types": types}, logged={"table": "t"})
    shop.run()
    for row in range(6):
        values = [each[row] if row < len(each) else None for each in VALUES.values()]
        shop.connection.execute(f"insert into t values ({row}, {', '.join(['%s'] * len(values))})", values)
    shop.capture({"types": types}, logged={"table": "t"}, copied={"table": "t"})
    assert "snapshot" not in shop.run()
    logged, copied = raw(shop, "logged"), raw(shop, "copied")
    assert logged.num_rows == 6
    assert logged.column_names == copied.column_names
    for name in copied.column_names:
        assert logged.field(name).equals(copied.field(name), check_metadata=True), name
        assert logged[name].equals(copied[name]), (name, logged[name], copied[name])
