# A scheduler and workers on one machine. docs/clusters.md has the commands.
name: dtex

x-dtex: &dtex
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  user: ${DTEX_USER:-1000:1000}
  volumes:
    - ${DTEX_DATA:?set DTEX_DATA to the absolute path of the image directory}:/data

services:
  scheduler:
    <<: *dtex
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:0"]
    ports:
      - 127.0.0.1:8786:8786 # any client of this port can run arbitrary code
    healthcheck:
      test: [CMD, python, -c, "import distributed; distributed.Client('tcp://127.0.0.1:8786', timeout=5).close()"]
      interval: 60s
      start_period: 60s
      start_interval: 2s

  worker:
    <<: *dtex
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GB, --dashboard-address, "127.0.0.1:0"]
    scale: ${DTEX_WORKERS:-2}
    restart: on-failure
    depends_on:
      scheduler: { condition: service_healthy }

  dtex:
    <<: *dtex
    profiles: [client]
    entrypoint: [dtex]
    command: [--help]
    environment:
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
      DTEX_STORE: /data/.dtex-store
    depends_on: [worker]
