"""Chooses the engine that a URL names."""

import pkgutil

import sqlalchemy as sa

from lakehouse.config.project import Project
from lakehouse.core.redaction import remember_secret
from lakehouse.errors import SetupError
from lakehouse.sources.sql.database import Database
from lakehouse.sources.sql.oracle import Oracle
from lakehouse.sources.sql.sql_server import SqlServer

_POSTGRES = ("postgresql+psycopg", "lakehouse.sources.sql.postgres:Postgres")
_MYSQL = ("mysql+pymysql", "lakehouse.sources.sql.mysql:MySQL")
# Whichever driver the URL names, these engines are read with the one that we know to be exact.
ENGINES = {
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "sqlite": ("sqlite", "lakehouse.sources.sql.sqlite:SQLite"),
}
# These are read with the driver that the URL names.
_DIALECTS: dict[str, type[Database]] = {"oracle": Oracle, "mssql": SqlServer}


def open_database(written_url: str, project: Project, isolation: str | None = None) -> Database:
    """Does not connect yet."""
    url = database_url(written_url, project)
    if (backend := url.get_backend_name()) not in ENGINES:
        return _DIALECTS.get(backend, Database)(url, project.zone, isolation)
    database: Database = pkgutil.resolve_name(ENGINES[backend][1])(url, project.zone)
    return database


def database_url(written_url: str, project: Project) -> sa.URL:
    """With the driver that we use, and a file's path from the project's folder."""
    try:
        url = sa.make_url(written_url)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise SetupError(
            "A database's URL should look like postgresql://user:password@host/database or "
            "sqlite:///file.db. In a password, write @ as %40."
        )
    for password in (url.password, *url.normalized_query.get("password", ())):
        remember_secret(password or "")
    backend = url.get_backend_name()
    if backend == "sqlite":
        url = url.set(database=str(project.path(url.database or "")), query={})
    return url.set(drivername=ENGINES[backend][0]) if backend in ENGINES else url
