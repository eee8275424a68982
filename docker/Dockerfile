# One image for the client, the scheduler and the workers. Build it from the root of the checkout.
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY streamclf streamclf
COPY docker/install.sh docker/constraints.txt docker/
RUN sh docker/install.sh /opt/streamclf

FROM ${BASE}
# numba's parallel kernels use OpenMP where they find it.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 streamclf && install -d -o streamclf /data
COPY --from=build /opt/streamclf /opt/streamclf
COPY pipelines /opt/jobs/pipelines
COPY docker/demo.sh docker/healthy.py /opt/jobs/docker/
ENV PATH=/opt/streamclf/bin:$PATH NUMBA_CACHE_DIR=/home/streamclf/numba
USER streamclf
WORKDIR /opt/jobs
RUN streamclf warmup
CMD ["streamclf", "--help"]
