"""Memory that other processes can map, whether they are forked or spawned.

A segment costs file descriptors, of which a process has few, so many blocks share one. A block is never reused,
because another process may still have it. The system frees a segment when no process has it any more.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
import tempfile
import threading
import uuid
import weakref
from multiprocessing import reduction
from typing import Any

from evenflow.core import system
from evenflow.core.shapes import ceil_div

_SMALLEST = 1 << 20
_ALIGNMENT = 64
_MFD_CLOEXEC = 1

_SEGMENTS: weakref.WeakValueDictionary[str, Segment] = weakref.WeakValueDictionary()  # by name


class Segment(mmap.mmap):
    """A mapping that `multiprocessing` can send to another process."""

    name: str
    descriptor: int  # not on Windows, which opens a mapping by its name

    def __reduce__(self) -> tuple[Any, ...]:
        # The ticket keeps the memory alive until the receiver has it.
        if sys.platform == "win32":
            import _winapi

            handle = _winapi.OpenFileMapping(_winapi.FILE_MAP_READ, False, self.name)
            ticket = reduction.DupHandle(handle, _winapi.FILE_MAP_READ)
            _winapi.CloseHandle(handle)
        else:
            ticket = reduction.DupFd(self.descriptor)
        return _received, (self.name, len(self), ticket)


def _mapped(name: str, size: int, descriptor: int) -> Segment:
    if sys.platform == "win32":
        segment = Segment(-1, size, tagname=name)
    else:
        segment = Segment(descriptor, size)
        weakref.finalize(segment, os.close, descriptor).atexit = False  # a queue may still be sending it at exit
    segment.name, segment.descriptor = name, descriptor
    return _SEGMENTS.setdefault(name, segment)


def _received(name: str, size: int, ticket: Any) -> Segment:
    segment = _SEGMENTS.get(name)
    if segment is None and sys.platform != "win32":
        return _mapped(name, size, ticket.detach())
    if segment is None:
        segment = _mapped(name, size, -1)
    with contextlib.suppress(OSError, EOFError):  # the sender may have exited
        if sys.platform == "win32":
            import _winapi

            _winapi.CloseHandle(ticket.detach())
        else:
            os.close(ticket.detach())
    return segment


def _new_segment(size: int) -> Segment:
    name, descriptor = f"evenflow_{uuid.uuid4().hex}", -1
    if sys.platform == "linux":  # unlike /dev/shm, this has no small limit in a container
        # conda's Python was built without `os.memfd_create`.
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), f"share_memory_: {os.strerror(ctypes.get_errno())}")
    elif sys.platform != "win32":
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    if descriptor >= 0:
        os.ftruncate(descriptor, size)
    return _mapped(name, size, descriptor)


class _Allocator:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._name, self._used, self._lock = "", 0, threading.Lock()

    def block(self, nbytes: int, in_use: int) -> tuple[Segment, int]:
        """A segment and the start of a new block in it. Segments grow with the bytes `in_use`, so they stay few."""
        with self._lock:
            segment = _SEGMENTS.get(self._name)
            if segment is None or self._used + nbytes > len(segment):
                segment, self._used = _new_segment(_aligned(max(nbytes, in_use // 4, _SMALLEST))), 0
            start, self._name, self._used = self._used, segment.name, self._used + _aligned(nbytes)
            return segment, start


def _aligned(nbytes: int) -> int:
    return ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT


ALLOCATOR = _Allocator()
system.at_fork(after_in_child=ALLOCATOR.reset)  # or both processes would hand out the same blocks
