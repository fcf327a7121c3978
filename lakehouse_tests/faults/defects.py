"""Ways to break the product inside a command's process, which the suite must notice."""

import duckdb


def no_transactions() -> None:
    plain = duckdb.DuckDBPyConnection.execute

    def execute(connection, statement, *values):
        without = statement.removeprefix("BEGIN").removesuffix("COMMIT").removesuffix("ROLLBACK")
        return plain(connection, without or "SELECT 0", *values)

    duckdb.DuckDBPyConnection.execute = execute


def no_note_of_a_refresh() -> None:
    from lakehouse.lake.folder_store import FolderStore

    plain = FolderStore.put
    FolderStore.put = lambda store, key, data: key.startswith("refreshing/") or plain(store, key, data)


def no_deleting() -> None:
    from lakehouse.lake.folder_store import FolderStore

    FolderStore.delete = lambda store, keys: None


def no_note_of_appended_changes() -> None:
    from lakehouse.lake.log_record import Changes

    Changes.are_in = lambda changes, raw: False
