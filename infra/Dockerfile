# One image for every service. The build context is this repository; `project` is the agent's directory:
#   docker build -f infra/Dockerfile --build-context project=PATH .
FROM python:3.14-slim

RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory /project

COPY pyproject.toml constraints.txt README.md /src/
COPY replaygate /src/replaygate
COPY assets /src/assets
COPY resources /src/resources
COPY pipelines /src/pipelines
RUN pip install --no-cache-dir --only-binary :all: --constraint /src/constraints.txt '/src[scale]'

# Only these two files: the agent's code comes from the store, and its .env stays out of the image.
COPY --from=project replaygate.yaml requirements.tx[t] /project/
# The agent's requirements cannot replace replaygate's, and VIRTUAL_ENV overrides a mounted project's .venv.
ENV VIRTUAL_ENV=/opt/agent
RUN python -m venv --system-site-packages /opt/agent \
    && if [ -f /project/requirements.txt ]; then /opt/agent/bin/pip install --no-cache-dir -r /project/requirements.txt; fi

RUN useradd --create-home replaygate && install --directory --owner replaygate /dagster
COPY infra/dagster.yaml infra/workspace.yaml /dagster/
ENV DAGSTER_HOME=/dagster REPLAYGATE_PROJECT=/project
USER replaygate
WORKDIR /dagster
