"""What can be checked of the deployment files without Docker or Kubernetes."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
import yaml
from pydantic.alias_generators import to_snake

from lakehouse_tests.deploy import compose
from lakehouse_tests.deploy.installation import PRODUCTION, image_environment, install_project
from lakehouse_tests.project import ProjectFolder

DOCKERFILE = (compose.DEPLOY / "Dockerfile").read_text()
VALUES = yaml.safe_load((compose.DEPLOY / "kubernetes/values.yaml").read_text())


@pytest.mark.parametrize("files", [compose.ONE_MACHINE, compose.WORKERS, compose.EDITABLE])
def test_only_the_proxy_is_published(files):
    assert [name for name, service in compose.services(files).items() if "ports" in service] == ["proxy"]


@pytest.mark.parametrize(
    "name", ["POSTGRES_PASSWORD", "MINIO_PASSWORD", "REDIS_PASSWORD", "PORTAL_SECRET", "LAKEHOUSE_OPERATORS"]
)
def test_no_password_or_operator_has_a_default(name):
    done = compose.resolve(compose.WORKERS, **{name: ""})

    assert done.returncode
    assert name in done.stderr


def test_the_projects_secrets_reach_only_where_runs_execute(tmp_path):
    (tmp_path / ".env").write_text("LAKEHOUSE_PRIVACY_KEY=shared\n")

    services = compose.services(compose.WORKERS, PROJECT=str(tmp_path))

    holders = {name for name, it in services.items() if "LAKEHOUSE_PRIVACY_KEY" in it.get("environment", {})}
    assert holders == {"code", "portal", "worker"}


def test_the_portal_allows_edits_only_where_they_last(tmp_path):
    (tmp_path / ".env").write_text("SHOP_PASSWORD=old\n")

    fixed, editable = (
        compose.services(each, PROJECT=str(tmp_path)) for each in (compose.ONE_MACHINE, compose.EDITABLE)
    )

    assert "--no-edits" in fixed["portal"]["command"]
    assert "--no-edits" not in editable["portal"]["command"]
    for service in (editable["code"], editable["portal"]):
        assert [(each["source"], each["target"]) for each in service["volumes"]] == [
            (str(tmp_path), "/opt/lakehouse/project")
        ]
        assert "SHOP_PASSWORD" not in service["environment"]


def test_the_image_has_every_extra_that_needs_no_java_unless_others_are_chosen():
    def arguments(**settings):
        return compose.services(compose.ONE_MACHINE, **settings)["initialize"]["build"].get("args", {})

    extras = tomllib.loads((compose.DEPLOY.parent / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]

    assert set(re.search(r"ARG EXTRAS=(.*)", DOCKERFILE)[1].split(",")) == extras.keys() - {"spark"}
    assert arguments().get("EXTRAS") is None
    assert arguments(EXTRAS="mysql,sftp") == {"EXTRAS": "mysql,sftp"}


def test_the_object_store_is_a_fixed_release_that_can_be_replaced():
    def image(**settings):
        return compose.services(compose.ONE_MACHINE, **settings)["minio"]["image"]

    assert image().startswith("pgsty/silo:RELEASE.")
    assert image(MINIO_IMAGE="mirror/minio:1") == "mirror/minio:1"


def test_the_helm_values_probe_the_webserver_where_it_listens_and_the_proxy_expects_it():
    webserver = VALUES["dagsterWebserver"]
    proxied = re.findall(
        r"dagster-webserver[\w-]*:(\d+)", (compose.DEPLOY / "kubernetes/proxy.yaml").read_text()
    )

    assert webserver["readinessProbe"]["httpGet"]["port"] == webserver["service"]["port"]
    assert list(map(int, proxied)) == [webserver["service"]["port"]] * 2


def test_the_helm_values_give_the_code_pod_the_instance_in_a_home_that_it_owns():
    [code] = VALUES["dagster-user-deployments"]["deployments"]
    [volume], [mount] = code["volumes"], code["volumeMounts"]
    home = re.search(r"DAGSTER_HOME=(\S+)", DOCKERFILE)[1]

    assert VALUES["global"]["dagsterHome"] == home
    assert (mount["name"], mount["mountPath"]) == (volume["name"], f"{home}/dagster.yaml")
    assert volume["configMap"] == {"name": "dagster-instance"}


def test_the_helm_values_agree_with_the_production_instance():
    def in_snake_case(section):
        return {to_snake(name): value for name, value in section.items()}

    instance = yaml.safe_load((compose.DEPLOY / "dagster.yaml").read_text())

    logs = VALUES["computeLogManager"]["config"]["s3ComputeLogManager"]
    assert in_snake_case(logs) == instance["compute_logs"]["config"]
    assert in_snake_case(VALUES["dagsterDaemon"]["runRetries"]) == instance["run_retries"]
    assert in_snake_case(VALUES["dagsterDaemon"]["runMonitoring"]) == instance["run_monitoring"]
    assert in_snake_case(VALUES["concurrency"]["pools"]) == instance["concurrency"]["pools"]
    assert VALUES["additionalInstanceConfig"]["instance_class"] == instance["instance_class"]


def test_without_celery_the_launcher_gives_the_install_command():
    program = (
        "import sys; sys.modules['dagster_celery'] = None; import lakehouse.orchestration.celery_launcher"
    )

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "pip install 'lakehouse[celery]'" in done.stderr


@pytest.mark.slow
def test_the_image_holds_no_secret_and_never_parses_dbt_again(tmp_path):
    project = ProjectFolder(tmp_path / "written", environments={"prod": PRODUCTION})
    project.source("shop", type="files", url="in", tables={"orders": {"path": "{ds}.csv"}})
    project.write("dbt_project/dbt_project.yml", "name: shop\nprofile: lakehouse\n")
    project.write("dbt_project/models/sales.sql", "select * from {{ source('shop', 'orders') }}")
    project.write(".env", "TOKEN=secret\n")
    image = tmp_path / "image"

    install_project(project.folder, image)

    for path in image.rglob("*"):  # As an image layer does.
        os.utime(path, (int(path.stat().st_mtime),) * 2)
    [manifest] = image.glob("project/.lakehouse/*/manifest.json")
    built = manifest.stat().st_mtime_ns
    loading = [sys.executable, "-P", "-c", "import lakehouse.definitions"]
    subprocess.run(loading, env=image_environment(image), cwd=image / "project", check=True)
    assert manifest.stat().st_mtime_ns == built
    assert not list(image.rglob(".env"))
