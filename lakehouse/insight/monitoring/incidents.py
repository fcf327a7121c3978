"""Groups findings into incidents, so that a fault gives one alert however often it recurs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict

from lakehouse.config import days
from lakehouse.config.alerts import AlertKind
from lakehouse.config.project import Project
from lakehouse.core.redaction import redact
from lakehouse.lake.manifest import Versioned, fingerprint

_QUIET = timedelta(hours=1)
_MOST_REMEMBERED = 1000
_MOST_LISTED = 10
_LONGEST_CAUSE = 1500
_VARYING_PARTS = re.compile(r", such as .*|\S*\d\S*")
_TITLES = {
    "failed": "{} failed",
    "blocked": "{} has a blocked day",
    "rejected": "{} has rejected rows",
    "drift": "{} has drifted",
    "stale": "{} is stale",
    "log": "the log of {} needs attention",
    "warning": "{} failed a check",
    "success": "runs succeeded",
}


@dataclass(frozen=True)
class Finding:
    """One observation, good or bad, of a run, table, source or check."""

    kind: AlertKind
    subject: str
    part: str = ""
    """The day that it is about, or for a stale source the table."""
    cause: str | None = None
    """None if this part is healthy."""
    page: str = ""
    """A path in the Dagster UI."""
    happens_once: bool = False
    """It is no fault that lasts or recurs, so it opens no incident and always gives an alert."""

    @property
    def title(self) -> str:
        return _TITLES[self.kind].format(self.subject)


class Alert(BaseModel):
    """A message that waits to be delivered."""

    kind: AlertKind
    title: str
    body: str
    subject: str = ""
    delivered_to: set[str] = set()


class Incident(BaseModel):
    """An unresolved problem of one kind and subject, for which an alert has been raised."""

    parts: set[str] = set()
    causes: list[str] = []
    """Fingerprints of the causes that have been alerted."""
    told_at: datetime
    seen_at: datetime
    has_eased: bool = False
    """Some other part has been found healthy since the problem last occurred."""

    def needs_alert(self, faults: list[Finding], now: datetime) -> bool:
        """Waiting for quiet keeps a backfill of mixed days, or a fault of many wordings, to one alert."""
        has_new_cause = any(_cause_fingerprint(fault) not in self.causes for fault in faults)
        has_returned = self.has_eased and any(fault.part not in self.parts for fault in faults)
        return (has_new_cause and now - self.told_at > _QUIET) or (
            has_returned and now - self.seen_at > _QUIET
        )


class AlertState(Versioned):
    """The open incidents, the undelivered alerts, and how far the run log has been read."""

    model_config = ConfigDict(frozen=False)

    sequence: int | None = None
    """The last entry of the run log that has been read."""
    sender: str | None = None
    """The machine that is delivering the outbox, which others leave alone for a while."""
    sending_since: datetime | None = None
    incidents: dict[str, Incident] = {}
    outbox: list[Alert] = []

    def note(self, findings: Iterable[Finding], project: Project) -> None:
        """Updates the incidents and queues alerts. Of several findings on one part, the last counts."""
        wanted = project.settings.alerts.on if project.settings.alerts else ()
        groups: dict[str, dict[str, Finding]] = {}
        for finding in findings:
            if finding.kind in wanted and finding.happens_once:
                self.outbox.append(_compose([finding], project))
            elif finding.kind in wanted:
                groups.setdefault(f"{finding.kind} {finding.subject}", {})[finding.part] = finding
        for name, found in groups.items():
            faults = [finding for finding in found.values() if finding.cause is not None]
            if faults and faults[0].kind == "success":
                self._add_success(_compose(faults, project))
            elif self._update(name, faults, {part for part, each in found.items() if each.cause is None}):
                self.outbox.append(_compose(faults, project))

    def _update(self, name: str, faults: list[Finding], healthy: set[str]) -> bool:
        """Returns whether the faults call for an alert."""
        now, incident = days.now(), self.incidents.pop(name, None)
        if incident and healthy:
            incident.parts -= healthy
            incident.has_eased |= not faults
        if not faults:
            self.incidents |= {name: incident} if incident and incident.parts else {}
            return False
        needs_alert = incident is None or incident.needs_alert(faults, now)
        incident = self.incidents[name] = incident or Incident(told_at=now, seen_at=now)
        if needs_alert:
            causes = dict.fromkeys([*incident.causes, *map(_cause_fingerprint, faults)])
            incident.causes, incident.told_at = list(causes)[-_MOST_REMEMBERED:], now
        if new_parts := {fault.part for fault in faults} - incident.parts:
            incident.parts = set(sorted(incident.parts | new_parts)[-_MOST_REMEMBERED:])
            incident.seen_at, incident.has_eased = now, False
        return needs_alert

    def _add_success(self, alert: Alert) -> None:
        """Successes that wait together go out as one."""
        earlier = [each for each in self.outbox if each.kind == "success" and not each.delivered_to]
        bodies = [body for each in (*earlier, alert) for body in each.body.split("\n\n")]
        alert.body = "\n\n".join(bodies[-_MOST_LISTED:])
        self.outbox = [*(each for each in self.outbox if each not in earlier), alert]


def _cause_fingerprint(fault: Finding) -> str:
    """The cause without its counts, dates and samples."""
    return fingerprint(_VARYING_PARTS.sub("", fault.cause or ""))[:12]


def _compose(faults: list[Finding], project: Project) -> Alert:
    first, config = faults[0], project.settings.alerts
    assert config is not None
    cause = redact(first.cause or "")
    if len(cause) > _LONGEST_CAUSE:  # A traceback says the most at its end.
        cause = f"{cause[: _LONGEST_CAUSE // 2]} … {cause[-_LONGEST_CAUSE // 2 :]}"
    lines = [f"{first.part}: {cause}" if first.part else cause]
    if others := [fault.part for fault in faults[1:]]:
        more = ", …" if len(others) > _MOST_LISTED else ""
        lines.append(f"And {len(others):,} more: {', '.join(others[:_MOST_LISTED])}{more}")
    lines.append(config.ui_url.rstrip("/") + first.page)
    place = " ".join(filter(None, [project.folder.name, project.environment]))
    title = f"[{place}] {first.title}"
    return Alert(kind=first.kind, title=title, body="\n".join(lines), subject=first.subject)
