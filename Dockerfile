# docker build -t dbscan-gpu .
# docker run --rm --gpus all -v "$PWD:/data" dbscan-gpu cluster scan.laz --eps 0.1 -o labelled.laz

# Numba files compiled code under the CPU's exact model and features. Naming one common target lets
# the kernels that are compiled here be found on any machine.
FROM python:3.14-slim AS amd64
ENV NUMBA_CPU_NAME=x86-64-v3

FROM python:3.14-slim AS arm64
ENV NUMBA_CPU_NAME=generic

# hadolint ignore=DL3006
FROM ${TARGETARCH}

# 12 works with every driver from 525; 13 needs 580.
ARG CUDA=12

ENV NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/var/cache/dbscan-gpu/numba \
    CUPY_CACHE_DIR=/var/cache/dbscan-gpu/cupy \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[files,cuda${CUDA}]"

# Numba reads a cache only where it can also write, and `docker run --user` can be anyone.
RUN python -c "import dbscan_gpu; dbscan_gpu.compile_kernels(['euclidean', 'cosine'], 'cpu')" \
    && chmod -R a+rwX /var/cache/dbscan-gpu && useradd --uid 1000 dbscan

USER 1000
WORKDIR /data
ENTRYPOINT ["dbscan-gpu"]
CMD ["--help"]
