"""Saves an edit: audits it, writes it, commits it under git, keeps it for undoing, and reloads Dagster."""

import os
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

import requests
from filelock import FileLock

from lakehouse.config import days
from lakehouse.config.project import Project
from lakehouse.config.variables import own_environment
from lakehouse.core.columns.names import fold
from lakehouse.core.redaction import redact
from lakehouse.discovery.passwords import save_variables
from lakehouse.errors import UsageError
from lakehouse.lake.folder_store import FolderStore
from lakehouse.lake.lake import open_lake
from lakehouse.lake.manifest import Versioned
from lakehouse.portal.changing.review import Edit, Effect, inside, read_editable
from lakehouse.portal.serving import portal, viewer
from lakehouse.privacy import audit

RELOADING = "Dagster is reloading."
_RELOAD = """mutation { reloadWorkspace {
  ... on Workspace { locationEntries { locationOrLoadError { __typename } } }
} }"""
_CHANGES_LISTED = 100


class StaleEditError(UsageError):
    """The file is no longer as it was when the edit began."""


class Change(Versioned):
    """A saved edit."""

    id: str
    at: datetime
    who: str
    summary: str
    name: str
    before: str | None
    after: str | None
    effects: tuple[Effect, ...] = ()
    committed: str = ""
    reloaded: str = ""

    @property
    def edit(self) -> Edit:
        return Edit(self.name, self.before, self.after)


def save(
    project: Project, edit: Edit, summary: str, effects: Iterable[Effect], variables: Mapping[str, str]
) -> Change:
    """`variables` go to `.env`, and into no record."""
    store, who, path = _store(project), viewer().name, inside(project, edit.name)
    with FileLock(store.url("saving")):
        if read_editable(project, edit.name) != edit.before:
            raise StaleEditError(f"{edit.name} has been changed since you opened it, so nothing was saved.")
        # First, so that there is no change without its entry.
        subject = fold(path.stem) if edit.name.startswith("sources/") else f"steps.{path.stem}"
        audit.record(open_lake(project).store, "edit", subject, f"{edit.name}: {summary}", who)
        save_variables(project.folder / ".env", dict(variables))
        if edit.after is None:
            path.unlink()
        elif edit.after != edit.before:
            write_whole(path, [edit.after.encode()])
        change = Change(
            id=str(time.time_ns()),
            at=days.now(),
            who=who,
            summary=summary,
            effects=tuple(effects),
            committed="" if edit.after == edit.before else _commit(project, edit.name, summary, who),
            reloaded=RELOADING
            if portal().dagster_url
            else "A Dagster that is running sees it once it is reloaded.",
            **vars(edit),
        )
        _keep(store, change)
    if url := portal().dagster_url:
        threading.Thread(
            target=lambda: _keep(store, change.model_copy(update={"reloaded": _reload(url)})), daemon=True
        ).start()
    return change


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """No run sees half of it: the draft is hidden, and is then renamed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        try:
            draft.writelines(chunks)
            draft.flush()
            os.fsync(draft.fileno())
            os.chmod(draft.name, path.stat().st_mode if path.exists() else path.parent.stat().st_mode & 0o666)
            os.replace(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def changes(project: Project) -> list[Change]:
    """Newest first."""
    store = _store(project)
    return store.documents(Change, sorted(store.sizes("changes"), reverse=True)[:_CHANGES_LISTED])


def find_change(project: Project, number: int) -> Change | None:
    return _store(project).document(Change, f"changes/{number}.json")[0]


def _store(project: Project) -> FolderStore:
    return FolderStore(project.state_folder / "portal")


def _keep(store: FolderStore, change: Change) -> None:
    store.put(f"changes/{change.id}.json", change.to_bytes())


def _commit(project: Project, name: str, summary: str, who: str) -> str:
    """Only this file, whatever else is staged."""
    if not any((folder / ".git").exists() for folder in (project.folder, *project.folder.parents)):
        return ""

    def git(*arguments: str) -> str:
        command = ["git", "--literal-pathspecs", "-C", str(project.folder), *arguments]
        return subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=60, check=True
        ).stdout.strip()

    variables = own_environment() | ({"GIT_AUTHOR_NAME": who} if who else {})
    try:
        known = git("config", "--default=", "--get", "user.email")
        identity = [] if known else ["-c", "user.name=lakehouse portal", "-c", "user.email=portal@localhost"]
        git("add", "--", name)
        git(*identity, "commit", "--only", "--message", f"{name}: {summary}", "--", name)
        return f"Committed to git as {git('rev-parse', '--short', 'HEAD')}."
    except (subprocess.SubprocessError, OSError) as error:
        said = getattr(error, "stderr", None) or getattr(error, "stdout", None) or error
        return redact(f"It is saved, but git did not commit it: {said}")


def _reload(url: str) -> str:
    try:
        with requests.Session() as session:
            session.trust_env = False  # It is on this machine or its network, and not beyond a proxy.
            reply = session.post(f"{url.rstrip('/')}/graphql", json={"query": _RELOAD}, timeout=300)
        places = reply.json()["data"]["reloadWorkspace"]["locationEntries"]
        if all(each["locationOrLoadError"]["__typename"] == "RepositoryLocation" for each in places):
            return "Dagster has reloaded."
        return "Dagster could not load the project. Its page Deployment says why."
    except (requests.RequestException, LookupError, TypeError):
        return "Dagster did not reload. It sees the change once it is reloaded or started again."
