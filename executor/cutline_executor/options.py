"""How an executor is started."""

from dataclasses import dataclass
from pathlib import Path

from cutline_common.config.options import DEFAULT_ADDRESS, NodeOptions, option


@dataclass(frozen=True, kw_only=True)
class ExecutorOptions(NodeOptions):
    scheduler: str = option(DEFAULT_ADDRESS, "The scheduler to work for.")
    slots: int = option(0, "Tasks at a time, each on one thread. 0 is one for each core.", least=0)
    processes: int = option(
        0, "Processes that share the slots. 0 is one for every four slots, or one if --advertise has a port.", least=0
    )
    memory: int = option(0, "Bytes for tasks and their outputs. 0 is 70% of the cgroup's or machine's memory.", least=0)
    work_dir: Path | None = option(None, "Holds shuffle files and spills. Default: a temporary folder.")
    listen: str = option(
        "127.0.0.1:0",
        "Where peers and clients fetch rows. Further processes take the next ports. Port 0 picks free ones.",
    )
    advertise: str | None = option(
        None, "HOST:PORT by which others reach --listen. Default: its host, or the one that the scheduler sees."
    )
    name: str | None = option(None, "What logs and reports call this executor. Default: the advertised address.")
    connect_seconds: float = option(
        0.0, "Give up if the scheduler cannot be reached for this long. 0 keeps trying.", least=0
    )
    drain_seconds: float = option(60.0, "Seconds to go on serving running jobs after SIGTERM.", least=0)
    python_path: tuple[str, ...] = option((), "A folder from which Python functions may import modules. Repeatable.")
