"""What a collection's first and last documents say about its fields."""

from pymongo.collection import Collection

from lakehouse.sources.field_paths import field_classes
from lakehouse.sources.mongodb.connection import Document

_SAMPLE = 100


def sample_fields(collection: Collection[Document]) -> dict[str, set[type]]:
    """Each dotted path outside arrays, with the classes of its values other than null."""
    ends = (collection.find(sort=[("_id", direction)], limit=_SAMPLE) for direction in (1, -1))
    return field_classes([document for end in ends for document in end], into_arrays=False)
