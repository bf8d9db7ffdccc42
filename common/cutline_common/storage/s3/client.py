"""Requests to S3 and its lookalikes: the client, what is tried again, and what a failure means.

The endpoint and the credentials come from each node's standard AWS configuration. botocore is loaded at the first
request, so a node that has no S3 never pays for it.
"""

import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import Any, TypeVar

from cutline_common.errors import ErrorKind, QueryError

PREFIX = "s3://"
REQUESTS_AT_ONCE = 16
ATTEMPTS = 6
# DuckDB keeps only the text of an exception that passes through it, so the text carries the kind.
UNREACHABLE = "The object store did not answer"

_FIRST_PAUSE_SECONDS = 0.05
_CONFLICTS = ("ConditionalRequestConflict", "OperationAborted")  # A 409 that S3 says to try again.
# botocore takes an empty answer for an empty listing, or for a copy that was made.
_ALWAYS_ANSWERED = {
    "list_objects_v2": "IsTruncated",
    "copy_object": "CopyObjectResult",
    "create_multipart_upload": "UploadId",
    "upload_part_copy": "CopyPartResult",
}

Answer = dict[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

_making_client = threading.Lock()


class BrokenAnswer(ConnectionError):
    """The store accepted a request, but its answer is not whole."""


@dataclass(frozen=True)
class StoreAccess:
    """What a library that makes its own requests needs, to reach the store as this node does."""

    endpoint: str | None  # None for AWS's own.
    region: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False)


def access(url: str) -> StoreAccess:
    """Ask again for each piece of work, since credentials may be renewed."""
    from botocore.exceptions import NoCredentialsError

    with explained(url):
        with _making_client:
            client = _client()
        credentials = client._get_credentials()
        if credentials is None:
            raise NoCredentialsError
        now, endpoint = credentials.get_frozen_credentials(), client.meta.endpoint_url
        if re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", endpoint):
            return StoreAccess(None, _region_of(split(url)[0]), now.access_key, now.secret_key, now.token)
        return StoreAccess(endpoint, client.meta.region_name, now.access_key, now.secret_key, now.token)


def split(url: str) -> tuple[str, str]:
    """The bucket and the key. Nothing in a key is special or escaped."""
    bucket, _, key = url.removeprefix(PREFIX).partition("/")
    return bucket, key


def request(operation: str, url: str, **arguments: Any) -> Answer:
    """Make a request about an object, or about a bucket. Call it inside `explained`.

    botocore repeats what failed on the way, a 5xx, throttling, and a 200 that holds an error. It leaves to its caller a
    body that breaks off, and a conflict.
    """
    bucket, key = split(url)
    arguments = {"Bucket": bucket, **({"Key": key} if key else {}), **arguments}
    for attempt in range(ATTEMPTS - 1):
        try:
            return _send(operation, arguments)
        except Exception as error:
            if not isinstance(error, BrokenAnswer) and code(error) not in _CONFLICTS:
                raise
        time.sleep(random.uniform(0, _FIRST_PAUSE_SECONDS * 2**attempt))
    return _send(operation, arguments)


def for_each(work: Callable[[Item], Result], items: Iterable[Item], at_once: int = REQUESTS_AT_ONCE) -> list[Result]:
    """At the first failure, this lets the running requests end and starts no more."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(work, items))


@contextmanager
def explained(url: str) -> Iterator[None]:
    """Turn the failure of a request into a QueryError that names the object and says whether to try again."""
    from botocore import exceptions as aws

    try:
        yield
    except aws.NoCredentialsError:
        _client.cache_clear()  # A client looks for credentials only as it is made.
        raise QueryError(f"Cannot access {url}: this node has no AWS credentials") from None
    except aws.ClientError as error:
        raise _refusal(url, error) from None
    except (aws.ConnectionError, aws.HTTPClientError, aws.CredentialRetrievalError, OSError) as error:
        raise _unreachable(url, type(error).__name__) from None
    except (aws.BotoCoreError, ValueError) as error:
        raise QueryError(f"Cannot access {url}: {error}") from None


@contextmanager
def tolerating(*causes: int | str) -> Iterator[None]:
    """Suppress a failure that has one of these HTTP statuses or S3 error codes."""
    try:
        yield
    except Exception as error:
        if _status(error) not in causes and code(error) not in causes:
            raise


def changed(url: str) -> QueryError:
    return QueryError(f"{url} changed during the query. Run the query again")


def code(error: Exception) -> str:
    return _response(error).get("Error", {}).get("Code", "")


@cache
def _client() -> Any:
    from botocore.config import Config
    from botocore.session import get_session

    session = get_session()
    retries = {"mode": "standard", "total_max_attempts": session.get_config_variable("max_attempts") or ATTEMPTS}
    config = Config(connect_timeout=5, read_timeout=30, retries=retries, max_pool_connections=4 * REQUESTS_AT_ONCE)
    return session.create_client("s3", config=config)


@cache
def _region_of(bucket: str) -> str:
    """botocore follows a bucket to its region, which other clients do not."""
    try:
        answer = request("head_bucket", PREFIX + bucket)
    except Exception as error:  # A refusal names the region too.
        if not (answer := _response(error)):
            raise
    headers = answer["ResponseMetadata"]["HTTPHeaders"]
    return str(headers.get("x-amz-bucket-region") or _client().meta.region_name)


def _send(operation: str, arguments: dict[str, Any]) -> Answer:
    from botocore.exceptions import BotoCoreError
    from urllib3.exceptions import HTTPError

    with _making_client:
        client = _client()
    answer = getattr(client, operation)(**arguments)
    if operation in _ALWAYS_ANSWERED and _ALWAYS_ANSWERED[operation] not in answer:
        raise BrokenAnswer
    if body := answer.get("Body"):
        try:
            answer["Body"] = body.read()
        except (BotoCoreError, HTTPError):
            body.close()
            raise BrokenAnswer from None
    return answer


def _refusal(url: str, error: Exception) -> QueryError:
    """It gives only the code, since the server's own words may quote the access key."""
    from botocore.retries import standard

    status = _status(error)
    if status in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
        return changed(url)
    if status == HTTPStatus.NOT_FOUND and code(error) != "NoSuchUpload":
        return QueryError(f"Cannot access {url}: there is no such bucket or object")
    context = standard.RetryContext(attempt_number=1, parsed_response=_response(error))
    passing = (
        status in (HTTPStatus.NOT_FOUND, HTTPStatus.TOO_MANY_REQUESTS)
        or (status not in range(300, 500) and status != HTTPStatus.NOT_IMPLEMENTED)
        or code(error) in _CONFLICTS
        or standard.TransientRetryableChecker().is_retryable(context)
        or standard.ThrottledRetryableChecker().is_retryable(context)
    )
    cause = code(error) or str(status)
    if passing:
        return _unreachable(url, cause)
    return QueryError(f"Cannot access {url}: the object store refused ({cause})")


def _unreachable(url: str, cause: str) -> QueryError:
    return QueryError(f"{UNREACHABLE} for {url} ({cause})", ErrorKind.TRANSIENT)


def _response(error: Exception) -> Answer:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}


def _status(error: Exception) -> int:
    return _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
