# One image for every role. Its context is this repository, and the context `project` is your project.
FROM python:3.11-slim

# The portal commits its edits.
RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -r /var/lib/apt/lists

ARG EXTRAS=avro,azure,celery,excel,gcs,hdfs,hive,iceberg,kafka,kubernetes,mysql,redshift,sftp,web
COPY pyproject.toml requirements.lock /src/
RUN pip install --no-cache-dir --constraint /src/requirements.lock uv \
    && uv pip install --system --no-cache --compile-bytecode --constraint /src/requirements.lock \
        --requirements /src/pyproject.toml --extra "$EXTRAS"
COPY . /src
RUN uv pip install --system --no-cache --compile-bytecode --no-deps /src \
    && useradd --create-home --uid 1000 lakehouse \
    && install --directory --owner lakehouse /opt/lakehouse

ARG LAKEHOUSE_ENV=prod
ENV DAGSTER_HOME=/opt/lakehouse/local \
    DAGSTER_DISABLE_TELEMETRY=1 \
    LAKEHOUSE_ENV=$LAKEHOUSE_ENV \
    LAKEHOUSE_PROJECT=/opt/lakehouse/project \
    LAKEHOUSE_REQUIRE_SHARED_STORAGE=1 \
    PYTHONUNBUFFERED=1
# A mount leaves no layer, so the project's .env is never in the image.
RUN --mount=type=bind,from=project,target=/mnt/project \
    /src/deploy/install-project.sh /mnt/project /opt/lakehouse \
    && chown --recursive lakehouse /opt/lakehouse

USER 1000
WORKDIR /opt/lakehouse/project
CMD ["dagster", "api", "grpc", "--host", "0.0.0.0", "--port", "4000", "--module-name", "lakehouse.definitions"]
