"""How much freed memory the C library's allocator keeps. NumPy, gRPC and large `bytes` use it."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed(size: int, *, pad: bool = False) -> None:
    """In each thread's arena. Without `pad` an arena unmaps each heap that empties, with the GIL held."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, size // 2)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, size)
        if pad:
            _GLIBC.mallopt(_M_TOP_PAD, size)


def release_freed() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
