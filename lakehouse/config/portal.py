"""The `portal:` section, and the addresses of the portal's pages."""

import os
from datetime import date
from typing import Annotated, cast
from urllib.parse import quote

from pydantic import ByteSize, Field, StringConstraints

from lakehouse.config.model import Model

DEFAULT_PORT = 3001
URL_VARIABLE = "LAKEHOUSE_PORTAL_URL"


class PortalConfig(Model):
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")] | None = None
    """Where people open the portal, for Dagster's links. `lakehouse ui` and `deploy/` know it already."""
    max_upload: Annotated[ByteSize, Field(title="size", gt=0)] = Field(
        default=cast(ByteSize, "100MB"), validate_default=True
    )
    """The largest file that may be uploaded."""

    def link(self, table: str, day: date | None = None) -> str:
        """The address of a table's page, or of one of its days."""
        home = self.url or os.environ.get(URL_VARIABLE) or f"http://127.0.0.1:{DEFAULT_PORT}"
        return f"{home.rstrip('/')}/tables/{quote(table)}{f'/{day}' if day else ''}"
