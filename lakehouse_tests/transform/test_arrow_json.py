"""Arrow's parser gets only documents whose numbers it keeps, wherever in the text those lie."""

import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

from lakehouse.core.exact_json import is_a_double
from lakehouse.transform import arrow_json

SHAPE = pa.schema({"t": pa.string(), "n": pa.list_(pa.float64())})
INNOCENT_TEXT = [
    "é",
    "12345678901234567890123",
    "a3e-400b",
    "x1.23456789012345678901",
    "2024/01/02",
    "\\u0031",
]


@pytest.fixture
def parse():
    with ThreadPoolExecutor(2) as threads:
        yield lambda texts: arrow_json.parse_regular(pa.array(texts), SHAPE, threads, from_doubles=False)


def some_number(rng):
    def digits(most):
        return "".join(rng.choices("0123456789", k=rng.randint(1, most)))

    if rng.random() < 0.3:
        return repr(rng.uniform(-1, 1) * 10 ** rng.randint(-30, 12))
    fraction = rng.choice(["", f".{digits(9)}", f".{digits(22)}"])
    exponent = f"{rng.choice('eE')}{rng.choice(['', '+', '-', '-'])}{digits(rng.choice([2, 3, 7]))}"
    return f"{rng.choice(['', '-'])}{int(digits(rng.choice([3, 22])))}{fraction}{rng.choice(['', exponent])}"


def document(rng, number):
    """The text before the number moves it across the bounds of words."""
    text = rng.choice(INNOCENT_TEXT) + "x" * rng.randrange(9)
    before, after = rng.choice(["", " ", "\t", "\n", "1.5,"]), rng.choice(["", " ", ",2"])
    return f'{{"t":"{text}","n":[{before}{number}{after}]}}'


def test_no_number_is_changed(parse):
    rng, kept = random.Random(1), 0
    for number in (some_number(rng) for _ in range(1500)):
        texts = [document(rng, "0.25"), document(rng, number)]
        if (rows := parse(texts)) is not None:
            kept += 1
            assert Decimal(number) in [Decimal(repr(each)) for each in rows[1]["n"].as_py()], texts
        if not arrow_json.may_round(pa.array(["{}", *texts])[1:]) and not number.lstrip("-").isdigit():
            assert is_a_double(number) or abs(float(number)) == float("inf"), texts
    assert 300 < kept < 1200


def test_doubles_of_any_length_stay_with_the_fast_parser(parse):
    rng = random.Random(2)
    numbers = [rng.uniform(-1, 1) * 10 ** rng.randint(-30, 12) for _ in range(500)]
    rows = parse([document(rng, repr(each)) for each in numbers])
    assert all(number in row["n"] for number, row in zip(numbers, rows.to_pylist(), strict=True))


@pytest.mark.parametrize("odd", ['{"n":[0.12345678901234567890]}', '{"new":1}', '{"t":1}', "[]"])
def test_parts_keep_their_order_and_any_of_them_can_refuse_the_batch(parse, monkeypatch, odd):
    monkeypatch.setattr(arrow_json, "CORES", 5)
    monkeypatch.setattr(arrow_json, "_LEAST_PART_BYTES", 10)
    texts = [f'{{"n":[{number}]}}' for number in range(23)]
    assert parse(texts).field("n").flatten().to_pylist() == list(range(23))
    assert [parse([*texts[:at], odd, *texts[at:]]) for at in (0, 11, 23)] == [None] * 3
