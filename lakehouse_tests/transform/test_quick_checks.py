"""The checks that look at a column's bytes agree with the rules that they stand for."""

import random
import re
from decimal import Decimal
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
        lambda: "".join(rng.choices("00159.-/e+", k=rng.randrange(6))),
        lambda: repr(rng.uniform(-9000, 9000)),
        lambda: f"{rng.uniform(0, 10):.{rng.randrange(20)}f}",
        lambda: repr(rng.uniform(-9, 9) * 10.0 ** rng.randrange(-323, 308)),
        lambda: f"{rng.uniform(-9, 9) * 10.0 ** rng.randrange(-9, 25):.{rng.randrange(13, 18)}E}",
        lambda: f"{rng.uniform(1, 9):.15f}e{rng.choice([-330, -324, -320, 308, 309])}",
        lambda: str(rng.randrange(10 ** rng.randrange(1, 45))),
        lambda: f"{rng.randrange(10)}e{rng.randrange(-400, 400)}",
    )
    return [[rng.choice(makers)() for _ in range(rng.randrange(1, 3))] for _ in range(800)]


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("kind", [types.DOUBLE, types.BIGINT, types.decimal(12, 3)], ids=str)
def test_plain_digits_are_parsed_as_they_are_beside_a_word(kind, lenient):
    parse = parsing.Parser(UTC, lenient).parse
    for values in some_numbers(1):
        by_pattern = parse(sliced(["word", *values]), kind)[1:]
        assert parse(sliced(values), kind).to_pylist() == by_pattern.to_pylist(), values


@pytest.mark.parametrize("scale", [0, 13, 20, 37, 38])
def test_a_long_number_is_a_decimal_exactly_if_it_fits(scale):
    rng, parse = random.Random(scale), parsing.Parser(UTC).parse
    for _ in range(400):
        whole = (
            str(rng.randrange(10 ** rng.randrange(41))) if rng.random() < 0.5 else "9" * (38 - scale) or "0"
        )
        fraction = "".join(rng.choices("19", k=rng.randrange(scale + 2))) + "0" * rng.choice([0, 0, 3, 30])
        text = f"{rng.choice(['', '-'])}{whole}.{fraction}".removesuffix(".")
        fits = len(whole.lstrip("0")) <= 38 - scale and len(fraction.rstrip("0")) <= scale
        assert parse(sliced([text]), types.decimal(38, scale))[0].as_py() == (Decimal(text) if fits else None)


def test_a_number_survives_a_double_if_python_reads_it_back():
    for values in some_numbers(2):
        values = [each for each in values if re.fullmatch(parsing.NUMBER, each)]
        assert parsing.survives_double(sliced(values)).to_pylist()[:-1] == list(map(is_a_double, values))


def test_numbers_are_plain_if_they_have_only_digits_points_signs_and_exponents():
    for values in some_numbers(3):
        decimal = Convention("n", "decimal", (".", ","), None, {"."})
        patterns = (r"[\d.-]*[\d.]", r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
        expected = any(all(re.fullmatch(pattern, each) for each in values) for pattern in patterns)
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
