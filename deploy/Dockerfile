# One image for the scheduler, the workers and the client. From the root of the checkout:
#     docker build --file deploy/Dockerfile --tag dtex-textures .
FROM python:3.15-slim

COPY . /source
RUN pip install --no-cache-dir "/source[s3]"

# Any user ID can write to /tmp, so a container may run as the owner of a mounted directory.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /data
CMD ["dtex", "--help"]
