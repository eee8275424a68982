# One image for the client, the scheduler and the workers. Build it from the root of the checkout.
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY streamclf streamclf
COPY pipelines pipelines
COPY docker/install.sh docker/constraints.txt docker/
RUN sh docker/install.sh /opt/streamclf

FROM ${BASE}
# numba's parallel kernels use OpenMP where they find it.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
# Group 0 may write too, for platforms that run an image as a user of their own choice.
RUN useradd --create-home --uid 1000 --user-group streamclf && chmod 755 /home/streamclf \
    && install -d -o streamclf -g 0 -m 775 /data
COPY --from=build /opt/streamclf /opt/streamclf
COPY pipelines /opt/jobs/pipelines
COPY docker/demo.sh docker/healthy.py /opt/jobs/docker/
# Only /tmp and the outputs need be writable: the warm kernels are read where they are.
ENV PATH=/opt/streamclf/bin:$PATH NUMBA_CACHE_DIR=/home/streamclf/numba MPLCONFIGDIR=/tmp/matplotlib
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 1000:1000
WORKDIR /opt/jobs
RUN streamclf warmup && rm -rf /tmp/matplotlib
CMD ["streamclf", "--help"]
