# The whole stack on one machine. See docs/deployment.md.
# The project's replaygate.yaml needs `store: s3://replaygate/store`.
name: replaygate

x-replaygate: &replaygate
  build:
    context: ..
    dockerfile: infra/Dockerfile
    additional_contexts:
      project: ${REPLAYGATE_PROJECT:?set it to the absolute path of the project}
  init: true
  restart: unless-stopped
  environment:
    REPLAYGATE_POSTGRES_URL: postgresql+psycopg2://replaygate:${POSTGRES_PASSWORD:?}@postgres/replaygate
    REPLAYGATE_BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis/0
    REPLAYGATE_SHARDS: ${REPLAYGATE_SHARDS:-8}
    REPLAYGATE_UI_URL: ${REPLAYGATE_UI_URL:-http://127.0.0.1:3000}
    REPLAYGATE_WEBHOOK_URL: ${REPLAYGATE_WEBHOOK_URL:-}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: ${S3_USER:?}
    AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}
    # For live trials and judges. Each is passed only if it is set.
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    ANTHROPIC_API_KEY:
    ANTHROPIC_BASE_URL:
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
    minio: { condition: service_healthy }

services:
  code:
    <<: *replaygate
    command: dagster code-server start --host 0.0.0.0 --port 4000 --module-name replaygate.pipelines.definitions
    # The sensors watch the project's rule files and inbox.
    volumes:
      - ${REPLAYGATE_PROJECT:?}:/project:ro

  webserver:
    <<: *replaygate
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace workspace.yaml
    ports:
      - 127.0.0.1:3000:3000

  daemon:
    <<: *replaygate
    command: dagster-daemon run --workspace workspace.yaml

  worker:
    <<: *replaygate
    # One step at a time: a shard's hermetic trials already use every core.
    command: celery --app replaygate.pipelines.worker worker --concurrency 1 --loglevel INFO --without-mingle --without-gossip
    deploy:
      replicas: 2

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: replaygate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres-18:/var/lib/postgresql
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username replaygate
      interval: 5s
      retries: 20

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 5s
      retries: 20

  minio:
    image: ${S3_IMAGE:-quay.io/minio/minio}
    restart: unless-stopped
    # A directory that is there at the start becomes a bucket.
    entrypoint: [sh, -c, mkdir -p /data/replaygate && exec minio server /data]
    environment:
      MINIO_ROOT_USER: ${S3_USER:?}
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports:
      - 127.0.0.1:9000:9000
    volumes:
      - minio:/data
    healthcheck:
      test: mc ready local
      interval: 5s
      retries: 20

volumes:
  postgres-18:
  redis:
  minio:
