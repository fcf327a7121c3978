"""The `alerts:` section."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from lakehouse.config.model import Model, Secret, as_list

AlertKind = Literal["failed", "blocked", "rejected", "drift", "stale", "log", "warning", "success"]


class AlertsConfig(Model):
    urls: Annotated[
        tuple[Secret, ...],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ]
    """Apprise URLs. Every alert goes to each."""
    on: Annotated[
        tuple[AlertKind, ...], BeforeValidator(as_list, json_schema_input_type=AlertKind | list[AlertKind])
    ] = ("failed", "blocked", "rejected", "drift", "stale", "log")
    """The kinds of alert to send."""
    ui_url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")] = "http://127.0.0.1:3000"
    """Where the people who get the alerts open the Dagster UI."""
