import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from lakehouse_tests.clock import set_time
from lakehouse_tests.project import D1, D2, D3
from lakehouse_tests.servers.process import free_port

RULES = Path(__file__).resolve().parents[2] / "deploy" / "prometheus"


def samples(text):
    """By name and the values of the labels, less the table's."""
    return {
        (
            sample.name.removeprefix("lakehouse_"),
            *(value for name, value in sample.labels.items() if name not in ("source", "table")),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_match_the_lake_and_the_runs(project, monkeypatch):
    set_time(monkeypatch, f"{D3} 12:00")
    project.options(columns={"amount": "bigint"})
    project.day(D1, 1, 2, "x")
    project.day(D2, "x")
    project.step("export", "sh", "sleep 0.1")
    project.run("--from", D1, "--to", D2, status=1)
    text = project.cli("metrics").stdout
    found = samples(text)
    expected = {
        ("rows", "read"): 3,
        ("rows", "published"): 2,
        ("rows", "rejected"): 1,
        ("partitions", "loaded"): 1,
        ("partitions", "failed"): 1,
        ("partitions", "missing"): 1,
        ("fresh",): 0,
        ("last_load_timestamp_seconds",): 1704283200,
        ("runs_total", "failure"): 1,
        ("last_run_failed", "load_billing"): 1,
        ("last_run_failed", "steps"): 0,
        ("step_partitions", "succeeded", "export"): 1,
    } | {
        ("bytes", layer): sum(
            path.stat().st_size for path in project.folder.glob(f"lake/{layer}/**/*.parquet")
        )
        for layer in ("raw", "clean", "rejected")
    }
    assert {key: found.get(key) for key in expected} == expected
    assert 0.1 <= found["step_duration_seconds", "export"] < found["last_run_duration_seconds", "steps"]
    rules = yaml.safe_load((RULES / "alerts.yml").read_text())["groups"][0]["rules"]
    used = set(re.findall(r"lakehouse_(\w+)", " ".join(rule["expr"] for rule in rules)))
    assert used - {key[0] for key in found} == {"log_lag_seconds", "log_retained_bytes"}  # It has no log.
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_the_server_answers_even_if_the_lake_cannot_be_read(project):
    project.settings(lake={"url": "${UNSET_FOLDER}"})
    assert samples(project.cli("metrics", status=1).stdout)["up", "tables"] == 0
    port = free_port()
    command = [Path(sys.executable).with_name("lakehouse"), "metrics", "--port", str(port)]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/metrics", server.stderr.readline())[0]
            found = samples(requests.get(url, timeout=60).text)
        finally:
            server.kill()
    assert (found["up", "tables"], found["up", "runs"]) == (0, 0)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
@pytest.mark.parametrize(
    "arguments", [("check", "config", "prometheus.yml"), ("test", "rules", "alerts_test.yml")]
)
def test_prometheus_accepts_the_examples_and_their_rules_fire(arguments):
    done = subprocess.run(["promtool", *arguments], cwd=RULES, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
