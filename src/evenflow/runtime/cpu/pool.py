"""The native thread pool. It is generated code too, and its threads never touch a Python object.

A job is a kernel and a number of tasks. Threads claim the tasks a grain at a time, where a grain is `grain_size`
consecutive tasks. Each thread starts on its own share of the grains, so that successive ops find the same part of a
tensor in the same core's cache. Then it steals from the other shares, so a worker that is late or absent delays nobody.
Threads and locks come from CPython's portable `PyThread` functions.
"""

from __future__ import annotations

import ctypes
import enum
from typing import NamedTuple

from evenflow.core import system
from evenflow.core.concurrency import once
from evenflow.core.dtypes import bool_, int32, int64, uint8
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    assign,
    branches,
    call,
    call_address,
    define,
    emit,
    literal,
    loop,
    smaller,
    target,
    when,
    while_,
)
from evenflow.runtime.shared import threads

SCRATCH_BYTES = 4 << 20  # private to a thread while it runs a kernel
_SPINS_BEFORE_SLEEP = 200_000  # a few milliseconds: waking a thread costs more than most waits between two ops
_NAP_MICROSECONDS = 50
_GRAINS_PER_JOB = 64  # enough to even out the threads, few enough that claiming them is free


class Job(NamedTuple):
    """One call: the addresses of a kernel and of its arguments, and how many tasks it has."""

    kernel: Value
    operands: Value
    parameters: Value
    tasks: Value

    @property
    def grain_size(self) -> Value:
        return (self.tasks + (_GRAINS_PER_JOB - 1)) // _GRAINS_PER_JOB

    def run(self, first: Value, last: Value, scratch: Value) -> Value:
        """Run the tasks from `first` up to `last` on this thread, and return their faults."""
        return call_address(Pointer.at(self.kernel), int64, self.operands, self.parameters, first, last, scratch)


class _State(enum.IntEnum):
    """Word offsets in the pool's memory. Words that different threads write have cache lines of their own."""

    THREAD_COUNT = 0  # the address of `threads.ACTIVE`
    STARTED = 1
    BUSY = 2
    JOB = 8
    UNFINISHED = 16  # grains of the job
    FAULTS = 17
    WORKERS = 24


class _Worker(enum.IntEnum):
    """Word offsets in a thread's record. Worker 0 is the calling thread."""

    POOL = 0
    NUMBER = 1
    SCRATCH = 2
    LOCK = 3  # always held: acquiring it is sleeping, and releasing it wakes the sleeper
    ASLEEP = 4
    SHARE_END = 5  # the grain after the last of this thread's share
    UNCLAIMED = 6  # how many grains of that share are left
    WORDS = 16


@once
def state_address() -> int:
    """The address of the pool's memory, which lasts as long as the process."""
    state = (ctypes.c_int64 * (_State.WORKERS + _Worker.WORDS * threads.MAX_THREADS))()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))

    def reset() -> None:
        ctypes.memset(state, 0, ctypes.sizeof(state))
        state[_State.THREAD_COUNT] = ctypes.addressof(threads.ACTIVE)

    reset()
    system.at_fork(after_in_child=reset)  # the child has no workers, and starts its own
    return ctypes.addressof(state)


def start_workers(pool: Pointer) -> None:
    """Start the workers that the thread count asks for. The GIL keeps two callers from doing so at once."""
    main = define(_work, 1)
    for number in loop(pool[_State.STARTED], _thread_count(pool)):
        worker = _worker(pool, number)
        scratch, lock = allocate_scratch(), call("PyThread_allocate_lock", int64)
        with when((scratch != 0) & (lock != 0) & (number == pool[_State.STARTED])):
            worker[_Worker.POOL], worker[_Worker.NUMBER] = pool.address(), number
            worker[_Worker.SCRATCH], worker[_Worker.LOCK] = scratch, lock
            _acquire(worker, 0)
            with when(number > 0):
                call("PyThread_start_new_thread", int64, main, worker)
            pool[_State.STARTED] = number + 1


def allocate_scratch() -> Value:
    return call("PyMem_RawMalloc", int64, SCRATCH_BYTES + 64)


def callers_scratch(pool: Pointer) -> Value:
    """The scratch memory of the thread that has reserved the pool."""
    return _worker(pool, literal(0))[_Worker.SCRATCH]


def aligned_scratch(scratch: Value) -> Pointer:
    return Pointer.at((scratch + 63) & -64, uint8)


def fresh_scratch(scratch: Value) -> Value:
    """`scratch` with its first word zeroed, which tells a kernel that it holds nothing from an earlier task."""
    aligned_scratch(scratch).to(int64).store(0)
    return scratch


def try_to_reserve(pool: Pointer) -> Value:
    """Whether the pool is now this caller's. Call it with the GIL."""
    free = (pool[_State.BUSY] == 0) & (pool[_State.STARTED] > 0)
    with when(free):
        pool[_State.BUSY] = 1
    return free


def give_back(pool: Pointer) -> None:
    pool[_State.BUSY] = 0


def run(pool: Pointer, job: Job) -> Value:
    """Run a job on the reserved pool, and return its faults."""
    caller = _worker(pool, literal(0))
    for offset, word in enumerate(job):
        pool[_State.JOB + offset] = word
    grains = (job.tasks + job.grain_size - 1) // job.grain_size
    pool[_State.FAULTS], pool[_State.UNFINISHED] = 0, grains
    for number in loop(0, pool[_State.STARTED]):
        fresh_scratch(_worker(pool, number)[_Worker.SCRATCH])
    shares = smaller(smaller(pool[_State.STARTED], _thread_count(pool)), grains)
    for number in loop(0, shares):
        worker, end = _worker(pool, number), (number + 1) * grains // shares
        worker[_Worker.SHARE_END] = end
        _atomic_update("xchg", worker + _Worker.UNCLAIMED, end - number * grains // shares)
        with when(_atomic_update("xchg", worker + _Worker.ASLEEP, literal(0)) != 0):
            call("PyThread_release_lock", None, worker[_Worker.LOCK])
    _drain(pool, caller)
    spins = Variable(0)
    with while_(lambda: _atomic_load(pool + _State.UNFINISHED) != 0):
        spins.value += 1
        for keeps_spinning in branches(spins.value < _SPINS_BEFORE_SLEEP // 2):
            if keeps_spinning:
                _pause()
            else:
                _acquire(caller, _NAP_MICROSECONDS)  # the worker may be waiting for this very core
    return pool[_State.FAULTS]


def _work(worker_address: Value) -> int:
    """A worker's main loop: spin while work may come soon, and then sleep until woken."""
    worker = Pointer.at(worker_address)
    pool = Pointer.at(worker[_Worker.POOL])
    with while_(lambda: literal(True, bool_)):
        spins = Variable(0)
        with while_(lambda: (spins.value < _SPINS_BEFORE_SLEEP) & (worker[_Worker.NUMBER] < _thread_count(pool))):
            spins.value += 1
            _pause()
            with when(_atomic_load(worker + _Worker.UNCLAIMED) > 0):
                _drain(pool, worker)
                spins.value = 0
        _atomic_update("xchg", worker + _Worker.ASLEEP, literal(1))
        _acquire(worker, -1)
    return 0


def _drain(pool: Pointer, worker: Pointer) -> None:
    """Claim and run grains until none is left: the worker's own first, and then those of the others."""
    workers = _atomic_load(pool + _State.STARTED)
    for turn in loop(0, workers):
        owner = _worker(pool, (worker[_Worker.NUMBER] + turn) % workers)
        unclaimed = Variable(_atomic_load(owner + _Worker.UNCLAIMED))
        with while_(lambda: unclaimed.value > 0):  # noqa: B023
            seen = unclaimed.value
            with when(_compare_and_swap(owner + _Worker.UNCLAIMED, seen, seen - 1)):
                # The job cannot change while a grain of it is unfinished, so only now is it safe to read.
                job = Job(*(pool[_State.JOB + offset] for offset in range(len(Job._fields))))
                first = (owner[_Worker.SHARE_END] - seen) * job.grain_size
                faults = job.run(first, smaller(first + job.grain_size, job.tasks), worker[_Worker.SCRATCH])
                _atomic_update("or", pool + _State.FAULTS, faults)
                _atomic_update("sub", pool + _State.UNFINISHED, literal(1))
            unclaimed.value = _atomic_load(owner + _Worker.UNCLAIMED)


def _worker(pool: Pointer, number: Value) -> Pointer:
    return pool + (number * _Worker.WORDS + _State.WORKERS)


def _thread_count(pool: Pointer) -> Value:
    return _atomic_load(Pointer.at(pool[_State.THREAD_COUNT]))


def _acquire(worker: Pointer, microseconds: int) -> None:
    call("PyThread_acquire_lock_timed", int32, worker[_Worker.LOCK], microseconds, literal(0, int32))


def _pause() -> None:
    if target().is_x86:
        call("llvm.x86.sse2.pause", None)
    elif target().is_arm:
        call("llvm.aarch64.isb", None, literal(15, int32))
    else:
        emit("fence seq_cst")


def _atomic_load(word: Pointer) -> Value:
    return Value(int64, 1, assign(f"load atomic i64, {word} seq_cst, align 8"))


def _atomic_update(operation: str, word: Pointer, operand: Value) -> Value:
    """Change a word atomically, and return what it was."""
    return Value(int64, 1, assign(f"atomicrmw {operation} {word}, {operand} seq_cst"))


def _compare_and_swap(word: Pointer, expected: Value, new: Value) -> Value:
    outcome = assign(f"cmpxchg {word}, {expected}, {new} seq_cst seq_cst")
    return Value(bool_, 1, assign(f"extractvalue {{i64, i1}} {outcome}, 1"))
