# Build from the repository's root: docker build --file deploy/Dockerfile --tag cutline .
ARG BASE=python:3.11-slim
FROM ${BASE}

ENV HOME=/tmp \
    NUMBA_CACHE_DIR=/var/cache/cutline \
    CUTLINE_READY_FILE=/tmp/cutline-ready \
    CUTLINE_STATE_DIR=/var/lib/cutline/state \
    CUTLINE_WORK_DIR=/var/lib/cutline/work
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["cutline", "health"]
ENTRYPOINT ["cutline"]

# The dependencies have a layer of their own, which a change to the source leaves alone.
# With wheels in deploy/wheels, no package index is asked.
COPY pyproject.toml deploy/wheels/ /source/
RUN cd /source && set -- *.whl && if [ -e "$1" ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source; fi \
    && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb')); \
print(*p['project']['dependencies'], *p['build-system']['requires'], sep='\n')" > requirements.txt \
    && python -m pip install --quiet --no-cache-dir --no-compile --requirement requirements.txt

# Any uid may run the image, and numba reads a cache only where it could also write.
COPY . /source/cutline/
RUN python -m pip install --quiet --no-cache-dir --no-index --no-deps --no-build-isolation /source/cutline \
    && python /source/cutline/deploy/precompile.py \
    && mkdir -p /var/lib/cutline && chmod -R a+rwX /var/lib/cutline /var/cache/cutline

USER 10001:10001
