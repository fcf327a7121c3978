"""One round: a fault, one more run, and the judgement."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_tests.faults import logs
from lakehouse_tests.faults.command import Command
from lakehouse_tests.faults.reader import Tables
from lakehouse_tests.faults.scenarios import Arguments, Scenario
from lakehouse_tests.faults.shop import PERSON, Notes
from lakehouse_tests.faults.site import Site
from lakehouse_tests.faults.steps import Part
from lakehouse_tests.faults.strike import Fault, Strike

_ALARM = re.compile(r"--recover|--accept-loss|clock")


@dataclass(frozen=True)
class Verdict:
    has_landed: bool
    has_shown: bool
    looks: int
    complaints: list[str]
    story: str


@dataclass(frozen=True)
class Rehearsal:
    """An undisturbed command, and one more run."""

    steps: Counter[Part]
    tables: Tables
    final_state: Notes


class Referee:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._saved: set[str] = set()
        self._rehearsals: dict[tuple[Scenario, Arguments | None, bool], Rehearsal] = {}

    def play(self, fault: Fault) -> Verdict:
        site, scenario = self._site, fault.scenario
        site.has_large_days = fault.has_large_days
        complete = self.rehearsal(scenario, scenario.command)
        odd = _odd_rows(complete.final_state, scenario.final_state)
        assert not odd, f"Even undisturbed, the {scenario.name} differs from the model in {odd}"
        assert complete.steps[fault.part], f"No step with the {fault.part} was recognized."
        self._set_up(scenario)
        strike = Strike(site, fault, 1 + int(fault.moment * complete.steps[fault.part]))
        site.reader.seen, site.reader.looks = set(), 0
        with site.reader.polling():
            strike.carry_out()
            site.reader.look()
            recovery = site.run("run")
        status = site.run("status", "--format", "csv")
        commands = [*strike.commands, recovery, site.run("verify"), status]
        tables, looks = site.reader.tables(), site.reader.looks
        must_succeed = commands if fault.kind == "race" else commands[-3:]
        complaints = [
            *(f"`{each.name}` failed" for each in must_succeed if each.status),
            *(f"`{each.name}` gave a traceback" for each in commands if "Traceback" in each.output),
            *(f"a day's status is {each}" for each in _statuses(status) - {"loaded", "no file"}),
            *(
                f"`{each.name}` blamed the lake or the clock"
                for each in commands
                if _ALARM.search(each.output)
            ),
            *(_half_loaded(each, scenario) for each in site.reader.seen - scenario.whole_states),
            *(self._judge_erasure(is_done=tables == complete.tables) if scenario.erases else ()),
        ]
        lesser = scenario.lesser_commands if strike.commands[0].status else ()
        if not any(self.rehearsal(scenario, each).tables == tables for each in (scenario.command, *lesser)):
            differing = [
                name for name in complete.tables | tables if tables.get(name) != complete.tables.get(name)
            ]
            complaints.append(f"the tables are not those of an undisturbed run: {', '.join(differing)}")
        story = "\n".join([f"held at: {strike.held_at}", *map(str, commands)])
        return Verdict(strike.has_landed, strike.has_shown, looks, complaints, story)

    def rehearsal(self, scenario: Scenario, command: Arguments | None) -> Rehearsal:
        key = (scenario, command, self._site.has_large_days and command == scenario.command)
        if key not in self._rehearsals:
            site, steps = self._site, []
            defect, site.defect = site.defect, None
            self._set_up(scenario)
            site.on_step = lambda part, _: steps.append(part)
            if command:
                _require(site.run(*command))
            site.on_step = lambda *_: None
            if scenario.then:
                _require(site.run(*scenario.then))
            if command != ("run",):
                _require(site.run("run"))
            site.defect, site.reader.seen = defect, set()
            tables = site.reader.tables()
            with site.reader.polling():
                site.reader.look()
            self._rehearsals[key] = Rehearsal(Counter(steps), tables, *site.reader.seen)
        return self._rehearsals[key]

    def _set_up(self, scenario: Scenario) -> None:
        site, lookback = self._site, scenario.lookback
        if site.application:
            self._set_up_log(site.application, scenario)
            return
        if lookback and lookback not in self._saved:
            site.restore(None)
            site.configure("first", lookback=lookback)
            with site.reader.polling():
                _require(site.run("run"))
            site.save(lookback)
            self._saved.add(lookback)
        site.restore(lookback)
        site.configure(scenario.edition)

    def _set_up_log(self, application: logs.Application, scenario: Scenario) -> None:
        site, (loaded, *_, last) = self._site, scenario.versions[0] * 2
        site.restore(None)
        site.configure("first")
        application.reset()
        for number in range(last + 1):
            application.commit(logs.transaction(number))
            if number <= loaded and number in (0, loaded):
                with site.reader.polling():
                    _require(site.run("run"))
        if scenario.needs_snapshot:
            application.force_snapshot()

    def _judge_erasure(self, *, is_done: bool) -> Iterator[str]:
        """It has either reached everything, or not been recorded at all."""
        for key, data in self._site.lake_files():
            if key.endswith("governance/shop/orders.json") and (
                json.loads(data)["unfinished"] or not is_done
            ):
                yield "the erasure is half done"
            if is_done and PERSON in _as_text(data):
                yield f"the erased person is still in {key}"


def _statuses(status: Command) -> set[str]:
    return {str(row.get("status")) for row in csv.DictReader(status.output.splitlines())}


def _as_text(data: bytes) -> str:
    is_whole_parquet = data.startswith(b"PAR1") and data.endswith(b"PAR1")
    return str(pq.read_table(pa.BufferReader(data)).to_pydict() if is_whole_parquet else data)


def _require(command: Command) -> None:
    assert command.status == 0, str(command)


def _half_loaded(seen: Notes, scenario: Scenario) -> str:
    odd = min((_odd_rows(seen, each) for each in scenario.whole_states), key=len)
    return f"the reader saw a half-loaded day, {len(odd)} rows off a whole state, such as {odd[:3]}"


def _odd_rows(seen: Notes, expected: Notes) -> list[str]:
    return [
        *(Counter(seen) - Counter(expected)),
        *(f"no {each}" for each in Counter(expected) - Counter(seen)),
    ]
