"""How a scheduler is started."""

from dataclasses import dataclass
from pathlib import Path

from cutline_common.config.options import DEFAULT_ADDRESS, NodeOptions, option
from cutline_common.rpc.addresses import split_address

DEFAULT_WEB_ADDRESS = "127.0.0.1:50080"


@dataclass(frozen=True, kw_only=True)
class SchedulerOptions(NodeOptions):
    listen: str = option(DEFAULT_ADDRESS, "Where clients and executors connect. Port 0 picks a free one.")
    web: str | None = option(
        None,
        f"HOST:PORT of the web page and the metrics, or off. Default: {DEFAULT_WEB_ADDRESS}, "
        "or a free loopback port if --listen has a port other than its default.",
    )
    state_dir: Path | None = option(None, "Keeps the catalog and the jobs. Without it a restart forgets them.")
    data: tuple[str, ...] = option((), "A folder or URL that SQL may read and write. Every node must see it.")
    tables: str | None = option(
        None, "The folder or URL for tables, within --data. Default: cutline_tables in the first."
    )
    catalog: tuple[str, ...] = option(
        (), "The name of an Iceberg catalog in pyiceberg's configuration. SQL knows its tables as NAME.namespace.table."
    )
    unrestricted: bool = option(False, "Let SQL read and write whatever this user can, as local() does.")
    read_only_token: str | None = option(
        None, "A second secret, for callers who may query but change nothing that is shared.", secret=True
    )
    executor_timeout: float = option(10.0, "Seconds of silence after which an executor is dropped.", least=0.1)
    executor_wait: float = option(60.0, "Seconds that a job waits with no executor before it fails.", least=0)
    task_attempts: int = option(4, "Transient failures of one task, or losses of its output, that fail a job.", least=1)
    task_crashes: int = option(3, "Executors lost while running one task that fail its job.", least=1)
    straggler_seconds: float = option(
        5.0, "A task that is far slower than its like gets a second attempt after at least this long.", least=0
    )
    result_seconds: float = option(900.0, "Seconds for which a result is kept after it was last asked for.", least=0.1)
    max_jobs: int = option(1000, "Unfinished jobs beyond which a new one is refused.", least=1)
    history_jobs: int = option(1000, "Finished jobs whose reports are kept.", least=1)
    drain_seconds: float = option(5.0, "Seconds that running jobs are given to finish after SIGTERM.", least=0)

    @property
    def web_address(self) -> str | None:
        if self.web is not None:
            return None if self.web == "off" else self.web
        usual = split_address(self.listen)[1] == split_address(DEFAULT_ADDRESS)[1]
        return DEFAULT_WEB_ADDRESS if usual else "127.0.0.1:0"
