"""Stops rows in which a masked or sensitive field may have come under another name."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa

from lakehouse.config.masks import ANY_FIELD, MaskScope, loose_name
from lakehouse.config.project import Table
from lakehouse.core.columns.raw import BOOKKEEPING, RAW_FILE, Reading, tag_of
from lakehouse.errors import DataError
from lakehouse.lake.lake import Lake
from lakehouse.privacy.fields import PLAIN, WHOLE, Documents, FieldSurvey, Path, Row, is_like_data
from lakehouse.privacy.policy import Policy, PolicyFile
from lakehouse.privacy.rewriting import stored_revisions

Suspects = dict[Path, set[str]]
"""New fields, each with the protected ones that it may stand for."""

_MOST_LISTED = 100


class RenameCheck:
    """Fails a batch with a new field, unless every masked or sensitive field comes beside it.

    A field is new until it has been stored.
    """

    def __init__(self, table: Table[Any], lake: Lake, policy: PolicyFile) -> None:
        self._table, self._lake, self._policy = table, lake, policy
        options = table.config
        self._protected = {name: self._scope([name]) for name in (*options.mask, *options.sensitive)}
        self._protections = lru_cache(maxsize=10_000)(self._find_protections)
        self._unmasked = self._scope(options.unmasked)
        self._roles = self._scope(filter(None, [*options.key, options.cursor, options.deleted]))
        stored = policy.read()
        self._known, self._stopped = set(stored.fields), stored.stopped
        self._survey = self._new_survey()
        self._is_first_read = False

    def start_read(self) -> None:
        self._is_first_read = False

    def check(self, batch: pa.RecordBatch) -> None:
        if not (len(batch) or self._header(batch)):  # A schema alone cannot show a field inside JSON.
            return
        columns, documents, leaves = self._survey.take(batch)
        if not (new := self._unknown(_with_parents(leaves))):
            return
        was_empty = not self._known
        self._known |= self._policy.read().fields
        if not self._known:
            self._learn_from_raw(new)
        self._is_first_read |= was_empty and not self._known
        header = self._header(batch)
        if suspects := self._suspects(self._unknown(leaves), columns, documents, header):
            self._learn_from_raw(suspects)
            if suspects := self._confirmed(suspects, bool(columns)):
                self._survey = self._new_survey()
                file = f"{batch[RAW_FILE][0]}: " if len(batch) and RAW_FILE in batch.schema.names else ""
                raise DataError(file + self._stop(suspects, header))
        self._learn(map(loose_name, new))

    def _scope(self, references: Iterable[str]) -> MaskScope:
        return MaskScope.covering(references, self._table.config.rename)

    def _new_survey(self) -> FieldSurvey:
        whole = {loose_name([name, WHOLE]) for name in self._table.config.json_fields}
        return FieldSurvey(self._scope(self._protected), self._known | whole)

    def _find_protections(self, path: Path) -> frozenset[str]:
        """The references in `mask` and `sensitive` that cover the field, and their earlier or later names."""
        found = {name for name, scope in self._protected.items() if scope.kind_at(path)}
        for _ in self._protected:  # A field may have been renamed more than once.
            for name in self._protected:
                if (former := self._stopped.get(loose_name([name]))) and found & {name, former}:
                    found |= {name, former}
        return frozenset(found)

    def _unknown(self, paths: Iterable[Path]) -> list[Path]:
        """A masked field never becomes known, so that taking its mask off does not let it pass."""
        return [
            path
            for path in dict.fromkeys(paths)
            if loose_name(path) not in self._known and not self._is_masked(path)
        ]

    def _is_masked(self, path: Path) -> bool:
        return any(self._protected[name].kind_at(path) for name in self._table.config.mask)

    def _header(self, batch: pa.RecordBatch) -> list[str]:
        """The names of the columns, if they were read from a line that may as well be a row."""
        is_python = self._table.source.config.runs_user_code
        return [
            field.name
            for field in batch.schema
            if tag_of(field) is Reading.UNTYPED
            or (is_python and not tag_of(field) and field.name not in BOOKKEEPING)
        ]

    def _is_familiar(self, header: list[str]) -> bool:
        count = sum(
            loose_name([name]) in self._known
            or bool(self._protections((name,)) or self._roles.kind_at([name]))
            for name in header
        )
        return count >= min(2, len(header) / 2)

    def _suspects(
        self, new: list[Path], columns: Row, documents: list[Documents], header: list[str]
    ) -> Suspects:
        new = [
            path
            for path in new
            if not (self._protections(path) or self._unmasked.kind_at(path) or self._roles.kind_at(path))
            if path[-1] != WHOLE
        ]
        if not new:
            return {}
        is_doubtful = not (self._is_first_read or self._is_familiar(header))
        shared = self._present({} if is_doubtful else columns)
        rows = [self._distinct_rows(each, {*new}) for each in documents]
        anywhere = [{field for _, protected in each for field in protected} for each in rows]
        in_batch = shared.union(*anywhere)
        beside: dict[Path, set[tuple[str, bool]]] = defaultdict(set)
        for position, each in enumerate(rows):
            elsewhere = shared.union(*anywhere[:position], *anywhere[position + 1 :])
            for paths, protected in each:
                for path in paths:
                    beside[path] |= protected | elsewhere

        def may_stand_for(path: Path, name: str) -> bool:
            protected = beside.get(path, in_batch)
            if header and _is_repeat_or_address(path[0], name):
                return True
            if _resembles(path, name):  # The old field may be left in place, empty.
                is_filled = columns.get(path, True) and not self._is_first_read
                return (name, is_filled) not in protected
            return (name, False) not in (in_batch if self._is_first_read else protected)

        found = {path: {name for name in self._protected if may_stand_for(path, name)} for path in new}
        return {path: names for path, names in found.items() if names}

    def _present(self, row: Row) -> set[tuple[str, bool]]:
        """Each protected field of the row with False, and with True as well if it has a value."""
        return {
            (name, has_value)
            for path, is_filled in row.items()
            for name in self._protections(path)
            for has_value in (False, is_filled)
        }

    def _distinct_rows(
        self, documents: Documents, new: set[Path]
    ) -> set[tuple[frozenset[Path], frozenset[tuple[str, bool]]]]:
        """The new and the protected fields of each row, until every new one has come with all of those."""
        distinct, depth = set(), len(documents.path)
        doubtful = {path for path in new if len(path) > depth and path[:depth] == documents.path}
        for row in self._survey.rows(documents):
            distinct.add((frozenset(row.keys() & new), protected := frozenset(self._present(row))))
            if len(protected) == 2 * len(self._protected) and not (doubtful := doubtful - row.keys()):
                break
        return distinct

    def _confirmed(self, suspects: Suspects, has_schema: bool) -> Suspects:
        """A sensitive field that was never stored has not been renamed: it may be optional or computed."""
        options = self._table.config
        is_due = self._is_first_read and has_schema and not options.transform
        stored = {name for known in self._known for name in self._protections(tuple(known.split(".")))}
        expected = {*options.mask, *(options.sensitive if is_due else stored)}
        return {path: names for path in self._unknown(suspects) if (names := suspects[path] & expected)}

    def _learn_from_raw(self, wanted: Collection[Path]) -> None:
        """Looks for fields in rows that were stored before the lake kept their names, the newest first."""
        if self._policy.read().knows_all_fields:
            return
        survey = self._new_survey()
        for revision in reversed(stored_revisions(self._table, self._lake)):
            for batch in filter(len, self._lake.read(revision.files)):
                paths = _with_parents(survey.take(batch)[2])
                self._known.update(map(loose_name, self._unknown(paths)))
            if not self._unknown(wanted):
                break
        else:
            self._learn((), knows_all_fields=True)
        self._learn(())

    def _learn(self, names: Iterable[str], **values: object) -> None:
        self._known.update(names)
        self._policy.change(lambda old: old.model_copy(update={"fields": old.fields | self._known, **values}))

    def _stop(self, suspects: Suspects, header: list[str]) -> str:
        is_familiar = self._is_familiar(header)
        named = {
            path: names
            for path, names in suspects.items()
            if not any(step not in (ANY_FIELD, PLAIN) and is_like_data(step) for step in path)
            if is_familiar or any(_resembles(path, name) for name in names)
        }
        self._policy.change(lambda old: _with_stopped(old, named))
        return explain_suspects(self._table, suspects, list(named), bool(header))


def _with_parents(paths: Iterable[Path]) -> list[Path]:
    return [path[:end] for path in paths for end in range(1, len(path) + 1)]


def _with_stopped(policy: Policy, suspects: Suspects) -> Policy:
    def former(path: Path, names: set[str]) -> str:
        likely = [name for name in names if _resembles(path, name)] or [*names]
        return likely[0] if len(likely) == 1 else ""

    stopped = {loose_name(path): former(path, names) for path, names in suspects.items()}
    return policy.model_copy(update={"stopped": policy.stopped | stopped})


def _resembles(path: Path, reference: str) -> bool:
    own, other = loose_name(path).rpartition(".")[2], loose_name([reference]).rpartition(".")[2]
    return len(shorter := min(own, other, key=len)) > 3 and shorter in own and shorter in other


def _is_repeat_or_address(column: str, reference: str) -> bool:
    """A header's second `email` is named `email_2`."""
    stem = re.sub(r"_\d+$", "", column)
    return loose_name([stem]) == loose_name([reference]) or bool(re.search(r"\w@\w", column))


def explain_suspects(
    table: Table[Any], suspects: Mapping[Path, set[str]], named: list[Path], has_header: bool
) -> str:
    lacking = sorted(set().union(*suspects.values()))
    named.sort(key=lambda path: not any(_resembles(path, name) for name in lacking))
    names = [_in_yaml(".".join(path).removesuffix(f".{PLAIN}")) for path in named[:_MOST_LISTED]]
    first, masks = names[0] if names else "NAME", table.config.mask
    line = next(
        (f"`{first}: {masks[name]}` to `mask`" for name in lacking if name in masks),
        f"`{first}` to `sensitive`",
    )
    listed = [f"`{name}`" for name in names]
    if unnamed := len(suspects) - len(names):
        listed.append(f"{unnamed:,} whose names are not shown, since they may be data")
    no_header = " If the file has no header, give it `names`." if unnamed and has_header else ""
    return (
        f"Nothing was stored: {', '.join(f'`{name}`' for name in lacking)} may have come under another "
        f"name. New fields: {', '.join(listed)}.{no_header} If one is personal, add {line}. "
        f"If they are fine in the clear, add `unmasked: [{', '.join(names + ['NAME'] * bool(unnamed))}]`."
    )


def _in_yaml(name: str) -> str:
    is_keyword = name.lower() in ("no", "yes", "on", "off", "null")
    is_plain = re.fullmatch(r"\w[\w .*-]*(?<! )", name) and not is_keyword
    return name if is_plain else json.dumps(name, ensure_ascii=False)
