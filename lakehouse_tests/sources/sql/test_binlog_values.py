"""The binlog gives each value the type and the spelling that a snapshot gives it."""

import json
import random
import struct

import pytest

from lakehouse.core.columns.raw import RAW_AS_OF, RAW_DELETED
from lakehouse.sources.capture.change_log import Changed, Reached
from lakehouse.sources.sql.binlog.statements import Statement

chance = random.Random(1)
DOUBLES = [
    *(0.0, 1.0, -1.5, 0.1 + 0.2, 5e-324, 1.7976931348623157e308, 1234567890123456.7, 123456789012345678.0),
    *(
        sign * digits * 10.0**power
        for sign in (1, -1)
        for digits in (1, 1.25, 1 / 3)
        for power in range(-20, 20)
    ),
    *(struct.unpack("d", chance.randbytes(7) + bytes([chance.randrange(127)]))[0] for _ in range(50)),
]
TEXTS = ["''", "' a '", "'語😀'", "x'6100620a'", "repeat('é', 60)"]
BYTES = ["''", "x'00'", "x'ff0020'", "'abc '"]
EVERY_BYTE = f"_binary x'{bytes(range(256)).hex()}'"
MANY_LABELS = ", ".join(f"'v{number}'" for number in range(300))
MOMENTS = ["'1970-01-01 00:00:01'", "'2024-02-29 23:59:58.987654'", "'2038-01-19 03:14:06.000101'"]
TIMES = ["'00:00:00'", "'12:34:56.789012'", "'23:59:58.000001'"]
SPANS = ["'-838:59:59'", "'838:59:59'", "'-00:00:00.010001'", "'-01:02:03.9'", "'100:00:00.5'"]
DOCUMENTS = [
    *(
        f"'{json.dumps(each)}'"
        for each in (None, True, 1, "x", [], {}, DOUBLES, {"b": [1, {"": None}], "aa": False})
    ),
    *(f"'[{each}, {{\"n\": {each}}}]'" for each in (-(2**15), 2**15, -(2**31), 2**31, -(2**63), 2**64 - 1)),
    "json_object('k\"\\\\', convert(x'001f7f0a090d080c2fc3a9e280a8' using utf8mb4), 'é', '😀')",
    "json_array(repeat('x', 200), repeat('y', 70000), 1, -70000, cast(7e4 as unsigned), true, json_array())",
    "json_object('long', repeat('y', 70000), 'n', 70000, 'small', cast(7 as unsigned))",
    "json_array(1.50, -0.001, 12345678901234567890.123456789012, cast(5 as decimal(10, 0)))",
    "json_array(date '2024-01-02', time '-101:02:03.5', timestamp '2024-01-02 03:04:05.06')",
    "json_array(x'cafe', cast(repeat('z', 200) as binary), b'101')",
]


def decimals(precision, scale):
    most = f"{'9' * (precision - scale) or 0}.{'9' * scale}"
    some = [f"{chance.randrange(10 ** (precision - scale))}.{chance.randrange(10**scale)}" for _ in range(4)]
    return ["0", most, f"-{most}", *some, *(f"-{each}" for each in some)]


VALUES = {
    **{
        name: [-(2 ** (bits - 1)), -1, 0, 2 ** (bits - 1) - 1]
        for name, bits in (("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64))
    },
    "year": [0, 1901, 2155],
    **{
        f"{name} unsigned": [0, 2**bits - 1]
        for name, bits in (("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64))
    },
    "tinyint(1)": [0, 1, 2],
    "int(6) zerofill": [42],
    "float": [0, 0.1, -1234567, 3.4e38, 1e-40],
    "float(7,2)": [1.1, -99999.99],
    "double": DOUBLES,
    "double(12,4)": [round(chance.uniform(-9, 9) ** 3, 4) for _ in range(100)],
    **{
        f"decimal({precision},{scale})": decimals(precision, scale)
        for precision, scale in ((1, 0), (5, 5), (10, 2), (18, 9), (27, 10), (38, 7), (65, 0), (65, 30))
    },
    "decimal(8,2) unsigned zerofill": [1.5],
    **{f"bit({bits})": [0, 1, 2**bits - 1] for bits in (1, 8, 9, 64)},
    "date": ["'1000-01-01'", "'2024-02-29'", "'9999-12-31'"],
    "date null": ["'0000-00-00'", "'2024-00-00'", "'0000-03-09'", "'2024-02-30'"],
    **{f"datetime({digits})": [*MOMENTS, "'9999-12-31 23:59:59'"] for digits in range(7)},
    "datetime(3) null": ["'0000-00-00'", "'2024-01-00 01:02:03.4'"],
    **{f"timestamp({digits})": MOMENTS for digits in range(7)},
    "timestamp(2) null": ["'0000-00-00'", *MOMENTS],
    **{f"time({digits})": TIMES for digits in range(7)},
    **{f"time({digits}) null": SPANS for digits in range(7)},
    **dict.fromkeys(("char(60)", "char(255)", "varchar(60)", "varchar(300)", "tinytext", "text"), TEXTS),
    "mediumtext": [*TEXTS, "repeat('x', 70000)"],
    "longtext": TEXTS,
    "varchar(9) charset utf8mb3": ["'語'"],
    **{f"text charset {name}": [EVERY_BYTE, "'a'"] for name in ("latin1", "cp1251", "ascii", "swe7")},
    **{
        f"char(9) charset {name}": ["'語 a '", "'a'", "''"]
        for name in ("utf16", "ucs2", "utf32", "sjis", "gbk")
    },
    **dict.fromkeys(("binary(4)", "varbinary(4)", "tinyblob", "blob", "mediumblob", "longblob"), BYTES),
    "enum('a', 'é', '')": ["'a'", "'é'", "''", "'no such'"],
    "enum('é', 'b') charset latin1": ["'é'"],
    f"enum({MANY_LABELS})": ["'v0'", "'v299'"],
    "set('b', 'a', 'é')": ["''", "'a,b'", "'é'"],
    f"set({MANY_LABELS[: MANY_LABELS.index('v64') - 3]})": ["'v0,v63'"],
    "json": DOCUMENTS,
    "geometry": ["point(1, 2)", "st_geomfromtext('linestring(0 0, 1 1)', 4326)"],
    "vector(2)": ["string_to_vector('[1.5, 2]')"],
    "varchar(5) charset latin2": ["'ž'"],
    "int as (id + 1) virtual": ["default"],
    "int invisible": [7],
}
OWN_TYPES = {"tinyint(1)": "boolean", "year": "text", "float": "text", "bit": "bigint", "blob": "text"} | {
    "char": "bigint",
    "datetime": "date",
    "decimal": "double",
    "set": "json",
}


@pytest.mark.parametrize("own_types", [{}, OWN_TYPES], ids=["as they are", "mapped"])
def test_every_type_is_as_in_a_snapshot(mysql, own_types):
    columns = {f"c{number}": kind for number, kind in enumerate(VALUES)}
    defined = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    mysql.execute(f"create table t (id int primary key, {defined}, index ((id * 2)))")
    rows = [
        ", ".join([str(row), *(str(each[row]) if row < len(each) else "default" for each in VALUES.values())])
        for row in range(max(map(len, VALUES.values())))
    ]
    with mysql.reading({"capture": "log", "types": own_types}, t={"key": "id"}) as source:
        log, table = source.reader.change_log(), source.table()
        with log.snapshot([table], is_first=True) as snapshot:
            pass
        mysql.execute(
            "set sql_mode = 'allow_invalid_dates', time_zone = '+05:30'",
            f"insert into t (id, {', '.join(columns)}) values ({'), ('.join(rows)})",
        )
        changed, reached = log.changes([table], snapshot.position, None, None)
        read = list(source.batches())
    assert (type(changed), type(reached)) == (Changed, Reached)
    logged = changed.rows.drop_columns([RAW_AS_OF, RAW_DELETED])
    assert logged.schema.names == ["id", *columns]
    differing = {
        kind: next(
            (pair for pair in zip(logged[name].to_pylist(), values, strict=True) if pair[0] != pair[1]),
            "its type",
        )
        for name, kind in columns.items()
        if (values := [value for batch in read for value in batch[name].to_pylist()])
        != logged[name].to_pylist()
        or not logged.field(name).equals(read[-1].field(name), check_metadata=True)
    }
    assert differing == {}


@pytest.mark.parametrize(
    "statement",
    [
        "alter table t add column x int default 1",
        "/* app */ ALTER TABLE `shop`.`t` ADD INDEX (a, b), DROP COLUMN c",
        "alter table t truncate partition p0",
        "alter table other exchange partition p0 with table t",
        "alter table other rename to t",
        "rename table t to old, new to t",
        "DROP TABLE `a`,`t` /* generated by server */",
        "create table if not exists t (id int)",
        "/*!80000 update t set note = 'it\\'s' */",
        "delete a from a join shop . t using (id)",
        "update a_view_of_it set note = ''",
        'drop table "t"',
    ],
)
def test_a_statement_that_may_change_rows(statement):
    assert {("shop", "t"), ("shop", "")} & Statement("shop", statement).changed()


@pytest.mark.parametrize(
    "statement",
    [
        "alter table t add unique key k (a(10), b), algorithm = inplace",
        "create unique index i on t (a)",
        "drop index i on t",
        "analyze table t",
        "grant select on t to someone",
        "create table copy like t",
        "alter table other add column t int",
        "alter table elsewhere.t drop column a",
        "CREATE ALGORITHM=UNDEFINED DEFINER=`a`@`%` SQL SECURITY DEFINER VIEW `v` AS select * from t",
        "drop table other -- t",
    ],
)
def test_a_statement_that_does_not(statement):
    assert not {("shop", "t"), ("shop", "")} & Statement("shop", statement).changed()
