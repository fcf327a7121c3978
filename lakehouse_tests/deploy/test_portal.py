"""The portal beside a real Dagster: as the editable Compose file starts them, and as `lakehouse ui` does."""

import re
import socket
from contextlib import suppress

import lxml.html
import psutil
import pytest
import requests

from lakehouse_tests.deploy import compose
from lakehouse_tests.deploy.installation import PRODUCTION, installation
from lakehouse_tests.orchestration.daemon import dagster_daemon
from lakehouse_tests.project import ProjectFolder
from lakehouse_tests.servers.process import HOST

pytestmark = pytest.mark.slow

LINKS = "{ assetNodes { metadataEntries { ... on UrlMetadataEntry { url } } } }"


def shop(folder, **settings):
    project = ProjectFolder(folder, **settings)
    project.source("shop", type="files", url="in", tables={"orders": {"path": "{ds}.csv"}})
    return project


def links_after_an_edit(dagster, home, headers):
    """Adds a table in the portal, and returns Dagster's links once the portal says that it has reloaded."""
    url = f"{home}/edit/sources/shop.yaml"

    def fields(reply):
        return dict(lxml.html.fromstring(reply.text).forms[0].form_values())

    form = fields(requests.get(url, headers=headers))
    form["text"] = text = form["text"].lstrip() + "  returns: {path: returns.csv}\n"
    form = fields(requests.post(url, form, headers=headers)) | {"text": text, "save": ""}
    saved = requests.post(url, form, headers=headers)
    dagster.wait_until(lambda: "is reloading" not in requests.get(saved.url, headers=headers).text)
    assert "Dagster has reloaded." in requests.get(saved.url, headers=headers).text
    nodes = dagster.graphql(LINKS)["assetNodes"]
    return {entry["url"] for node in nodes for entry in node["metadataEntries"] if entry}


def test_an_edit_in_the_deployed_portal_reaches_dagster(
    tmp_path, postgres_server, minio_server, postgres_url
):
    project = shop(tmp_path / "written", environments={"prod": PRODUCTION})
    headers = {"X-Lakehouse-User": "olga", "X-Lakehouse-Secret": compose.SETTINGS["PORTAL_SECRET"]}
    with installation(
        project, tmp_path / "image", compose.EDITABLE, postgres_server, minio_server, postgres_url
    ) as it:
        it.start_all("webserver", "portal")
        it.ui.wait_until(lambda: it.ui.graphql(LINKS)["assetNodes"])
        links = links_after_an_edit(it.ui, f"http://{HOST}:{it.ports['3002']}/portal", headers)
    assert links == {f"https://localhost/portal/tables/shop.{name}" for name in ("orders", "returns")}


def test_ui_starts_the_portal_which_reloads_it_and_ends_with_it(tmp_path, postgres_url):
    def is_closed(port):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) != 0

    with dagster_daemon(shop(tmp_path).folder, postgres_url) as dagster:
        home, port = re.search(r"The portal is at (\S+:(\d+))", dagster.log.read_text()).groups()
        links = links_after_an_edit(dagster, home, {})
        assert links == {f"{home}/tables/shop.{name}" for name in ("orders", "returns")}
        assert all(requests.get(link).ok for link in links)
        commands = {
            each: each.as_dict(["cmdline"])["cmdline"] or []
            for each in psutil.Process().children(recursive=True)
        }
        [portal] = (each for each, command in commands.items() if "--with-parent" in command)
        ui = portal.parent()
        for each in {ui, *ui.children(recursive=True)} - {portal}:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        dagster.wait_until(lambda: is_closed(int(port)))
