import gc
import sys

import pytest

from evenflow.backends.allocator import Pool
from evenflow.core import system

MB = 1 << 20


def test_a_block_is_aligned_and_reused_only_after_its_last_view():
    pool = Pool()
    first = pool.allocate(MB)
    address, view = first.ctypes.data, first[10:][5:]
    del first
    assert address % 64 == 0
    assert pool.allocate(MB).ctypes.data != address
    del view
    assert pool.allocate(MB - 100).ctypes.data == address


def test_idle_memory_is_bounded():
    pool = Pool()
    for size in range(1, 200):
        pool.allocate(size * MB)
    assert pool.held <= (208 + 64) * MB


def test_an_impossible_size_is_refused():
    with pytest.raises(RuntimeError, match="not enough memory"):
        Pool().allocate(1 << 60)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants memory that it does not have")
def test_a_size_that_linux_would_grant_and_then_kill_for_is_refused():
    pool, left = Pool(), system.memory_left()
    (filled := pool.allocate(200 * MB)).fill(1)
    assert system.memory_left() < left - 150 * MB
    with pytest.raises(RuntimeError, match="not enough memory"):
        pool.allocate(left - 100 * MB)  # never touched, so that a failure of this test harms nothing
    assert filled[-1] == 1


def test_idle_blocks_make_way_before_a_size_is_refused(monkeypatch):
    pool = Pool()
    monkeypatch.setattr(system, "memory_left", lambda: 100 * MB - pool.held)
    pool.allocate(64 * MB)
    assert len(pool.allocate(80 * MB)) == 80 * MB == pool.held


def test_a_block_comes_back_from_a_cycle():
    pool, cycle = Pool(), []
    cycle += [cycle, pool.allocate(MB)]
    del cycle
    gc.collect()
    pool.allocate(MB)
    assert pool.held == MB
