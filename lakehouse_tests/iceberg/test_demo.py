"""The demo, with only the warehouse's type changed."""

import pytest
import yaml

from lakehouse_tests.demo.commands import lakehouse, query
from lakehouse_tests.demo.test_end_to_end import run_and_check_marts
from lakehouse_tests.iceberg.readers import clickhouse

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_the_demo_fills_its_marts_in_iceberg(tmp_path, request, monkeypatch, place):
    lakehouse("init", "metals", "--demo", cwd=tmp_path)
    project, settings = tmp_path / "metals", {"warehouse": {"type": "iceberg"}}
    if place == "bucket":
        s3 = request.getfixturevalue("s3")
        monkeypatch.setenv("LAKEHOUSE_PRIVACY_KEY", "a bucket has no key of its own")
        settings["lake"] = {"url": s3.url, "endpoint": s3.endpoint}
    with (project / "lakehouse.yaml").open("a") as file:
        yaml.safe_dump(settings, file)

    run_and_check_marts(project)
    lakehouse("verify", cwd=project)
    [first] = query("select min(_ds) as day from plant.wagons", cwd=project)
    lakehouse("run", "plant.wagons", "--refresh", "--date", first["day"], cwd=project)

    [total] = query("select sum(wagons) as n from marts.wagons_per_plant", cwd=project)
    assert [{"n": int(total["n"])}] == query("select count(*) as n from plant.wagons", cwd=project)
    if place == "folder":
        assert clickhouse(project, "SELECT sum(wagons) FROM {marts.wagons_per_plant}") == [
            [(int(total["n"]),)]
        ]
