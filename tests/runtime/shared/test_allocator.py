import gc
import sys
import weakref

import numpy as np
import pytest

import evenflow
from evenflow.core import system
from evenflow.runtime.shared.allocator import Pool

MB = 1 << 20


def test_a_block_is_aligned_and_reused_only_after_its_last_view():
    pool = Pool()
    first = pool.allocator(MB)()
    address, view = first.ctypes.data, np.ndarray(5, np.int32, first[10:][6:])
    del first
    assert address % 64 == 0
    assert pool.allocator(MB)().ctypes.data != address
    del view
    assert pool.allocator(MB - 100)().ctypes.data == address


def test_idle_memory_is_bounded():
    pool = Pool()
    for size in range(1, 200):
        pool.allocator(size * MB)()
    assert pool.held <= (208 + 64) * MB


def test_a_converted_module_gives_back_its_old_weights():
    layer = evenflow.nn.Linear(1024, 1024)
    block = weakref.ref(layer.weight._buffer.base)
    layer.float()
    assert block().lease is not None  # nothing was converted
    layer.bfloat16()
    assert block() is None


def test_an_impossible_size_is_refused():
    with pytest.raises(RuntimeError, match="not enough memory"):
        Pool().allocator(1 << 60)()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants memory that it does not have")
def test_a_size_that_linux_would_grant_and_then_kill_for_is_refused():
    pool, left = Pool(), system.memory_left()
    (filled := pool.allocator(200 * MB)()).fill(1)
    assert system.memory_left() < left - 150 * MB
    with pytest.raises(RuntimeError, match="not enough memory"):
        pool.allocator(left - 100 * MB)()  # never touched, so that a failure of this test harms nothing
    assert filled[-1] == 1


def test_idle_blocks_make_way_before_a_size_is_refused(monkeypatch):
    pool = Pool()
    monkeypatch.setattr(system, "memory_left", lambda: 100 * MB - pool.held)
    pool.allocator(64 * MB)()
    assert len(pool.allocator(80 * MB)()) == 80 * MB == pool.held


def test_a_block_comes_back_from_a_cycle():
    pool, cycle = Pool(), []
    cycle += [cycle, pool.allocator(MB)()]
    del cycle
    gc.collect()
    pool.allocator(MB)()
    assert pool.held == MB
