"""Source names to table and column names that every warehouse accepts."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Container, Iterable
from functools import lru_cache

SEPARATOR = "__"
MAX_NAME_BYTES = 63  # The shortest limit among the engines, so that all of them get the same names.

ROW_ID = "_row_id"
DS = "_ds"
SOURCE = "_source"
FILE = "_file"
PARTITION = "_kafka_partition"
OFFSET = "_kafka_offset"
SENT_AT = "_kafka_timestamp"
LOAD_ID = "_load_id"
LOADED_AT = "_loaded_at"
PARENT_ID = "_parent_id"
INDEX = "_index"
VALID_FROM = "_valid_from"
VALID_TO = "_valid_to"
ROW_HASH = "_row_hash"
DELETED = "_deleted"
AS_OF = "_as_of"
REASON = "_reason"
LINE = "_line"
RECORD = "_record"

ORIGIN = frozenset({ROW_ID, PARENT_ID, DS, FILE})
"""The columns that say where a row was found, and nothing of its values."""

_OURS = {ROW_ID, DS, SOURCE, FILE, LOAD_ID, LOADED_AT, PARENT_ID, INDEX, VALID_FROM, VALID_TO}
_OURS |= {ROW_HASH, DELETED, AS_OF, REASON, LINE, RECORD, PARTITION, OFFSET, SENT_AT}
# Postgres and its relatives own the system columns, and readers of the lake take `ds` from the path.
_ENGINES = {"oid", "tableoid", "xmin", "xmax", "cmin", "cmax", "ctid", "gp_segment_id", "rowid", "ds"}
RESERVED = frozenset(_OURS | _ENGINES)

_SYMBOL_WORDS = {"+": "plus", "-": "minus", "%": "percent", "#": "number", "*": "star"}
_SYMBOL_WORDS |= {"<": "lt", ">": "gt", "=": "eq", "≤": "lt eq", "≥": "gt eq"}
# A hyphen between words is no minus, and in `#text` or `$ref` the sign is only a prefix.
_MAYBE_SYMBOL = re.compile(r"(?<!\S)-(?=\d)|-$|[#$](?![^\W\d])|[^\w\s#$-]")
_GRADE = re.compile(r"[^\W\d](?:[-+#*]+)")


@lru_cache(maxsize=8192)
def fold(name: str) -> str:
    """Lower snake case, keeping the letters of any script: `InvoiceID` gives `invoice_id`."""
    text = unicodedata.normalize("NFKC", name)
    marked = []
    for before, letter, after in zip(" " + text, text, text[1:] + " ", strict=False):
        ends_acronym = before.isupper() and after.islower()
        if letter.isupper() and (before.islower() or ends_acronym or (before.isdigit() and after.islower())):
            marked.append(" ")
        # Combining marks are part of the word in Devanagari, Thai and other scripts.
        is_kept = letter == "_" or letter.isalnum() or unicodedata.category(letter).startswith("M")
        marked.append(letter if is_kept else " ")
    folded = re.sub(r"[ _]+", lambda gap: "_" if " " in gap[0] else gap[0], "".join(marked).strip())
    return folded.lower() or "_"


@lru_cache(maxsize=8192)
def spell_out(name: str) -> str:
    """`fold`, with a word for each symbol that has a meaning: `Price €` gives `price_euro`."""

    def word(symbol: re.Match[str]) -> str:
        if symbol[0] == "#" and _GRADE.fullmatch(name):
            return " sharp "
        is_named = unicodedata.category(symbol[0]) in ("Sc", "Sm", "So")
        named = unicodedata.name(symbol[0], "").lower().removesuffix(" sign") if is_named else ""
        return f" {said} " if (said := _SYMBOL_WORDS.get(symbol[0], named)) else symbol[0]

    return fold(_MAYBE_SYMBOL.sub(word, name))


@lru_cache(maxsize=8192)
def column_name(name: str) -> str:
    """`fold`, unless the symbols are most of what the name says, as in `+1`, `%` and `C++`."""
    return fold(name) if any(map(str.isalpha, name)) and not _GRADE.fullmatch(name) else spell_out(name)


def fold_path(path: Iterable[str], step: Callable[[str], str] = fold) -> str:
    return SEPARATOR.join(map(step, path))


def unique_name(wanted: str, identity: str, taken: Container[str] = ()) -> str:
    """`wanted`, or where that is too long or taken, a name ending in a hash of `identity`."""
    name = f"{wanted}_" if wanted in RESERVED else wanted
    while name in taken or len(name.encode()) > MAX_NAME_BYTES:
        identity = hashlib.sha256(identity.encode()).hexdigest()
        stem = wanted.encode()[: MAX_NAME_BYTES - 7].decode(errors="ignore")
        name = f"{stem}_{identity[:6]}"
    return name
