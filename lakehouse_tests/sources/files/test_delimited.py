import codecs
import csv
import io
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakehouse.core.columns.raw import BOOKKEEPING
from lakehouse.errors import DataError
from lakehouse.sources.files.formats import delimited, records, unpacking
from lakehouse_tests.sources.files.parsed import Parsed

CLEAN = 'id,name,amount\n1,"Acme, Inc",12.5\n2,Bo,3\n3,Cy,4\n'
ROWS = [
    {"id": "1", "name": "Acme, Inc", "amount": "12.5"},
    {"id": "2", "name": "Bo", "amount": "3"},
    {"id": "3", "name": "Cy", "amount": "4"},
]
SEMICOLONS = "id;name;amount\n1;Acme, Inc;12.5\n2;Bo;3\n3;Cy;4\n"
AS_PEOPLE_SAVE_IT = {
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "hint for Excel": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n  \n,,\n,\n2") + ",,\n\n",
    "title": "Sales, January\n\n" + CLEAN,
    "padded title": "Sales;;\n;;\n" + SEMICOLONS,
    "export details": "Exported by,Ann\nOn,2024-01-01\n" + CLEAN,
    "group names": "Who,,What\n" + CLEAN,
    "closing delimiter": CLEAN.replace("\n", ",\n"),
    "closing delimiter in the header": CLEAN.replace("\n", ",\n", 1),
    "closing delimiter in the rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces after delimiters": 'id, name, amount\n1, "Acme, Inc", 12.5\n2, Bo, 3\n3, Cy, 4\n',
}


@pytest.mark.parametrize("text", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_gives_the_clean_files_rows(text):
    parsed = Parsed(text)
    assert (parsed.rows, parsed.unreadable) == (ROWS, {})


def test_a_skipped_title_is_reported_until_the_header_line_is_stated():
    assert "line 3 was taken for the header" in Parsed("Sales\n\n" + CLEAN).remarks[0]
    stated = Parsed("Sales\n\n" + CLEAN, header_line=3)
    assert (stated.rows, stated.lines, stated.remarks) == (ROWS, [4, 5, 6], [])


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("name;amount\nx;1,5\ny;2,5\n", ["name", "amount"]),
        ("name,2023,2024\nx,1,2\n", ["name", "2023", "2024"]),
        ("Report\nname,2023,2024\nx,1,2\n", ["name", "2023", "2024"]),
        ("a,b\nx,y,z\nx,y,z\n", ["a", "b"]),
        (",a,b\nx,y,z\nu,v,w\n", ["column_1", "a", "b"]),
        ("a,b,c\nx,,\ny,,\n1,2,3\n", ["a", "b", "c"]),
        ("amount\n1,5\n2,5\n", ["amount"]),
        ("a,a,a_2,,_raw_file\n1,2,3,4,5\n", ["a", "a_3", "a_2", "column_4", "_raw_file_2"]),
        ('"two\nlines",b\n1,2\n', ["two\nlines", "b"]),
        ("a,b\n", ["a", "b"]),
    ],
)
def test_the_header(text, header):
    assert [name for name in Parsed(text).batches[0].schema.names if name not in BOOKKEEPING] == header


def test_a_file_without_a_header():
    assert Parsed("1,x\n2,y\n", names=["id", "v"]).rows == [{"id": "1", "v": "x"}, {"id": "2", "v": "y"}]
    assert Parsed("A,B\n1,x\n", names=["id", "v"], header_line=1).rows == [{"id": "1", "v": "x"}]


def test_only_an_unquoted_empty_value_is_null():
    assert Parsed('a,b,c,d\n,"",NA,null\n').values == [(None, "", "NA", "null")]


@pytest.mark.parametrize("block_bytes", [*range(16, 26), 2**20])
def test_unreadable_rows_are_set_aside_with_their_true_lines(small_blocks, block_bytes):
    small_blocks(block_bytes)
    text = b'a,b\r\n1,"x\r\ny"\r\n\r\n2,x,extra\r\n3\r\n4,caf\xe9\r\n'
    parsed = Parsed(text + b'5,5" pipe\r\n6,"open\r\n7,"z"\r\n8,"a"b\r\n9,"end')
    assert parsed.values == [("1", "x\r\ny"), ("5", '5" pipe'), ("7", "z")]
    assert parsed.lines == [2, 8, 10]
    assert parsed.unreadable == {
        5: b"2,x,extra",
        6: b"3",
        7: b"4,caf\xe9",
        9: b'6,"open',
        11: b'8,"a"b',
        12: b'9,"end',
    }
    assert "3 values, and the header has 2" in parsed.reasons
    assert "`encoding`" in parsed.reasons


@settings(max_examples=200)
@given(
    st.lists(st.tuples(*[st.text('xé ,;"\r\n', max_size=6)] * 2), max_size=12),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(12, 60),
)
def test_whatever_a_csv_writer_writes_is_read_back(rows, line_end, block_bytes):
    rows = [(str(number), *row) for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows([("i", "a", "b"), *rows])
    with mock.patch.object(unpacking, "BLOCK_BYTES", block_bytes + 2):
        in_blocks = Parsed(text.getvalue(), delimiter=",")  # So small a block is no sample to detect it by.
    for parsed in (in_blocks, Parsed(text.getvalue())):
        assert (parsed.values, parsed.unreadable) == (rows, {})


@pytest.mark.parametrize("block_bytes", [32, 2**20])
def test_rows_around_the_data_are_rejected_until_an_option_settles_them(small_blocks, block_bytes):
    small_blocks(block_bytes)
    text = CLEAN + "Total,,19.5\n"
    assert (Parsed(text).rows, Parsed(text).unreadable) == (ROWS, {5: b"Total,,19.5"})
    assert "`skip_footer: 1`" in Parsed(text).reasons
    assert len(Parsed(text, skip_footer=0).rows) == 4
    trimmed = Parsed(text + "Page 1\n", skip_footer=2)
    assert (trimmed.rows, trimmed.unreadable) == (ROWS, {})
    assert Parsed(text, skip_rows=2, skip_footer=1).rows == ROWS[2:]


def test_a_row_of_units_is_rejected():
    text = CLEAN.replace("\n", "\n,,kg\n", 1)
    assert (Parsed(text).rows, Parsed(text).unreadable) == (ROWS, {2: b",,kg"})
    assert Parsed(text, skip_rows=1).unreadable == {}
    assert len(Parsed(CLEAN.replace("\n", "\n,Al,n/a\n", 1)).rows) == 4


@pytest.mark.parametrize("text", ["qty;price\n1.234;2,5\n", "qty\n45.000\n3\n"])
def test_points_that_may_separate_thousands_are_not_taken_for_decimals(text):
    with pytest.raises(DataError, match=r"t.csv: line 2, column qty: the point .* `decimal"):
        Parsed(text)
    assert Parsed(text, decimal=",").lines[0] == 2


def test_ordinary_fractions_raise_no_doubt():
    assert len(Parsed("a,b\n1.234,1.250\n3,2.000\n").rows) == 2


@pytest.mark.parametrize(("encoding", "text"), [("cp1251", "имя,б\nя,1\n"), ("utf-16", "name,b\nя,1\n")])
def test_another_encoding_needs_the_option(encoding, text):
    assert Parsed(text.encode(encoding), encoding=encoding).values == [("я", "1")]
    with pytest.raises(DataError, match=r"t.csv: this is not utf-8 text. Set `encoding`"):
        Parsed(text.encode(encoding))


def test_limits(monkeypatch, small_blocks):
    with pytest.raises(DataError, match="1,601 columns"):
        Parsed(",".join(f"c{number}" for number in range(1601)))
    with pytest.raises(DataError, match="header is longer"):
        Parsed("x" * 2**18)
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 100)
    small_blocks(32)
    with pytest.raises(DataError, match="line 3: a record is longer"):
        Parsed("a,b\n1,2\n" + "x" * 1000)
    assert len(Parsed('a,b\n1,"never closed\n' + "2,x\n" * 100).rows) == 100


def test_csv_spectrum(shared_data):
    samples = sorted((shared_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(samples) == 11
    for sample in samples:
        expected = json.loads((sample.parent.parent / "json" / f"{sample.stem}.json").read_bytes())
        assert Parsed(sample.read_bytes()).rows == expected, sample.name


def test_a_misread_waiting_to_happen_reaches_the_warehouse_exactly(landing):
    landing.table("t.csv")
    landing.put("t.csv", codecs.BOM_UTF8 + b'zip,cc,note\r\n00501,NA," x\r\ny"\r\n10001,US,a,extra\r\n')
    landing.run()
    assert landing.select("zip, cc, note, _file") == [("00501", "NA", " x\r\ny", "t.csv")]
    (rejected,) = landing.rows("rejected", "s.t")
    assert (rejected["_line"], rejected["_record"]) == (4, "10001,US,a,extra")


def test_files_saved_in_different_ways_make_one_table(landing):
    landing.table("{ds}.csv")
    landing.put("2024-01-01.csv", "invoice_id,issued_on,amount\n1,2024-01-31,1234.5\n")
    landing.put("2024-01-02.csv", "Report;;\r\nINVOICE ID ;Issued On;Amount\r\n2;31.01.2024;1.234,5\r\n")
    landing.run()
    assert landing.select("invoice_id, issued_on, amount::double") == [
        (1, "2024-01-31", 1234.5),
        (2, "2024-01-31", 1234.5),
    ]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", [64, 81, 97])
def test_spaces_after_delimiters_stay_in_quoted_values_at_a_blocks_edge(small_blocks, block_bytes, line_end):
    small_blocks(block_bytes)
    rows = [(str(number), '5" pipe' if number % 7 == 6 else "bolt", "a, b\nc, d") for number in range(60)]
    lines = ["id, item, address", *(f'{number}, {item}, "{address}"' for number, item, address in rows)]
    parsed = Parsed(line_end.join(lines), delimiter=",")
    assert (parsed.values, parsed.unreadable) == (rows, {})


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(
            st.lists(st.text(" a1é\ufeff\x0b\x85\u2028\\", max_size=3), min_size=2, max_size=4),
            st.sampled_from(["\n", "\r\n", "\r"]),
        ),
        max_size=4,
    )
)
def test_a_small_file_gives_what_arrow_s_parser_gives(rows):
    content = "a,b,c\n" + "".join(",".join(cells) + end for cells, end in rows)
    stated = {"header_line": 1, "delimiter": ","}
    with mock.patch.object(delimited, "_SMALL_BYTES", 0):
        by_arrow = Parsed(content, **stated).everything
    assert Parsed(content, **stated).everything == by_arrow
