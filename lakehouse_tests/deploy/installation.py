"""The Compose services as native processes: their own commands and variables, moved to loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from lakehouse_tests.deploy import compose
from lakehouse_tests.orchestration.daemon import Dagster
from lakehouse_tests.servers import minio, postgres
from lakehouse_tests.servers.process import HOST, free_port

PRODUCTION = {
    "lake": {"url": "${LAKE_URL}", "endpoint": "${LAKE_ENDPOINT}"},
    "warehouse": {"type": "postgres", "url": "${WAREHOUSE_URL}"},
}


def image_environment(root):
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "DAGSTER_HOME": str(root / "local"),
        "LAKEHOUSE_ENV": "prod",
        "LAKEHOUSE_PROJECT": str(root / "project"),
        "LAKEHOUSE_REQUIRE_SHARED_STORAGE": "1",
    }


def install_project(folder, root):
    command = [compose.DEPLOY / "install-project.sh", folder, root]
    subprocess.run(command, env=image_environment(root), check=True)


class Installation:
    def __init__(self, root, services, replacements):
        self.root, self.services, self.processes = root, services, {}
        self.ports = {port: str(free_port()) for port in ("3000", "3001", "3002", "4000")}
        self._replacements = replacements | {"/opt/lakehouse": str(root), "0.0.0.0": HOST}
        self._replacements["webserver:3000"] = f"{HOST}:{self.ports['3000']}"
        self.ui = Dagster(f"http://{HOST}:{self.ports['3000']}", root / "services.log")
        workspace = root / "workspace.yaml"
        text = workspace.read_text().replace("host: code", f"host: {HOST}")
        workspace.write_text(text.replace("4000", self.ports["4000"]))

    def start(self, service, machine=None):
        """Each gets a host name of its own, as a container does."""
        machine, written = machine or service, self.services[service]
        command = [self.ports.get(word) or self._local(word) for word in written["command"]]
        environment = image_environment(self.root) | {
            "HOSTNAME": machine,
            "LAKEHOUSE_DEAD_AFTER_SECONDS": "20",
        }
        environment |= {name: self._local(value) for name, value in written["environment"].items()}
        with self.ui.log.open("ab") as log:
            self.processes[machine] = subprocess.Popen(
                command, cwd=self.root / "project", env=environment, stdout=log, stderr=log
            )
        return self.processes[machine]

    def start_all(self, *services):
        """The code location first, since the others depend on it."""
        self.start("code")
        self.ui.wait_until(lambda: socket.create_connection((HOST, self.ports["4000"])).close() is None)
        for service in services:
            self.start(service)

    def kill(self, machine):
        """The process and all below it, with no chance to report, as in a power cut."""
        process = self.processes.pop(machine)
        if process.poll() is None:
            for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def _local(self, text):
        for written, local in self._replacements.items():
            text = text.replace(written, local)
        return text


@contextmanager
def installation(project, root, files, postgres_server, minio_server, warehouse_url, redis_server=None):
    """Yields it initialized, with nothing else started."""
    install_project(project.folder, root)
    settings = {
        "MINIO_USER": minio.ACCESS_KEY,
        "MINIO_PASSWORD": minio_server.secret_key,
        "LAKE_URL": f"s3://lakehouse/{root.parent.name}",
        "WAREHOUSE_URL": warehouse_url,
        "RUNS_PER_WORKER": "1",
    }
    login = f"{postgres.USER}:{postgres_server.password}@{HOST}:{postgres_server.port}"
    replacements = {
        "lakehouse:postgres-secret@postgres:5432/dagster": f"{login}/dagster_{root.parent.name}",
        "http://minio:9000": minio_server.endpoint,
    }
    if redis_server:
        replacements["redis-secret@redis:6379"] = f"{redis_server.password}@{HOST}:{redis_server.port}"
    installed = Installation(root, compose.services(files, **settings), replacements)
    try:
        assert installed.start("initialize").wait() == 0, installed.ui.log.read_text()
        yield installed
    finally:
        for machine in list(installed.processes):
            installed.kill(machine)
