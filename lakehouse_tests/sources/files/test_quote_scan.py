"""The scan for quotes, which works on words of bits, agrees with reading a byte at a time."""

import random

import pytest

from lakehouse.sources.files.formats.records import Quoting, _line_ends, _quoted_line_ends, blocks


def byte_by_byte(data, line_ends, delimiter):
    is_inside, quoted = False, []
    for at, octet in enumerate(data):
        if octet == ord('"'):
            is_inside = not is_inside
            if data[at - 1 if is_inside else at + 1] not in b'\r\n"' + delimiter:
                return None
        if at + 1 in line_ends:
            quoted.append(is_inside)
    return quoted


def some_records(rng, delimiter):
    def value():
        if rng.random() < 0.4:
            return b"x" * rng.randrange(70)
        return b'"%s"' % b"".join(rng.choices([b"y", b"y" * 60, b'""', b"\n", delimiter], k=rng.randrange(5)))

    ends = [b"\n", b"\r\n", b"\r"]
    return [value() + delimiter + value() + rng.choice(ends) for _ in range(rng.randrange(1, 8))]


@pytest.mark.parametrize("delimiter", [b",", b"\t"])
def test_the_same_line_ends_are_inside_quotes(delimiter):
    rng, outcomes = random.Random(1), set()
    for _ in range(1500):
        data = bytearray(b"".join(some_records(rng, delimiter)))
        if rng.random() < 0.5:
            data.insert(rng.randrange(len(data)), ord('"'))
        data = bytes(data) + b"\n"
        line_ends = _line_ends(data)
        found = _quoted_line_ends(data, line_ends, delimiter)
        expected = byte_by_byte(data, set(line_ends.tolist()), delimiter)
        assert (None if found is None else found.tolist()) == expected
        outcomes.add(expected and any(expected))
    assert outcomes == {None, False, True}


def test_records_are_whole_wherever_the_chunks_end():
    rng = random.Random(2)
    for _ in range(200):
        records = [*some_records(rng, b","), b"a,b\n"]
        data, size = b"".join(records), rng.randrange(1, 200)
        chunks = [data[at : at + size] for at in range(0, len(data), size)]
        assert records == [
            block.data[start:end]
            for block in blocks(chunks, 1, Quoting(b",", 2, is_stated=True))
            for start, end in zip([0, *block.ends], block.ends, strict=False)
        ]
