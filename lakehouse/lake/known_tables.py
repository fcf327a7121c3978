"""The tables that a database has been seen to have, by which a new one is told from one that is unwanted."""

from collections.abc import Iterable

from lakehouse.lake.manifest import Versioned
from lakehouse.lake.store import Store


class _Document(Versioned):
    offered: tuple[str, ...] = ()
    """Those that the source's file has listed, now or once."""
    noticed: tuple[str, ...] = ()
    """The others."""


class KnownTables:
    """Reads and updates a source's file under `catalogs/`. Names are as the database spells them."""

    def __init__(self, store: Store, source_name: str) -> None:
        self._store = store
        self._key = f"catalogs/{source_name}.json"
        self._stored = store.document(_Document, self._key)[0]

    @property
    def offered(self) -> set[str]:
        return set(self._stored.offered if self._stored else ())

    def note(self, listed: Iterable[str], unlisted: Iterable[str] = ()) -> list[str]:
        """Returns the unlisted tables that are new. At the first look, none is."""
        before = self._stored
        offered = self.offered | set(listed)
        noticed = set(before.noticed if before else ())
        new = set(unlisted) - offered - noticed
        self._stored = _Document(
            offered=tuple(sorted(offered)), noticed=tuple(sorted(noticed - offered | new))
        )
        if self._stored != before:
            self._store.put(self._key, self._stored.to_bytes())
        return sorted(new) if before else []
