"""What a failed step or item says."""

import traceback

from lakehouse.core.redaction import redact
from lakehouse.errors import LakehouseError


def describe_failure(error: Exception) -> str:
    is_expected = isinstance(error, LakehouseError | OSError)
    return redact(str(error) if is_expected else "".join(traceback.format_exception(error)))
