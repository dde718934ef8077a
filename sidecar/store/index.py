"""A disposable SQLite cache that avoids replaying the ledger and rereading watched files."""

import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

# Increment after any change to the tables or their contents. This rebuilds existing indexes.
FORMAT = 14

# Tables that are derived from the ledger.
LEDGER_TABLES = (
    "runs",  # run key -> its current entry
    "records",  # run key and id of each ingested record, where the id is not the run key
    "skills",  # skill id -> `SkillState`
    "state",  # the rest of `ProjectState`, and the fingerprint of its ledger
)
# Tables that a replay of the ledger cannot restore.
CHECKPOINT_TABLES = (
    "signatures",  # watched file -> its size and times when it was read
    "cursors",  # watched file -> how much of it was ingested
    "joins",  # benchmark task -> its attempts and their verdicts
    "excerpts",  # skill and failure mode -> excerpts of the latest runs
    "sources",  # run key -> `RunSource`, while diagnosis is enabled
    "transcripts",  # run key -> its redacted transcript, for recent runs that have no file
    "undiagnosed",  # the keys of the runs that await diagnosis
    "memos",  # results that are slow to compute: compiled templates and skill statuses
)
MAX_CACHED_RESULTS = 5000
ROWS_PER_INSERT = 200
# An upsert writes fewer pages than INSERT OR REPLACE.
_UPSERT_CLAUSE = "ON CONFLICT (key) DO UPDATE SET value = excluded.value"


class SqliteIndex:
    """Key-value tables that map text to bytes. Create one with `open_index`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.db = connection
        self.fallback_index: SqliteIndex | None = None  # `cache_result` also reads its results
        # This also runs at exit, where closing the database removes the write-ahead log.
        weakref.finalize(self, connection.close)

    def get_rows(self, table: str, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the values of those `keys` that exist in `table`."""
        query = f"SELECT key, value FROM {table} WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self.db.execute(query, (msgspec.json.encode(list(keys)).decode(),)))

    def get_all_rows(self, table: str) -> dict[str, bytes]:
        return dict(self.db.execute(f"SELECT key, value FROM {table}"))

    def iter_values(self, table: str) -> Iterator[bytes]:
        return (value for (value,) in self.db.execute(f"SELECT value FROM {table}"))

    def put_rows(self, table: str, rows: Mapping[str, bytes]) -> None:
        """Insert or update `rows`. Multi-row statements take half the time of `executemany`."""
        parameters = [column for key in sorted(rows) for column in (key, rows[key])]
        for start in range(0, len(parameters), 2 * ROWS_PER_INSERT):
            chunk = parameters[start : start + 2 * ROWS_PER_INSERT]
            placeholders = ",".join(["(?,?)"] * (len(chunk) // 2))
            self.db.execute(f"INSERT INTO {table} VALUES {placeholders} {_UPSERT_CLAUSE}", chunk)

    def cache_result(self, key: str, compute_value: Callable[[], bytes]) -> bytes:
        """Return the value cached under `key`, calling `compute_value` only on a cache miss."""
        for index in filter(None, (self, self.fallback_index)):
            if row := index.db.execute("SELECT value FROM memos WHERE key = ?", (key,)).fetchone():
                return bytes(row[0])
        value = compute_value()
        self.put_recent_row("memos", key, value, MAX_CACHED_RESULTS)
        return value

    def put_recent_row(self, table: str, key: str, value: bytes, max_row_count: int) -> None:
        """Store `value` under `key`, and delete all but the last `max_row_count` rows."""
        cursor = self.db.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (key, value))
        self.db.execute(
            f"DELETE FROM {table} WHERE rowid <= ? - ?", (cursor.lastrowid, max_row_count)
        )

    def delete_rows(self, table: str, keys: Iterable[str]) -> None:
        self.db.executemany(f"DELETE FROM {table} WHERE key = ?", ((key,) for key in keys))

    def clear_tables(self, *, include_checkpoints: bool) -> None:
        """Empty `LEDGER_TABLES`, and `CHECKPOINT_TABLES` too if `include_checkpoints` is true."""
        tables = LEDGER_TABLES + CHECKPOINT_TABLES if include_checkpoints else LEDGER_TABLES
        for table in tables:
            self.db.execute(f"DELETE FROM {table}")


def open_index(path: str) -> SqliteIndex:
    """Open or create the index at `path`. Recreate its tables if its format is not `FORMAT`."""
    connection = sqlite3.connect(path, check_same_thread=False)
    index = SqliteIndex(connection)
    connection.execute("PRAGMA page_size = 16384")
    # A power failure may lose the last commits, but never applies one partially. The index is
    # then rebuilt from the ledger.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -32000")
    connection.execute("PRAGMA secure_delete = ON")  # overwrite deleted rows with zeros
    (stored_format,) = connection.execute("PRAGMA user_version").fetchone()
    if stored_format != FORMAT:
        for table in LEDGER_TABLES + CHECKPOINT_TABLES:
            connection.execute(f"DROP TABLE IF EXISTS {table}")
            # The records table holds only keys.
            options = "WITHOUT ROWID" if table == "records" else ""
            connection.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, value BLOB) {options}")
        if stored_format:
            # Remove the free pages and log frames, which may hold rows of the earlier format.
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        connection.execute(f"PRAGMA user_version = {FORMAT}")
    return index
