"""Runs a command, holds it at one of its steps, and makes a fault happen there."""

import re
import threading
import time
from collections import Counter
from dataclasses import dataclass

from lakehouse_tests.faults.command import Command
from lakehouse_tests.faults.scenarios import Arguments, Scenario
from lakehouse_tests.faults.site import Site
from lakehouse_tests.faults.steps import Part

KINDS = ("kill", "restart", "cut", "full disk", "race")

_QUIET_SECONDS = 1.5  # A command that makes no step for this long is waiting for a lock, or to try again.
_NO_SPACE = re.compile(r"No space left|disk is full|StorageFull|^507 for", re.IGNORECASE)


@dataclass(frozen=True)
class Fault:
    phase: str
    kind: str
    scenario: Scenario
    part: Part
    moment: float
    """How far through its steps with that part the command has got, from 0 to 1."""
    has_large_days: bool = False
    """Whether rows go to the warehouse while their day is still being extracted."""
    refusals: int = 0
    """The connections that are refused after a cut."""
    spare_bytes: int = 0
    """What is left on a full disk."""
    rival: Arguments = ("run",)
    head_start: int = 1
    """The steps that the rival makes while the command is held."""

    def __str__(self) -> str:
        place = f"{self.moment:.0%} of the {self.part} steps of the {self.scenario.name}"
        return f"{self.kind} at {place}{', with large days' if self.has_large_days else ''}"


class Strike:
    def __init__(self, site: Site, fault: Fault, step: int) -> None:
        self._site = site
        self._fault = fault
        self._step = step
        self._counting = threading.Lock()
        self._steps: Counter[Part] = Counter()
        self._last_step_at = 0.0
        self._met_full_disk = False
        self._has_raced = False
        self._reached, self._released = threading.Event(), threading.Event()
        self.held_at: str | None = None
        self.commands: list[Command] = []

    def carry_out(self) -> None:
        self._site.on_step = self._on_step
        self.commands.append(command := self._site.start(self._fault.scenario.command))
        try:
            while not (self._reached.wait(0.02) or command.has_ended()):
                pass
            if self._reached.is_set():
                getattr(self, f"_{self._fault.kind.replace(' ', '_')}")(command)
        finally:
            self._released.set()
            for each in self.commands:
                each.finish()
            self._site.on_step = lambda *_: None
            self._site.heal()

    @property
    def has_landed(self) -> bool:
        """A disk that nothing needed, or a rival that found nothing to do, is no fault."""
        if self._fault.kind == "full disk":
            return self._met_full_disk or (self.held_at is not None and self.has_shown)
        return self._has_raced if self._fault.kind == "race" else self.held_at is not None

    @property
    def has_shown(self) -> bool:
        """The command failed or began again, as opposed to a driver repeating one request."""
        return any(each.status or "trying again" in each.output for each in self.commands)

    def _on_step(self, part: Part, text: str) -> None:
        with self._counting:
            self._steps[part] += 1
            self._last_step_at = time.monotonic()
            self._met_full_disk |= bool(_NO_SPACE.search(text))
            is_due = (part, self._steps[part]) == (self._fault.part, self._step)
        if is_due:
            self.held_at = text
            self._reached.set()
            self._released.wait()

    def _kill(self, command: Command) -> None:
        command.kill()

    def _cut(self, command: Command) -> None:
        self._site.servers[self._fault.part].relay.cut(self._fault.refusals)

    def _restart(self, command: Command) -> None:
        server = self._site.servers[self._fault.part]
        server.service.stop()
        server.relay.cut()
        self._released.set()
        server.service.revive()

    def _full_disk(self, command: Command) -> None:
        # Rows that go from a database straight to a bucket never touch the project's disk.
        parts = ("source", "lake") if self._fault.part == "source" else (self._fault.part,)
        disks = {self._site.disks[part] for part in parts}
        for disk in disks:
            disk.fill(self._fault.spare_bytes)
        self._released.set()
        self._wait_for_steps(command, 10**6)
        for disk in disks:
            disk.free()
        for server in self._site.servers.values():
            server.service.revive()  # Postgres stops if it cannot write its log.

    def _race(self, command: Command) -> None:
        self.commands.append(rival := self._site.start(self._fault.rival))
        self._wait_for_steps(rival, self._fault.head_start)
        self._has_raced = True

    def _wait_for_steps(self, command: Command, steps: int) -> None:
        """Or until the command ends, or is idle."""
        enough, worked, self._last_step_at = self._steps.total() + steps, 0.0, time.monotonic()
        while self._steps.total() < enough and not command.has_ended(0.02):
            if time.monotonic() - self._last_step_at > _QUIET_SECONDS:
                before, worked = worked, command.processor_seconds()
                if worked - before < 0.05:
                    return
                self._last_step_at = time.monotonic()
