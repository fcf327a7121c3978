"""Decimal commas, thousands separators, and the minus signs of typographers and accountants."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.errors import DataError
from lakehouse.transform.locale_formats.convention import Convention
from lakehouse.transform.values import can_cast, map_values, text_bytes

_SPACERS = " \u00a0\u202f\u2009'\u2019"
_FULL_WIDTH = "\uff08-\uff19"
_OTHER_MARK = {".": ",", ",": "."}
_SAMPLE_ROWS = 256


def _pattern(mark: str) -> str:
    between = f"[{_OTHER_MARK[mark]}{_SPACERS}]"
    in_thousands = rf"[1-9]\d{{0,2}}(?:{between}\d{{3}})+"
    in_lakhs = rf"[1-9]\d?(?:{between}\d\d)+{between}\d{{3}}"
    return rf"^[+-]?(?:\d+|{in_thousands}|{in_lakhs})(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?$"


_READS_WITH = {mark: _pattern(mark) for mark in _OTHER_MARK}


def are_plain(text: pa.Array, decimal: Convention) -> bool:
    """A quick test on the bytes. It also notes a decimal point, which explains a later `1,234`."""
    if decimal.stated == "," or "," in decimal.learned:
        return False
    written = text_bytes(text).to_pybytes()
    octets = np.frombuffer(written, np.uint8)
    has_others = written and (octets.min() < ord("-") or octets.max() > ord("9") or b"/" in written)
    if has_others and (written.translate(None, b"0123456789.eE+-") or not can_cast(text, pa.float64())):
        return False
    if pc.min(pc.binary_length(text)).as_py() == 0 or (
        b"-" in written and pc.ends_with(text, "-").true_count
    ):
        return False
    if b"." in written and "." not in decimal.learned:
        decimal.choose(_proved(_readings(text[:_SAMPLE_ROWS])), None)
    return True


def are_all_numbers(text: pa.Array) -> bool:
    return not pc.or_(*_readings(_plain_signs(text)).values()).false_count


def may_be_codes(text: pa.Array, decimal: Convention) -> bool:
    """Phone numbers (`123 456 789`), addresses (`10.100.200.250`) and labels (`(1)`) are not amounts."""
    if not pc.match_substring_regex(text, r"^\(|-$").false_count:
        return True
    has_groups = pc.match_substring_regex(text, r" |\..*\.").true_count
    has_marks = pc.match_substring_regex(text, r",| \d+\.").true_count
    return bool(has_groups and not has_marks and not decimal.stated)


def refuse_lists(text: pa.Array, decimal: Convention) -> None:
    """`1,2` beside `3,10` are no fractions that a program wrote, and `101,102,103` may be three codes."""

    def all_match(every: str, *some: str) -> bool:
        return not pc.match_substring_regex(text, f"^({every})?$").false_count and all(
            pc.match_substring_regex(text, each).true_count for each in some
        )

    if decimal.stated or decimal.learned or b"," not in text_bytes(text).to_pybytes():
        return
    if all_match(r"\d+|[1-9]\d*,[1-9]\d?", r",\d0$", r",\d$") or all_match(r"[1-9]\d\d(,[1-9]\d\d)*", ",.*,"):
        raise DataError(
            f"The column {decimal.column} has commas that may be part of numbers, or separate lists. "
            'Give the table `decimal: ","` or `decimal: "."`, or declare the column as text.'
        )


def normalize(text: pa.Array, decimal: Convention) -> pa.Array:
    signed = _plain_signs(text)
    reads = _readings(signed)
    either = signed.filter(pc.and_(*reads.values()))
    with_comma, with_point = (either.filter(pc.match_substring(either, mark)) for mark in ",.")
    ambiguous = with_comma if len(with_comma) else with_point
    example = ambiguous[0].as_py() if len(ambiguous) else None
    chosen = decimal.choose(_proved(reads), example, None if len(with_comma) else ".") or "."
    for mark in (_OTHER_MARK[chosen], chosen):  # The chosen reading is applied last, and so prevails.
        if reads[mark].true_count and (mark == chosen or reads[chosen].false_count):
            text = pc.if_else(reads[mark], _bare(signed, mark), text)
    return text


def _readings(text: pa.Array) -> dict[str, pa.Array]:
    """For each decimal mark, the values that are numbers if it is the mark."""
    return {mark: pc.match_substring_regex(text, pattern) for mark, pattern in _READS_WITH.items()}


def _proved(reads: dict[str, pa.Array]) -> set[str]:
    return {mark for mark, other in _OTHER_MARK.items() if pc.and_not(reads[mark], reads[other]).true_count}


def _plain_signs(text: pa.Array) -> pa.Array:
    is_odd = pc.match_substring_regex(text, rf"^[(\x{{2212}}\x{{2013}}]|-$|[{_FULL_WIDTH}]").fill_null(False)
    if not is_odd.true_count:
        return text
    return pc.replace_with_mask(text, is_odd, map_values(text.filter(is_odd), _plain_sign))


def _plain_sign(value: str) -> str:
    value = "".join(unicodedata.normalize("NFKC", each) if each >= _FULL_WIDTH[0] else each for each in value)
    if value.startswith("(") and value.endswith(")"):
        return f"-{value[1:-1]}"
    if value.startswith(("\u2212", "\u2013")):
        return f"-{value[1:]}"
    return f"-{value[:-1]}" if value.endswith("-") else value


def _bare(text: pa.Array, mark: str) -> pa.Array:
    present = text_bytes(text).to_pybytes()
    for separator in _OTHER_MARK[mark] + _SPACERS:
        if separator.encode() in present:
            text = pc.replace_substring(text, separator, "")
    return pc.replace_substring(text, ",", ".") if mark == "," else text
