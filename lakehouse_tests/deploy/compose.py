"""The Compose files, as Compose itself resolves them."""

import json
import os
import subprocess
from pathlib import Path

from lakehouse_tests.servers import packages

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
ONE_MACHINE = ["compose.yaml"]
WORKERS = ["compose.yaml", "celery/compose.yaml"]
EDITABLE = ["compose.yaml", "editable/compose.yaml"]
SETTINGS = {
    "LAKEHOUSE_ADDRESS": "localhost",
    "LAKEHOUSE_OPERATORS": "olga omar",
    "MINIO_PASSWORD": "minio-secret",
    "PORTAL_SECRET": "the-proxy-knows-this",
    "POSTGRES_PASSWORD": "postgres-secret",
    "PROJECT": str(DEPLOY / "kubernetes"),  # Any folder without a .env.
    "REDIS_PASSWORD": "redis-secret",
    "RELEASE": "1",
}


def resolve(files, **settings):
    programs = packages.install("docker-compose=5")
    program = next(path for path in programs.parent.rglob("docker-compose") if path.is_file())
    options = [f"--file={DEPLOY / name}" for name in files]
    command = [program, *options, f"--env-file={os.devnull}", "config", "--format=json"]
    return subprocess.run(command, env=SETTINGS | settings, capture_output=True, text=True)


def services(files, **settings):
    done = resolve(files, **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]
