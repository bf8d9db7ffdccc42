"""The messages on their way to one executor."""

import asyncio
from collections import defaultdict

from cutline_common.proto import cluster_pb2 as pb
from cutline_common.rpc import wire
from cutline_scheduler.jobs.machine.commands import Abort, Dismiss, DropFiles, DropStage, Launch, Recall


class Outbox:
    def __init__(self) -> None:
        self.messages: asyncio.Queue[pb.FromScheduler | None] = asyncio.Queue()  # None ends the stream.
        self.reason = ""
        self._versions: defaultdict[str, dict[int, int]] = defaultdict(dict)  # Of the contexts that it has.

    def launch(self, command: Launch, context: pb.StageContext) -> None:
        id, versions = command.id, self._versions[command.id.job]
        news = context if versions.get(id.stage) != command.version else None
        versions[id.stage] = command.version
        launch = pb.Launch(id=wire.encode_id(id), part=wire.encode_part(command.part), context=news)
        self.messages.put_nowait(pb.FromScheduler(launch=launch))

    def order(self, command: Abort | Recall | DropFiles | DropStage | Dismiss) -> None:
        match command:
            case Abort(_, id):
                message = pb.FromScheduler(abort=wire.encode_id(id))
            case Recall(_, id):
                message = pb.FromScheduler(recall=wire.encode_id(id))
            case DropFiles(_, job, keep_stage):
                self._versions.pop(job, None)
                message = pb.FromScheduler(drop=pb.DropJob(job=job, keep_stage=keep_stage))
            case DropStage(_, job, stage):
                message = pb.FromScheduler(drop_stage=pb.DropStage(job=job, stage=stage))
            case Dismiss():
                message = pb.FromScheduler(dismiss=pb.Dismiss())
        self.messages.put_nowait(message)

    def close(self, reason: str) -> None:
        self.reason = reason
        self.messages.put_nowait(None)
