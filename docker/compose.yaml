# docker compose -f docker/compose.yaml up --build --scale worker=4
name: streamclf

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  tmpfs:
    - /tmp
  volumes:
    - data:/data

x-health: &health
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 30s

services:
  scheduler:
    <<: *image
    command: dask scheduler --host scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    ports:
      - 127.0.0.1:8786:8786
    healthcheck:
      <<: *health
      test: [CMD, python, docker/healthy.py, "127.0.0.1:8787"]

  worker:
    <<: *image
    command: >-
      dask worker tcp://scheduler:8786 --interface eth0 --nthreads 2 --memory-limit 4GB
      --no-dashboard --dashboard-address 127.0.0.1:8790
    scale: 2
    restart: on-failure
    depends_on:
      scheduler:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD, python, docker/healthy.py, "127.0.0.1:8790"]

  demo:
    <<: *image
    command: sh docker/demo.sh /data
    environment:
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    depends_on:
      worker:
        condition: service_healthy

volumes:
  data:
