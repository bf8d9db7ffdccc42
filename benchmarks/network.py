"""Clusters whose executors are separate hosts, which are network namespaces here. It needs root, `ip` and `tc`.

`python -m benchmarks.network --before PYTHON` also runs the Cutline that another interpreter has, for comparison.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.harness import Bench, Section, add_arguments, at_least, at_most
from cutline_common.sql.quoting import literal

LINK_MBITS = 1000
CLIENTS = 64
CLICKS = """
SELECT 'user-' || floor(pow(hash(i, 1) % 1000000 / 1e6, 3) * 500000)::INT AS user_id,
    TIMESTAMP '2026-01-01' + to_microseconds((hash(i, 2) % 2592000000000)::BIGINT) AS clicked,
    'https://shop.example.com/catalog/' || ['shoes', 'books', 'garden', 'kitchen'][1 + (hash(i, 3) % 4)::INT]
        || '/item-' || hash(i, 4) % 100000 || '?ref=' || hash(i, 5) % 1000 AS url,
    md5(i::VARCHAR)::UUID AS id,
    CASE WHEN hash(i, 6) % 5 = 0 THEN (hash(i, 7) % 50000 / 100)::DECIMAL(10, 2) END AS amount,
    ['view', 'click', 'cart', 'buy'][1 + (hash(i, 8) % 4)::INT] AS kind,
    ['US', 'DE', 'IN', 'BR', 'JP'][1 + (hash(i, 9) % 5)::INT] AS country,
    (hash(i, 10) % 60000)::INT AS dwell_ms,
    hash(i, 11) % 2 = 0 AS mobile
FROM range({rows}) t(i)
"""


def run(bench: Bench, before: Path | None = None, only: str | None = None) -> list[Section]:
    versions = {"This version": Path(sys.executable)} | ({"Before": before} if before else {})
    scenes = {"sort": _sort, "slow": _slow_holder}
    return [scene(bench, versions) for name, scene in scenes.items() if only in (None, name)]


def _sort(bench: Bench, versions: dict[str, Path]) -> Section:
    rows = 400_000 if bench.quick else 3_000_000
    with _hosts([LINK_MBITS] * 3) as hosts:
        found = [_measure(python, hosts, "sort", clicks(bench, rows), bench.rounds) for python in versions.values()]
    now = found[0]
    if any(each["digest"] != now["digest"] for each in found):
        raise AssertionError("The versions' answers differ")
    shares = [[sum(each["received"][1:]) / now["bytes"], each["received"][0] / now["bytes"]] for each in found]
    lines = [
        [name, f"{each['seconds']:.2f}", *(f"{share:.2f}x" for share in its_shares), ""]
        for name, each, its_shares in zip(versions, found, shares, strict=True)
    ]
    # Half of the rows are already on the executor that sorts them, so half of what has to cross is a quarter.
    lines[0][2:4] = at_most(shares[0][0], 0.25), at_most(shares[0][1], 0.5)
    if len(found) > 1:
        lines[0][4] = at_least(found[1]["seconds"] / now["seconds"], 2)
    method = (
        f"{rows:,} click events, {now['bytes'] / 1e6:,.0f} MB of Arrow, sorted by two executors and fetched by a "
        f"client. Each is a host with a link of {LINK_MBITS:,} Mbit/s. Bytes on the wire are a share of Arrow's."
    )
    header = ["Version", "Seconds", "Between executors", "To the client", "Speed-up"]
    return Section("A sort between hosts", method, header, lines)


def _slow_holder(bench: Bench, versions: dict[str, Path]) -> Section:
    rows = 10_000 if bench.quick else 120_000
    with _hosts([LINK_MBITS, LINK_MBITS, LINK_MBITS // 10]) as hosts:
        found = _measure(versions["This version"], hosts, "crowd", clicks(bench, rows), CLIENTS)
    lines = [[f"{found['seconds']:.1f}", at_most(found["lost"], 0, ""), at_most(found["failed"], 0, "")]]
    method = (
        f"{CLIENTS} clients at once each sort and fetch {rows:,} click events. "
        "One of the two executors has a link of a tenth of the others' speed."
    )
    return Section("A slow holder", method, ["Seconds", "Outputs declared lost", "Jobs failed"], lines)


def clicks(bench: Bench, rows: int) -> Path:
    path = bench.data / f"click-events-{rows}.parquet"
    if not path.exists():
        options = f"USE_TMP_FILE true, ROW_GROUP_SIZE {min(122_880, rows // 4)}"
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
            duck.execute(f"COPY ({CLICKS.format(rows=rows)}) TO {literal(str(path))} ({options})")
    return path


@contextmanager
def _hosts(mbits: list[int]) -> Iterator[dict[str, str]]:
    """The address in each namespace. They share a switch, which is in a namespace too, and reach nothing else."""

    def do(command: str) -> None:
        subprocess.run(command.split(), check=True)

    switch = f"cutline-{os.getpid()}"
    hosts = {f"{switch}-{number}": f"192.0.2.{number + 1}" for number in range(len(mbits))}
    with ExitStack() as made:
        for name in (switch, *hosts):
            do(f"ip netns add {name}")
            made.callback(do, f"ip netns delete {name}")
        do(f"ip -n {switch} link add name switch up type bridge")
        for number, (host, address) in enumerate(hosts.items()):
            do(f"ip -n {switch} link add name port{number} up master switch type veth peer name eth0 netns {host}")
            do(f"ip -n {host} address add {address}/24 dev eth0")
            for device in ("lo", "eth0"):
                do(f"ip -n {host} link set dev {device} up")
            limit = f"tbf rate {mbits[number]}mbit burst 512k latency 50ms"
            for namespace, device in ((host, "eth0"), (switch, f"port{number}")):
                do(f"tc -n {namespace} qdisc add dev {device} root {limit}")
        yield hosts


def _measure(python: Path, hosts: dict[str, str], scene: str, path: Path, count: int) -> dict[str, Any]:
    worker = [str(python), "-P", str(Path(__file__).with_name("network_worker.py"))]
    command = ["ip", "netns", "exec", next(iter(hosts)), *worker, json.dumps(hosts), scene, str(path), str(count)]
    found: dict[str, Any] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.network", description=__doc__)
    parser.add_argument("--before", type=Path, help="the Python of an environment with another version of Cutline")
    parser.add_argument("--only", choices=("sort", "slow"), help="run one of the two")
    add_arguments(parser)
    options = parser.parse_args()
    for section in run(Bench.from_options(options), options.before, options.only):
        print(section.markdown(), flush=True)


if __name__ == "__main__":
    main()
