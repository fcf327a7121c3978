"""A quick run of the suite, proof that it can fail, and the moments at which it has found a fault."""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from lakehouse_tests.faults import defects
from lakehouse_tests.faults.rounds import Referee
from lakehouse_tests.faults.scenarios import FIRST_RUN, FORGET, LATER_RUN, REFRESH, RUN_OVERTAKEN_BY_FORGET
from lakehouse_tests.faults.site import Setup, Site
from lakehouse_tests.faults.strike import Fault


@pytest.fixture(scope="module")
def complaints():
    with ExitStack() as stack:
        site = Site(Setup("Postgres", "folder", "DuckDB"), stack, can_mount=False)
        referee = Referee(site)

        def play(kind, scenario, part, moment, defect=None, **details):
            site.defect = defect
            verdict = referee.play(Fault("", kind, scenario, part, moment, **details))
            assert verdict.has_landed
            print(verdict.story)
            return "\n".join(verdict.complaints)

        yield play


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (10, []),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in ((210, []), (60, ["--logs"]), (30, ["--iceberg"]))
        ),
    ],
)
def test_one_more_run_puts_everything_right(count, options):
    command = [sys.executable, "-m", "lakehouse_tests.faults", "--count", str(count), "--seed", "1", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(rf"\n{count} faults landed.* 0 rounds went wrong", done.stdout)


def test_a_load_outside_a_transaction_is_noticed(complaints):
    found = (
        complaints("kill", FIRST_RUN, "warehouse", at, defects.no_transactions) for at in (0.3, 0.5, 0.7)
    )
    assert any("the reader saw a half-loaded day" in each for each in found)


def test_files_that_stay_behind_are_noticed(complaints):
    found = complaints("kill", FORGET, "warehouse", 0.5, defects.no_deleting)
    assert "`lakehouse verify` failed" in found
    assert "the erased person is still in raw/" in found


def test_a_refresh_killed_between_two_tables_is_finished_only_thanks_to_its_note(complaints):
    def is_mixed(moment):
        found = complaints("kill", REFRESH, "lake", moment, defects.no_note_of_a_refresh)
        return "not those of an undisturbed run" in found

    moment = next(filter(is_mixed, (0.75, 0.25, 0.85)))
    assert complaints("kill", REFRESH, "lake", moment) == ""


def test_a_run_that_read_the_source_before_an_erasure_does_not_undo_it(complaints):
    scenario = RUN_OVERTAKEN_BY_FORGET
    assert complaints("race", scenario, "lake", 0.1, rival=scenario.then, head_start=10**6) == ""


@pytest.mark.slow
@pytest.mark.server
def test_changes_that_are_stored_twice_are_noticed():
    with ExitStack() as stack:
        site = Site(Setup("Postgres", "folder", "DuckDB", is_log=True), stack, can_mount=False)
        referee, scenario = Referee(site), LATER_RUN.with_log("Postgres")

        def complaints(moment, defect=None):
            site.defect = defect
            return referee.play(Fault("", "kill", scenario, "lake", moment)).complaints

        moments = (each / 20 for each in range(6, 20))
        moment = next(each for each in moments if complaints(each, defects.no_note_of_appended_changes))
        assert complaints(moment) == []
