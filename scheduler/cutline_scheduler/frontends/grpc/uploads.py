"""The Register call."""

from collections.abc import AsyncIterator

from cutline_common.errors import QueryError
from cutline_common.proto import client_pb2 as pb
from cutline_scheduler.session.session import Session
from cutline_scheduler.session.sessions import Sessions


async def register(pieces: AsyncIterator[pb.TablePiece], sessions: Sessions) -> Session:
    first = await anext(pieces, pb.TablePiece())
    session = sessions.get(first.session)

    async def data() -> AsyncIterator[bytes]:
        yield first.arrow
        last = first
        async for last in pieces:
            yield last.arrow
        if last.more:
            raise QueryError("The upload ended before its last piece.")

    if first.arrow or first.more:
        await session.register(first.name, data())
    else:
        await session.unregister(first.name)
    return session
