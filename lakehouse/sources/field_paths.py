"""The fields of a sample of documents, as dotted paths."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from lakehouse.transform.python_to_arrow import are_ids

_MANY_KEYS = 50
_SPARSE = 10  # Fewer than one of this many documents has the typical key.


def field_classes(documents: list[Any], *, into_arrays: bool) -> dict[str, set[type]]:
    """Each path with the classes of its values other than null.

    An object whose keys are data counts as one value, a `dict`, and `*` stands for its keys.
    """
    found: dict[str, set[type]] = {}

    def visit(path: str, values: list[Any]) -> None:
        values = list(_elements(values)) if into_arrays else values
        objects = [value for value in values if isinstance(value, dict)]
        is_map = bool(path) and _has_data_for_keys(objects)
        if path and (others := [value for value in values if is_map or not isinstance(value, dict)]):
            found[path] = set(map(type, others)) - {type(None)}
        members = defaultdict(list)
        for name, member in chain.from_iterable(each.items() for each in objects):
            # A key that is itself an address has no place in a source's file.
            members["*" if is_map or "@" in name[1:] else name].append(member)
        for name, member_values in members.items():
            visit(f"{path}.{name}" if path else name, member_values)

    visit("", documents)
    return found


def _has_data_for_keys(objects: list[dict[str, Any]]) -> bool:
    keys = dict.fromkeys(chain.from_iterable(objects))
    is_sparse = sum(map(len, objects)) * _SPARSE < len(keys) * len(objects)
    return are_ids(keys, objects) or (len(keys) > _MANY_KEYS and is_sparse)


def _elements(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _elements(value) if isinstance(value, list) else [value]
