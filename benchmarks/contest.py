"""Has tools do the same load in turns, and confirms that they leave the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from benchmarks import with_bare_script, with_dlt, with_lakehouse, with_sling
from benchmarks.fingerprint import fingerprints
from benchmarks.measure import BenchmarkError, Measurement, medians
from benchmarks.scoreboard import Scoreboard
from benchmarks.servers import Servers, Site
from benchmarks.workloads import Input, Workload

Tool = ModuleType

TOOLS: dict[str, Tool] = {
    "lakehouse": with_lakehouse,
    "dlt": with_dlt,
    "sling": with_sling,
    "floor": with_bare_script,
}
NEAR_THE_FLOOR = 1.15
MOST_BYTES = 1e9


@dataclass(frozen=True)
class Contest:
    servers: Servers
    board: Scoreboard
    tools: Sequence[Tool]
    repeats: int

    def run(
        self,
        work: str,
        workload: Workload,
        rows: Input,
        states: Mapping[Tool, Site] | None = None,
        expected: tuple[int, ...] | None = None,
    ) -> dict[Tool, Measurement]:
        """Return each tool's medians. Taking turns lets a slow spell of the machine hit them all.

        Each run starts from a copy of the tool's state, or from nothing.
        """
        runs: dict[Tool, list[Measurement]] = {tool: [] for tool in self.able(work, workload)}
        expected, agreed = expected or rows.counts, None
        for tool in list(runs) * self.repeats:
            with self.servers.site(workload.engine, states[tool] if states else None) as site:
                self.servers.settle()
                runs[tool].append(tool.load(workload, rows, site))
                self.board.ran(work, tool.NAME, runs[tool][-1])
                if len(runs[tool]) > 1:
                    continue
                loaded = fingerprints(
                    workload.dataset,
                    workload.engine,
                    site.warehouse,
                    tool.OWN_COLUMNS,
                    has_history=workload.mode == "scd2",
                )
            if (counts := tuple(table.rows for table in loaded)) != expected:
                raise BenchmarkError(f"{tool.NAME} left {counts} rows, not {expected}")
            if loaded != (agreed := agreed or loaded):
                raise BenchmarkError(f"{tool.NAME} left {loaded}, unlike the first tool's {agreed}")
        for tool, own in runs.items():
            self.board.measured(work, tool.NAME, medians(own), len(own))
        return {tool: medians(own) for tool, own in runs.items()}

    def able(self, work: str, workload: Workload) -> list[Tool]:
        obstacles = {tool: tool.obstacle(workload) for tool in self.tools}
        for tool, obstacle in obstacles.items():
            if obstacle:
                self.board.omit(f"{tool.NAME} on {work}", obstacle)
        return [tool for tool, obstacle in obstacles.items() if not obstacle]

    def judge(self, topic: str, work: str, measured: Mapping[Tool, Measurement], factor: int) -> None:
        """Report lakehouse's lead over the fastest peer, its distance from the floor, and its memory."""
        if not (ours := measured.get(with_lakehouse)):
            return
        peers = {tool.NAME: run.seconds for tool, run in measured.items() if tool is not with_lakehouse}
        if floor := peers.pop(with_bare_script.NAME, None):
            figure = f"{ours.seconds / floor:.2f}x: {ours.seconds:.1f} s; the floor {floor:.1f} s"
            is_near = ours.seconds <= floor * NEAR_THE_FLOOR
            self.board.result(f"{topic}, beside the floor", work, figure, f"{NEAR_THE_FLOOR}x", is_near)
        if peers:
            lead = min(peers.values()) / ours.seconds
            theirs = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in peers.items())
            figure = f"{lead:.2f}x: {ours.seconds:.1f} s; {theirs}"
            self.board.result(topic, work, figure, f"{factor}x", lead >= factor)
        memory = f"{ours.peak_bytes / 1e9:.2f} GB"
        self.board.result("Peak memory", work, memory, "under 1 GB", ours.peak_bytes < MOST_BYTES)
