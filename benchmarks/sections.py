"""The benchmark's sections, each of which answers for some of the targets."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from benchmarks import backfill, in_dagster, with_dlt, with_lakehouse, with_sling
from benchmarks.contest import MOST_BYTES, Contest, Tool
from benchmarks.datasets import new_keys_among
from benchmarks.measure import BenchmarkError, Measurement, medians
from benchmarks.servers import Site, connect
from benchmarks.workloads import WORKLOADS, Testbed, Workload

SMALL_SCALE = 0.0005  # 1,000 melts, or 150 orders


class Sections:
    def __init__(self, resources: ExitStack, testbed: Testbed, contest: Contest) -> None:
        self._testbed, self._contest = testbed, contest
        self._servers, self._board = testbed.servers, contest.board
        self._small = testbed.resized(resources, SMALL_SCALE)
        self._alone = replace(contest, tools=[with_lakehouse])
        self._first_loads: dict[str, Measurement] = {}

    def loads(self, name: str, workload: Workload) -> None:
        measured = self._contest.run(name, workload, self._testbed.input(workload.source))
        self._contest.judge("First load", name, measured, 8 if workload.dataset.item_columns else 2)
        if with_lakehouse in measured:
            self._first_loads[name] = measured[with_lakehouse]

    def dagster(self, name: str, workload: Workload) -> None:
        """Start-up is what Dagster takes to run an asset that does nothing."""
        tools = [in_dagster.TOOLS[tool] for tool in self._contest.tools if tool in in_dagster.TOOLS]
        contest, rows = replace(self._contest, tools=tools), self._testbed.input(workload.source)
        measured = contest.run(f"{name}, in Dagster", workload, rows)
        start_up = medians([in_dagster.start_up() for _ in range(contest.repeats)]).seconds
        net = {
            tool: replace(measured[inside], seconds=measured[inside].seconds - start_up)
            for tool, inside in in_dagster.TOOLS.items()
            if inside in measured
        }
        work = f"{name}, less {start_up:.2f} s of start-up"
        contest.judge("First load in Dagster", work, net, 8 if workload.dataset.item_columns else 2)

    def changes(self, name: str, workload: Workload) -> None:
        standing, changes = self._testbed.standing_and_changes()
        [before], [changed] = standing.counts, changes.counts
        after = before + (changed if workload.mode == "scd2" else new_keys_among(changed))
        tools = [tool for tool in self._contest.tools if tool is not with_sling]
        with ExitStack() as stack:
            states = {tool: stack.enter_context(self._servers.site(workload.engine)) for tool in tools}
            for tool, site in states.items():
                tool.fill(workload, standing, changes, site)
                if workload.engine == "postgres":
                    with connect("postgres", site.warehouse) as connection:
                        connection.autocommit = True
                        connection.execute("vacuum analyze")  # As autovacuum would have, overnight.
            measured = replace(self._contest, tools=tools).run(name, workload, changes, states, (after,))
        self._contest.judge(f"{changed:,} changes into {before:,} rows", name, measured, 2)

    def again(self, name: str, workload: Workload) -> None:
        """Start-up is what the same command takes on a loaded day of next to no rows."""
        first = self._first_load(name, workload)
        with self._loaded(workload, self._testbed) as large, self._loaded(workload, self._small) as small:
            rerun = ["run", "--date", f"{self._testbed.input(workload.source).day:%F}"]
            again, start_up = self._commands(name, {"again": (large, rerun), "start-up": (small, rerun)})
        if first.seconds <= start_up.seconds:
            raise BenchmarkError("the first load took no longer than start-up; raise --scale")
        share = max(0, again.seconds - start_up.seconds) / (first.seconds - start_up.seconds)
        figure = f"{share:.1%}: {again.seconds:.2f} s, of which start-up is {start_up.seconds:.2f} s"
        self._board.result("A loaded day again", name, figure, "under 5%", share < 0.05)

    def tenfold(self, name: str, workload: Workload) -> None:
        first = self._first_load(name, workload)
        with ExitStack() as inputs:
            large = self._once(
                f"{name}, tenfold", workload, self._testbed.resized(inputs, self._testbed.scale * 10)
            )
        growth = large.seconds / first.seconds
        figure = f"{large.peak_bytes / 1e9:.2f} GB; {large.seconds:.1f} s, which is {growth:.1f}x"
        is_met = large.peak_bytes < MOST_BYTES and growth <= 10
        self._board.result("Ten times the rows", name, figure, "under 1 GB; at most 10x", is_met)

    def checks(self, name: str, workload: Workload) -> None:
        """The import is what the same checks add to a day of next to no rows, so it includes their set-up."""
        with_checks, rows = replace(workload, has_checks=True), self._testbed.input(workload.source)
        few = self._small.input(workload.source)
        plain = self._first_load(name, workload)
        checked, few_plain, few_checked = (
            self._alone.run(f"{name}, {label}", work, source)[with_lakehouse]
            for label, work, source in (
                ("checked", with_checks, rows),
                ("small", workload, few),
                ("small and checked", with_checks, few),
            )
        )
        importing = few_checked.seconds - few_plain.seconds
        share = (checked.seconds - importing) / plain.seconds - 1
        figure = (
            f"{share:+.0%}: {checked.seconds:.2f} s against {plain.seconds:.2f} s, and the import takes "
            f"{importing:.2f} s; {checked.peak_bytes / 1e9:.2f} GB"
        )
        is_met = share <= 0.2 and checked.peak_bytes < MOST_BYTES
        self._board.result("With five expectations", name, figure, "at most +20%; under 1 GB", is_met)

    def small(self, name: str, workload: Workload) -> None:
        rows, tools = self._small.input(workload.source), self._contest.tools
        contest = replace(self._contest, tools=[each for each in tools if each in (with_lakehouse, with_dlt)])
        contest.judge("One small day", name, contest.run(f"{name}, small", workload, rows), 2)
        runs: dict[Tool, list[Measurement]] = {tool: [] for tool in contest.tools}
        with ExitStack() as stack:
            sites = {tool: stack.enter_context(self._servers.site(workload.engine)) for tool in runs}
            for tool in list(runs) * (contest.repeats + 1):
                runs[tool].append(tool.catch_up(workload, rows, sites[tool]))
        idle = {tool: medians(own[1:]) for tool, own in runs.items()}
        for tool, measured in idle.items():
            self._board.measured(f"{name}, idle", tool.NAME, measured, contest.repeats)
        contest.judge("Nothing to do", name, idle, 2)

    def commands(self) -> None:
        workload = WORKLOADS["csv-to-duckdb"]
        with self._servers.site(workload.engine) as site:
            with_lakehouse.write_project(workload, self._small.input(workload.source), site)
            commands = {word: (site, [word]) for word in ("--help", "validate")}
            for word, run in zip(commands, self._commands("command", commands), strict=True):
                self._board.result("Start-up", word, f"{run.seconds:.2f} s", "0.5 s", run.seconds <= 0.5)

    def backfill(self) -> None:
        days, stock_days = (max(2, round(full * self._testbed.scale)) for full in (365, 20))
        ours = backfill.from_the_ui(self._servers, days)
        stock = backfill.with_stock_dagster(self._servers, stock_days).scaled(days / stock_days)
        lead = stock.seconds / ours.seconds
        figure = f"{lead:.1f}x: {ours}; stock Dagster {stock}, scaled up from {stock_days} days"
        self._board.result("Backfill from the UI", f"{days} small days", figure, "50x", lead >= 50)

    def _first_load(self, name: str, workload: Workload) -> Measurement:
        if name not in self._first_loads:
            rows = self._testbed.input(workload.source)
            self._first_loads[name] = self._alone.run(name, workload, rows)[with_lakehouse]
        return self._first_loads[name]

    def _once(self, work: str, workload: Workload, testbed: Testbed) -> Measurement:
        contest = replace(self._alone, repeats=1)
        return contest.run(work, workload, testbed.input(workload.source))[with_lakehouse]

    @contextmanager
    def _loaded(self, workload: Workload, testbed: Testbed) -> Iterator[Site]:
        with self._servers.site(workload.engine) as site:
            with_lakehouse.load(workload, testbed.input(workload.source), site)
            self._servers.settle()
            yield site

    def _commands(self, work: str, commands: dict[str, tuple[Site, list[str]]]) -> list[Measurement]:
        """Return the medians of commands that take turns."""
        runs: dict[str, list[Measurement]] = {label: [] for label in commands}
        for label, (site, arguments) in list(commands.items()) * self._contest.repeats:
            runs[label].append(with_lakehouse.command(site, *arguments))
            self._board.ran(f"{work}, {label}", with_lakehouse.NAME, runs[label][-1])
        for label, own in runs.items():
            self._board.measured(f"{work}, {label}", with_lakehouse.NAME, medians(own), len(own))
        return [medians(own) for own in runs.values()]
