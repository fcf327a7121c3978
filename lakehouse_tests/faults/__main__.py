"""Plays the rounds, each setup's in a thread of its own, and prints the counts."""

import os
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from itertools import islice

import click

from lakehouse_tests.faults.disk import namespace_command
from lakehouse_tests.faults.plan import ICEBERG_SETUPS, LOG_SETUPS, SETUPS, Round, plan
from lakehouse_tests.faults.rounds import Referee, Verdict
from lakehouse_tests.faults.scenarios import PHASES
from lakehouse_tests.faults.site import Site
from lakehouse_tests.faults.strike import KINDS
from lakehouse_tests.servers.offline import isolate_environment

_IN_NAMESPACE = "LAKEHOUSE_FAULTS_NAMESPACE"
_MOST_DRAWS = 8
_ALL_SETUPS = SETUPS + LOG_SETUPS + ICEBERG_SETUPS

Played = list[tuple[Round, Verdict]]


@click.command()
@click.option("--count", default=210, show_default=True, help="How many faults.")
@click.option("--seed", default=1, show_default=True)
@click.option("--round", "numbers", type=int, multiple=True, help="Play only this round, and tell its story.")
@click.option("--setup", "setups", type=click.Choice(list(map(str, _ALL_SETUPS))), multiple=True)
@click.option("--logs", is_flag=True, help="Play on the sources with `capture: log`.")
@click.option("--iceberg", is_flag=True, help="Play on Iceberg warehouses.")
@click.option("--phase", "phases", type=click.Choice(list(PHASES)), multiple=True)
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True)
def main(
    count: int,
    seed: int,
    numbers: list[int],
    setups: list[str],
    logs: bool,
    iceberg: bool,
    phases: list[str],
    kinds: list[str],
) -> None:
    """Disturbs lakehouse's commands, and checks that one more run puts everything right."""
    can_mount = _IN_NAMESPACE in os.environ
    if not can_mount and (unshare := namespace_command()):
        os.execvpe(unshare[0], [*unshare, *sys.orig_argv], os.environ | {_IN_NAMESPACE: "1"})
    if not can_mount:
        click.echo("No disk is filled, since `unshare --mount` is not allowed here.")
    isolate_environment()
    usual = ICEBERG_SETUPS if iceberg else LOG_SETUPS if logs else SETUPS
    chosen = [each for each in _ALL_SETUPS if (str(each) in setups if setups else each in usual)]
    kinds = [each for each in kinds or KINDS if can_mount or each != "full disk"]
    rounds = list(islice(plan(seed, chosen, kinds, list(phases or PHASES)), count))
    rounds = [each for each in rounds if each.number in numbers or not numbers]
    lanes = [lane for setup in chosen if (lane := [each for each in rounds if each.setup == setup])]
    with ThreadPoolExecutor(len(chosen)) as threads:
        try:
            results = [threads.submit(_play, lane, can_mount, is_verbose=bool(numbers)) for lane in lanes]
            played = [each for result in as_completed(results) for each in result.result()]
        finally:
            for lane in lanes:  # After an error or an interruption, the others stop and clean up.
                lane.clear()
    _print_counts(played, kinds)
    landed = sum(verdict.has_landed for _, verdict in played)
    sys.exit(any(verdict.complaints for _, verdict in played) or not 0 < landed == len(rounds))


def _play(rounds: list[Round], can_mount: bool, *, is_verbose: bool) -> Played:
    played = []
    with ExitStack() as stack:
        referee = Referee(Site(rounds[0].setup, stack, can_mount=can_mount))
        for each in rounds:
            for fault in islice(each.faults(), _MOST_DRAWS):
                played.append((each, verdict := referee.play(fault)))
                outcome = "WRONG" if verdict.complaints else "ok" if verdict.has_landed else "did not land"
                lines = [*verdict.complaints, *([verdict.story] if verdict.complaints or is_verbose else [])]
                details = textwrap.indent("".join(f"\n{line}" for line in lines), "    ")
                click.echo(f"{each.number:3} {each.setup}: {fault}: {outcome}{details}")
                if verdict.has_landed:
                    break
    return played


def _print_counts(played: Played, kinds: list[str]) -> None:
    landed = [(each, verdict) for each, verdict in played if verdict.has_landed]
    cells = Counter((each.phase, each.kind) for each, _ in landed)
    shown = Counter(each.kind for each, verdict in landed if verdict.has_shown)
    rows = [(phase, [cells[phase, kind] for kind in kinds]) for phase in PHASES]
    rows.append(("all", [sum(cells[phase, kind] for phase in PHASES) for kind in kinds]))
    rows.append(("failed or began again", [shown[kind] for kind in kinds]))
    click.echo(f"\n| Phase | {' | '.join(kinds)} | all |\n|---{'|--:' * (len(kinds) + 1)}|")
    for title, counts in rows:
        click.echo(f"| {title} | {' | '.join(map(str, counts))} | {sum(counts)} |")
    click.echo(
        f"\n{len(landed)} faults landed, and {len(played) - len(landed)} more did not. "
        f"The reader looked {sum(verdict.looks for _, verdict in played):,} times. "
        f"{sum(bool(verdict.complaints) for _, verdict in played)} rounds went wrong."
    )


if __name__ == "__main__":
    main()
