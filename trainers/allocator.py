"""Keeps freed tensors' memory in the process."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1  # the numbers of these options in glibc's malloc.h
_M_MMAP_THRESHOLD = -3


def reuse_freed_memory() -> None:
    """Stop glibc from returning each large block to the system. Faulting it in again can outlast the arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 512 << 20)
