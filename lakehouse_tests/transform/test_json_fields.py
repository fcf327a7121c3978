"""Decoding a batch field by field gives what decoding its documents whole does."""

import json
import random

import pyarrow as pa
import pytest

from lakehouse.config.table import TableConfig
from lakehouse.core.columns.limits import MAX_NESTING
from lakehouse.core.columns.raw import Reading
from lakehouse.transform import documents
from lakehouse.transform.flatten import flatten
from lakehouse.transform.shape_rules import ShapeRules

VALUES = [
    *("1", "-9223372036854775808", "0.5", "0.30000000000000004", "true", "null", '"a:b,"', '"\\u00e9\\"é"'),
    *("[]", "{}", '{"x": 1}', '{"x":{"y":[1.5, null]}}', '[{"k":"v"},{"j":2}]', '{"$numberLong":"7"}'),
    *("9223372036854775808", "0.12345678901234567890123", "1e-400", '"\\ud83d\\ude00"'),
]
NAMES = ["", "a:b", "ü", "gone", "whole", *"cdefghijkl"]
BROKEN = ["", "[1]", '{"c": ', '{"c":1,"c":2}', '{"c":1} x', '{"c":"\\ud83d"}']
STRAYS = [
    *('{"c":NaN}', '{"c":1,"c":1}', '{"c":1e400}', '{"\\u003a":1,"d":1,"d":2}', '{"gone":{"x":1,"x":2}}'),
    *(f'{{"deep":{"[" * depth}{"]" * depth}}}' for depth in (MAX_NESTING - 1, MAX_NESTING)),
    f'{{"whole":[{"9" * 5000}]}}',
]


def decoder():
    return documents.DocumentDecoder(rules())


def rules():
    return ShapeRules(TableConfig.model_validate({"drop": ["gone"], "json": ["whole"]}), ())


def cells(rows, errors):
    found = {
        (path, int(table.top_rows[row]), row): text
        for table in flatten(rows, rules(), Reading.STRING)
        for path, alternatives in table.fields.items()
        for values in alternatives
        for row, text in enumerate(values.text().to_pylist())
        if text is not None
    }
    return found, errors


def some_documents(rng):
    kinds = {name: rng.sample(VALUES, rng.choice([1, 1, 2, 5])) for name in NAMES}
    texts = []
    for _ in range(600):
        names = rng.sample(NAMES, rng.randrange(8))
        members = (f"{json.dumps(name)} : {rng.choice(kinds[name])}" for name in names)
        texts.append(f"{{{', '.join(members)}}}")
    return texts


@pytest.fixture(autouse=True)
def small_fields_go_to_arrow(monkeypatch):
    monkeypatch.setattr(documents, "_LARGE_FIELD_BYTES", 500)


@pytest.mark.parametrize("seed", range(10))
def test_sparse_and_mixed_fields_among_broken_lines(seed):
    rng = random.Random(seed)
    texts, own = some_documents(rng), decoder()
    for line in rng.sample(BROKEN, 3):
        texts.insert(rng.randrange(600), line)
    expected = cells(*own._decode_exactly(pa.array(texts)))
    assert len(expected[1]) == 3
    assert cells(*own._decode_by_field(pa.array(texts))) == expected


@pytest.mark.parametrize("stray", STRAYS, ids=lambda text: f"{text[:24]}{len(text)}")
def test_a_document_that_needs_the_slow_parser(stray):
    batch = pa.array([*some_documents(random.Random(1)), stray])
    assert cells(*decoder().decode(batch)) == cells(*decoder()._decode_exactly(batch))
