# One machine. Settings and passwords come from .env beside this file; only the proxy is published.
name: lakehouse

x-instance: &instance
  AWS_ACCESS_KEY_ID: ${MINIO_USER:-lakehouse}
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?set it in deploy/.env}
  AWS_DEFAULT_REGION: us-east-1
  DAGSTER_POSTGRES_URL: postgresql+psycopg2://lakehouse:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres:5432/dagster
  LAKE_ENDPOINT: http://minio:9000
  LOGS_BUCKET: lakehouse

x-dagster: &dagster
  image: lakehouse:${RELEASE:?name the release in deploy/.env}
  pull_policy: never
  init: true
  restart: unless-stopped
  environment: *instance
  depends_on:
    code:
      condition: service_healthy

x-project: &project
  env_file:
    - path: ${PROJECT}/.env
      required: false
  environment: &project-environment
    <<: *instance
    LAKE_URL: ${LAKE_URL:-s3://lakehouse/lake}
    WAREHOUSE_URL: ${WAREHOUSE_URL:-postgresql://lakehouse:${POSTGRES_PASSWORD}@postgres:5432/warehouse}
    LAKEHOUSE_PORTAL_URL: https://${LAKEHOUSE_ADDRESS}/portal

x-login: &login
  LAKEHOUSE_OPERATORS: ${LAKEHOUSE_OPERATORS:?name the users who may launch runs}
  LAKEHOUSE_PORTAL_SECRET: ${PORTAL_SECRET:?set it in deploy/.env}

services:
  initialize:
    <<: *dagster
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        - EXTRAS # Unless it is set, the Dockerfile decides.
      additional_contexts:
        project: ${PROJECT:?set it to your project's folder}
    command: python /opt/lakehouse/initialize.py
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy
      minio:
        condition: service_healthy

  # Runs, schedules and sensors execute here, so only it and the portal get the project's secrets.
  code:
    <<: [*project, *dagster]
    command: dagster api grpc --host 0.0.0.0 --port 4000 --module-name lakehouse.definitions
    healthcheck:
      test: dagster api grpc-health-check --port 4000
      timeout: 20s
      start_period: 3m
    depends_on:
      initialize:
        condition: service_completed_successfully

  daemon:
    <<: *dagster
    command: dagster-daemon run --workspace /opt/lakehouse/workspace.yaml

  webserver:
    <<: *dagster
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /opt/lakehouse/workspace.yaml
    networks: [default, front]

  webserver-read-only:
    <<: *dagster
    command: dagster-webserver --read-only --host 0.0.0.0 --port 3001 --workspace /opt/lakehouse/workspace.yaml
    networks: [default, front]

  # The project is part of the image, so edits would not last. editable/compose.yaml allows them.
  portal:
    <<: [*project, *dagster]
    command: lakehouse portal --behind-proxy 0.0.0.0 --port 3002 --no-edits
    environment:
      <<: [*login, *project-environment]
    networks: [default, front]

  proxy:
    image: caddy:2.11
    restart: unless-stopped
    ports: ["80:80", "443:443"]
    networks: [front]
    environment:
      <<: *login
      LAKEHOUSE_ADDRESS: ${LAKEHOUSE_ADDRESS:?set it to the host name that users will open}
    secrets: [users]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data

  postgres:
    image: postgres:18
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_DB: warehouse
      POSTGRES_USER: lakehouse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username lakehouse --dbname warehouse
      interval: 5s
      start_period: 1m
    volumes:
      - postgres:/var/lib/postgresql

  minio:
    # A maintained fork of MinIO, whose own image has been withdrawn.
    image: ${MINIO_IMAGE:-pgsty/silo:RELEASE.2026-09-16T00-00-00Z}
    restart: unless-stopped
    command: server /data
    environment:
      MINIO_BROWSER: "off"
      MINIO_ROOT_USER: ${MINIO_USER:-lakehouse}
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD}
      MINIO_UPDATE: "off"
    healthcheck:
      test: mc ready local
      interval: 5s
      start_period: 1m
    volumes:
      - minio:/data

networks:
  front:

secrets:
  users:
    file: users

volumes:
  certificates:
  minio:
  postgres:
