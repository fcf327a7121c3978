"""Keeps masks and erasures working when a database's columns are renamed."""

from collections.abc import Mapping, Sequence
from typing import Any

from lakehouse.config.masks import MaskScope, loose_name
from lakehouse.config.project import Table
from lakehouse.errors import DataError
from lakehouse.lake.store import Store
from lakehouse.privacy.policy import Policy, PolicyFile
from lakehouse.privacy.renamed_fields import explain_suspects


def refuse_moved_masks(table: Table[Any], store: Store, before: Sequence[str], now: Sequence[str]) -> None:
    """Stops if another column stands where a masked or sensitive one stood.

    Rows cannot show that, if the former name has been given to a new column.
    """
    options = table.config

    def is_among(references: Sequence[str], name: str) -> bool:
        return MaskScope.covering(references, options.rename).at([name]) is not None

    protected = [*options.mask, *options.sensitive]
    stayed = {name for name in before if name in now and not is_among(protected, name)}

    def neighbours(columns: Sequence[str], name: str) -> set[str]:
        return stayed & set(columns[: columns.index(name)])

    suspects: dict[tuple[str, ...], set[str]] = {}
    for at, old in enumerate(before):
        if not (references := {each for each in protected if is_among([each], old)}):
            continue
        earlier = neighbours(before, old)
        heirs = [name for name in now if name not in before and neighbours(now, name) == earlier]
        if old in now and neighbours(now, old) != earlier:
            heirs = heirs or list(now[at : at + 1])
        elif old in now:  # A new column comes last, so with no other behind it, it may be that one.
            heirs = [name for name in heirs if earlier == stayed and now.index(name) < now.index(old)]
        if not any(is_among(protected, name) for name in heirs):
            for name in (name for name in heirs if not is_among(options.unmasked, name)):
                suspects.setdefault((name,), set()).update(references)
    if suspects:
        stopped = {loose_name(path): min(names) for path, names in suspects.items()}
        PolicyFile(store, table).change(lambda old: old.model_copy(update={"stopped": old.stopped | stopped}))
        raise DataError(explain_suspects(table, suspects, list(suspects), has_header=False))


def erasing_by(policy: Policy, columns: Sequence[str]) -> list[str]:
    """Those of the columns by which erased rows are recognized."""
    fields = {loose_name([name]) for rule in policy.erased for name in rule.fields}
    return [name for name in columns if loose_name([name]) in fields]


def with_renamed_fields(policy: Policy, renamed: Mapping[str, str]) -> Policy:
    """Erased rows are also kept out under the columns' new names."""
    new = {loose_name([old]): name for old, name in renamed.items()}
    rules = [
        rule.model_copy(update={"fields": tuple(new.get(loose_name([name]), name) for name in rule.fields)})
        for rule in policy.erased
    ]
    return policy.including(Policy(erased=tuple(rules)))
