"""An environment in which no tool calls home or finds the developer's own accounts."""

import os

SETTINGS = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "GX_ANALYTICS_ENABLED": "false",
    "MINIO_UPDATE": "off",
    "NO_GCE_CHECK": "true",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
}


def isolate_environment() -> None:
    for name in list(os.environ):
        if name.startswith("AWS_") or name in ("DAGSTER_HOME", "LAKEHOUSE_ENV"):
            del os.environ[name]
    os.environ.update(SETTINGS)
