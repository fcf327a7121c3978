# Added to compose.yaml, this moves runs from the code location to Celery workers.
x-celery: &celery
  environment:
    DAGSTER_HOME: /opt/lakehouse/celery
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0

services:
  code: *celery
  daemon: *celery
  portal: *celery
  webserver: *celery
  webserver-read-only: *celery

  worker:
    <<: *celery
    extends:
      file: compose.yaml
      service: code
    command: celery --app lakehouse.orchestration.celery_worker worker --queues dagster --concurrency ${RUNS_PER_WORKER:-2}
    scale: ${WORKERS:-2}
    stop_grace_period: 10m # A stopping worker finishes its runs first.
    healthcheck:
      disable: true
    depends_on:
      redis:
        condition: service_started

  redis:
    image: redis:8
    restart: unless-stopped
    command: redis-server --appendonly yes --requirepass ${REDIS_PASSWORD}
    volumes:
      - redis:/data

volumes:
  redis:
