"""S3 and its lookalikes. The endpoint and the credentials come from each node's standard AWS configuration."""

from functools import cache

from fsspec import AbstractFileSystem


@cache
def s3() -> AbstractFileSystem:
    from s3fs import S3FileSystem

    return S3FileSystem(use_listings_cache=False, default_cache_type="none")


def probe(url: str) -> None:
    s3().ls(url)
