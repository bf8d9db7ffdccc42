#!/bin/sh
# Runs whichever Compose is installed, on this folder's project.
cd "$(dirname "$0")" || exit
if docker compose version >/dev/null 2>&1; then
    exec docker compose "$@"
elif command -v docker-compose >/dev/null; then
    exec docker-compose "$@"
fi
echo "This needs Docker with Compose: neither 'docker compose' nor 'docker-compose' runs." >&2
exit 1
