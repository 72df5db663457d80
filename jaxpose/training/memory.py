"""The process's allocator."""

import ctypes
import mmap
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_HUGE_PAGED_BYTES = 4 << 30


def keep_freed_memory() -> None:
    """Stops glibc from handing each step's scratch memory back to the kernel.

    Faulting it in again takes over a third of a step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)
        _prefer_huge_pages(libc)


def release_freed_memory() -> None:
    """Hands back what is free now, for when it will not be needed again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _prefer_huge_pages(libc: ctypes.CDLL) -> None:
    """Marks the stretch that the heap will grow into. It takes no memory until it is used."""
    import resource  # absent on Windows

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return  # a scheduler counts address space, so none is to spare
    size, libc.malloc.restype = ctypes.c_size_t(_HUGE_PAGED_BYTES), ctypes.c_void_p
    if start := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
