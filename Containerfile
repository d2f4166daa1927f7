# For running gpuproof inside a cluster. It holds no torch: the workloads run in the site's own images.
FROM docker.io/library/python:3.12-slim

COPY pyproject.toml README.md LICENSE conftest.py pytest.ini /source/
COPY src /source/src
COPY tests /source/tests
COPY fixtures /source/fixtures
RUN pip install --no-cache-dir /source && rm -r /source && install -d -m 775 /work

# OpenShift picks another UID, in the root group.
USER 1000:0
WORKDIR /work
ENTRYPOINT ["gpuproof"]
