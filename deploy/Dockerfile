# From the root of the source:
#   docker build -f deploy/Dockerfile --target service -t rackwatch:0.1.0 .
#   docker build -f deploy/Dockerfile --target agent -t rackwatch-agent:0.1.0 .
#   docker build -f deploy/Dockerfile --target agent-dcgm -t rackwatch-agent-dcgm:0.1.0 .

FROM python:3.11.14-slim-bookworm AS base
ENV PATH=/opt/rackwatch/bin:$PATH PYTHONUNBUFFERED=1
RUN groupadd --gid 10001 rackwatch \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/rackwatch rackwatch \
    && install -d -o rackwatch -g rackwatch /var/lib/rackwatch /var/lib/rackwatch-agent
ENTRYPOINT ["rackwatch"]

FROM base AS source
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY docs/runbooks.md docs/
COPY deploy/agent/pyproject.toml deploy/agent/
COPY dashboards/json dashboards/json
COPY rackwatch rackwatch
RUN python -m venv /opt/rackwatch

FROM source AS agent-build
RUN pip install --no-cache-dir --constraint constraints.txt ./deploy/agent

FROM source AS service-build
RUN pip install --no-cache-dir --constraint constraints.txt .

# `rackwatch repair` is run as root. It reaches the host's programs through the base's nsenter.
FROM base AS agent
COPY --from=agent-build /opt/rackwatch /opt/rackwatch
USER 10001:10001
CMD ["collect"]

# The agent with NVIDIA's dcgmi, for `rackwatch check` in a Job. DCGM has a licence of its own.
FROM agent AS agent-dcgm
ARG CUDA_REPOSITORY=https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64
ARG DCGM_PACKAGE=datacenter-gpu-manager-4-cuda12
USER 0
ADD $CUDA_REPOSITORY/cuda-keyring_1.1-1_all.deb /tmp/keyring.deb
RUN dpkg --install /tmp/keyring.deb && apt-get update \
    && apt-get install --yes --no-install-recommends "$DCGM_PACKAGE" \
    && rm -rf /tmp/keyring.deb /var/lib/apt/lists/*
USER 10001:10001

FROM base AS service
COPY --from=service-build /opt/rackwatch /opt/rackwatch
COPY deploy/probe /usr/local/bin/rackwatch-probe
USER 10001:10001
WORKDIR /var/lib/rackwatch
HEALTHCHECK --interval=10s --start-period=60s CMD ["rackwatch-probe", "http://127.0.0.1:8460/readyz"]
CMD ["serve", "--data-dir", "/var/lib/rackwatch"]
