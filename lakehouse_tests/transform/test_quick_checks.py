"""The checks that look at a column's bytes agree with the rules that they stand for."""

import random
import re
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from lakehouse.core.columns import types
from lakehouse.core.columns.raw import Reading
from lakehouse.core.exact_json import is_a_double
from lakehouse.transform import parsing
from lakehouse.transform.casting import cast_to
from lakehouse.transform.locale_formats import numbers
from lakehouse.transform.locale_formats.convention import Convention
from lakehouse.transform.values import Values

UTC = ZoneInfo("UTC")


def sliced(values):
    return pa.array(["x", *values, None, "y"], pa.string())[1:-1]


def some_numbers(seed):
    rng = random.Random(seed)
    makers = (
        lambda: "".join(rng.choices("00159.-/", k=rng.randrange(6))),
        lambda: repr(rng.uniform(-9000, 9000)),
        lambda: f"{rng.uniform(0, 10):.{rng.randrange(20)}f}",
        lambda: str(rng.randrange(10 ** rng.randrange(1, 45))),
        lambda: f"{rng.randrange(10)}e{rng.randrange(-400, 400)}",
    )
    return [[rng.choice(makers)() for _ in range(rng.randrange(1, 3))] for _ in range(500)]


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("kind", [types.DOUBLE, types.BIGINT, types.decimal(12, 3)], ids=str)
def test_plain_digits_are_parsed_as_they_are_beside_a_word(kind, lenient):
    parse = parsing.Parser(UTC, lenient).parse
    for values in some_numbers(1):
        by_pattern = parse(sliced(["word", *values]), kind)[1:]
        assert parse(sliced(values), kind).to_pylist() == by_pattern.to_pylist(), values


def test_a_number_survives_a_double_if_python_reads_it_back():
    for values in some_numbers(2):
        values = [each for each in values if re.fullmatch(parsing.NUMBER, each)]
        assert parsing.survives_double(sliced(values)).to_pylist()[:-1] == list(map(is_a_double, values))


def test_numbers_are_plain_if_they_have_only_digits_points_and_minus_signs():
    for values in some_numbers(3):
        decimal = Convention("n", "decimal", (".", ","), None, {"."})
        expected = all(re.fullmatch(r"[\d.-]*[\d.]", each) for each in values)
        assert numbers.are_plain(sliced(values), decimal) == expected, values


@pytest.mark.parametrize("kind", [types.TIMESTAMPTZ, types.TIMESTAMP, types.TIME], ids=str)
def test_every_time_that_is_cut_is_reported(kind):
    rng = random.Random(4)
    for _ in range(150):
        fraction = "".join(rng.choices("007", k=rng.randrange(1, 11)))
        text = f"10:20:30.{fraction}"
        if kind != types.TIME:
            text = f"2024-01-01{rng.choice('T ')}{text}{rng.choice(['', 'Z', '+01', '-0130', '+01:30'])}"
        cast = cast_to(Values(sliced([text]), Reading.STRING), kind, parsing.Parser(UTC, lenient=True))
        assert (cast.failures, cast.shortened is not None) == (None, "7" in fraction[6:]), text
