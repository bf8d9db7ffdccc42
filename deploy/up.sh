#!/bin/sh
# `make up`: builds the image, starts the compose cluster over the folder DATA, and waits until every node serves.
set -eu
cd "$(dirname "$0")/.."

fail() {
    echo "$*" >&2
    exit 1
}

[ -n "${DATA:-}" ] || fail "Name the folder that SQL may read and write: make up DATA=folder"
[ -d "$DATA" ] || fail "DATA is not a folder: $DATA"
DATA=$(CDPATH='' cd -- "$DATA" && pwd -P)
case $DATA in *[:\'\\]*) fail "Compose cannot mount a path that holds a colon, a quote or a backslash: $DATA" ;; esac
: "${EXECUTORS:=2}" "${IMAGE:=cutline}" "${OWNER:=${SUDO_UID:-$(id -u)}:${SUDO_GID:-$(id -g)}}"
case $EXECUTORS in 0* | *[!0-9]*) fail "EXECUTORS must be a number above 0, not $EXECUTORS" ;; esac

# By default the executors share the engine's cores, and 70% of its memory.
docker version >/dev/null || fail "This needs a running Docker engine."
cores=$(docker info --format '{{.NCPU}}')
memory=$(docker info --format '{{.MemTotal}}')
: "${SLOTS:=$((cores > EXECUTORS ? cores / EXECUTORS : 1))}" "${MEMORY:=$((memory * 7 / 10 / EXECUTORS / 1000000))MB}"

mkdir -p .cutline
touch .cutline/.cutline-private # Hides the token from SQL if DATA holds this folder.
for token in .cutline/token .cutline/read-only-token; do
    [ -s $token ] || (umask 077 && od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >$token)
    chown "$OWNER" $token
done

cat >deploy/.env <<END
COMPOSE_PROJECT_NAME=${COMPOSE_PROJECT_NAME:-cutline}
DATA='$DATA'
EXECUTORS=$EXECUTORS
IMAGE=$IMAGE
ALLOW_PYTHON=${ALLOW_PYTHON:-false}
LOG_FORMAT=${LOG_FORMAT:-console}
MEMORY=$MEMORY
OWNER=$OWNER
PORT=${PORT:-50050}
SLOTS=$SLOTS
WEB_PORT=${WEB_PORT:-50080}
END

docker build --force-rm --file deploy/Dockerfile --tag "$IMAGE" ${BASE:+--build-arg "BASE=$BASE"} .
deploy/compose.sh up --detach

deadline=$(($(date +%s) + 120))
for container in $(deploy/compose.sh ps --all --quiet); do
    until docker exec "$container" cutline health >/dev/null 2>&1; do
        restarts=$(docker inspect --format '{{.RestartCount}}' "$container")
        if [ "$restarts" -gt 2 ] || [ "$(date +%s)" -gt "$deadline" ]; then
            docker logs --tail 20 "$container" >&2
            fail "A node did not start; its log is above. make down removes the cluster."
        fi
        sleep 0.5
    done
done

echo "The cluster is up, and sees $DATA as /data. From this folder:"
echo "  cutline sql --scheduler $(deploy/compose.sh port scheduler 50050) \"FROM glob('*')\""
echo "Its web page is http://$(deploy/compose.sh port scheduler 50080), and its token is in .cutline/token."
