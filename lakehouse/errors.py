"""Every error the product raises on purpose. The class decides whether a retry can help."""

from typing import Any

RETRY_DELAYS = (2, 6, 14)
"""The seconds that a run waits before each retry after a `TransientError`."""


class LakehouseError(Exception):
    """The message is written for the user: it names the cause and, where there is one, the remedy."""


class TransientError(LakehouseError):
    """A passing fault, such as a dropped connection. The same work may succeed later."""


class ConflictError(TransientError):
    """Another run changed the same day or schema first."""


class PermanentError(LakehouseError):
    """Retrying cannot help until a person changes something."""


class DataError(PermanentError):
    """One day's data cannot be published or loaded. Other days are unaffected."""


class EmptyTableError(DataError):
    """The source has the table, but without any rows. It keeps those it has, and holds back no other."""


class SetupError(PermanentError):
    """No day can run: refused credentials, a missing column, driver or variable."""


class MissingTableError(SetupError):
    """The source has no such table. It keeps its rows, and holds back no other."""


class UsageError(PermanentError):
    """The command line or the configuration is wrong (exit status 2)."""


class RunError(LakehouseError):
    """Some day, model or step of a run from Python failed. The others have loaded."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The `RunResult` that the run would have returned."""


def is_retryable(error: Exception) -> bool:
    return isinstance(error, TransientError | ConnectionError | TimeoutError)
