"""Draws faults from a seed, evenly over the phases and kinds."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from lakehouse_tests.faults.scenarios import PHASES, RUN_OVERTAKEN_BY_FORGET
from lakehouse_tests.faults.site import Setup
from lakehouse_tests.faults.steps import Part
from lakehouse_tests.faults.strike import Fault

SETUPS = (
    Setup("MongoDB", "MinIO", "Postgres"),
    Setup("Postgres", "MinIO", "Postgres"),
    Setup("MongoDB", "folder", "DuckDB"),
    Setup("API", "folder", "Postgres"),
    Setup("files", "MinIO", "DuckDB"),
)
ICEBERG_SETUPS = (
    Setup("files", "folder", "Iceberg"),
    Setup("API", "MinIO", "Iceberg"),
    Setup("Postgres", "folder", "Iceberg", is_log=True),
)
LOG_SETUPS = (
    Setup("Postgres", "folder", "DuckDB", is_log=True),
    Setup("MySQL", "MinIO", "Postgres", is_log=True),
    Setup("MongoDB", "folder", "Postgres", is_log=True),
)


@dataclass(frozen=True)
class Round:
    seed: int
    number: int
    phase: str
    kind: str
    setup: Setup

    def faults(self) -> Iterator[Fault]:
        """The round's fault, and then others of its phase and kind, in case that one does not land."""
        chance = random.Random(f"{self.seed} {self.number}")
        scenarios, _ = PHASES[self.phase]
        if (self.phase, self.kind) == ("forget", "race"):
            scenarios = [*scenarios, RUN_OVERTAKEN_BY_FORGET]
        while True:
            scenario = chance.choice(scenarios)
            scenario = scenario.with_log(self.setup.source) if self.setup.is_log else scenario
            yield Fault(
                self.phase,
                self.kind,
                scenario.with_files() if self.setup.source == "files" else scenario,
                chance.choice(_parts(self.phase, self.kind, self.setup)),
                moment=chance.random(),
                has_large_days=chance.random() < 0.5 and scenario.command[0] == "run",
                refusals=chance.choice([0, 0, 1, 5]),
                spare_bytes=chance.choice([0, 0, 2**13, 2**15]),
                rival=chance.choice(scenario.rivals),
                head_start=chance.choice([1, 20, 100, 10**6]),
            )


def plan(seed: int, setups: list[Setup], kinds: list[str], phases: list[str]) -> Iterator[Round]:
    """Every pair of a phase and a kind comes once before any comes again, and the setups get equal shares."""
    chance = random.Random(seed)
    phases, kinds = chance.sample(phases, len(phases)), chance.sample(kinds, len(kinds))
    # Phase and kind change together, so that even a short run meets them all.
    pairs = [
        (phase, kinds[(at + shift) % len(kinds)])
        for shift in range(len(kinds))
        for at, phase in enumerate(phases)
    ]
    cells = [
        (phase, kind, fitting)
        for phase, kind in pairs
        if (fitting := [setup for setup in setups if _parts(phase, kind, setup)])
    ]
    shares: Counter[Setup] = Counter()
    for number, (phase, kind, fitting) in enumerate(cycle(cells), 1):
        setup = min(chance.sample(fitting, len(fitting)), key=shares.__getitem__)
        shares[setup] += 1
        yield Round(seed, number, phase, kind, setup)


def _parts(phase: str, kind: str, setup: Setup) -> list[Part]:
    serverless = {"lake": setup.lake == "folder", "warehouse": not setup.has_postgres}
    return [part for part in PHASES[phase][1] if not (kind in ("restart", "cut") and serverless.get(part))]
