"""The native thread pool. It is generated code too, and its threads never touch a Python object.

A job is a kernel and a count of pieces, claimed in runs. Each thread begins with its own share, so that op after op
finds the same part of a tensor in the same core's cache. Then it helps with the others' shares, so a worker that is
late or absent delays nobody. Threads and locks come from CPython's portable `PyThread` functions.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from typing import NamedTuple

from evenflow.core import system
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

SCRATCH_BYTES = 2 << 20  # private to a thread while it runs a kernel
_SPINS_BEFORE_SLEEP = 200_000  # a few milliseconds: waking a thread costs more than most waits between two ops
_NAP_MICROSECONDS = 50


class Job(NamedTuple):
    kernel: Value
    operands: Value
    parameters: Value
    pieces: Value
    run_length: Value

    def run(self, first: Value, last: Value, scratch: Value) -> Value:
        return call_address(Pointer.at(self.kernel), int64, self.operands, self.parameters, first, last, scratch)


class _State(enum.IntEnum):
    """Word offsets in the pool's memory. Words that different threads write have cache lines of their own."""

    THREAD_COUNT = 0  # the address of `threads.COUNT`
    STARTED = 1
    BUSY = 2
    JOB = 8
    UNFINISHED = 16
    FAULTS = 17
    SEATS = 24


class _Seat(enum.IntEnum):
    """Word offsets in a thread's record. Seat 0 is the caller's."""

    POOL = 0
    NUMBER = 1
    SCRATCH = 2
    LOCK = 3  # always held: acquiring it is sleeping, and releasing it wakes the sleeper
    ASLEEP = 4
    SHARE_END = 5  # the run after the last of this thread's share
    UNCLAIMED = 6  # runs of that share
    WORDS = 16


@functools.cache
def state_address() -> int:
    state = (ctypes.c_int64 * (_State.SEATS + _Seat.WORDS * threads.MAX_THREADS))()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))

    def reset() -> None:
        ctypes.memset(state, 0, ctypes.sizeof(state))
        state[_State.THREAD_COUNT] = ctypes.addressof(threads.COUNT)

    reset()
    system.at_fork(after_in_child=reset)  # the child has no workers, and starts its own
    return ctypes.addressof(state)


def start_workers(pool: Pointer) -> None:
    """Fill the seats that the thread count asks for. The GIL keeps two callers from doing so at once."""
    worker = define(_work, 1)
    for number in loop(pool[_State.STARTED], _thread_count(pool)):
        seat = _seat(pool, number)
        scratch, lock = allocate_scratch(), call("PyThread_allocate_lock", int64)
        with when((scratch != 0) & (lock != 0) & (number == pool[_State.STARTED])):
            seat[_Seat.POOL], seat[_Seat.NUMBER] = pool.address(), number
            seat[_Seat.SCRATCH], seat[_Seat.LOCK] = scratch, lock
            _acquire(seat, 0)
            with when(number > 0):
                call("PyThread_start_new_thread", int64, worker, seat)
            pool[_State.STARTED] = number + 1


def allocate_scratch() -> Value:
    return call("PyMem_RawMalloc", int64, SCRATCH_BYTES + 64)


def aligned_scratch(scratch: Value) -> Pointer:
    return Pointer.at((scratch + 63) & -64, uint8)


def fresh_scratch(scratch: Value) -> Value:
    """A kernel may leave things in scratch for its next piece. The first word is 0 when a job begins."""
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
    caller = _seat(pool, literal(0))
    for offset, word in enumerate(job):
        pool[_State.JOB + offset] = word
    runs = (job.pieces + job.run_length - 1) // job.run_length
    pool[_State.FAULTS], pool[_State.UNFINISHED] = 0, runs
    for number in loop(0, pool[_State.STARTED]):
        fresh_scratch(_seat(pool, number)[_Seat.SCRATCH])
    shares = smaller(smaller(pool[_State.STARTED], _thread_count(pool)), runs)
    for number in loop(0, shares):
        seat, end = _seat(pool, number), (number + 1) * runs // shares
        seat[_Seat.SHARE_END] = end
        _update("xchg", seat + _Seat.UNCLAIMED, end - number * runs // shares)
        with when(_update("xchg", seat + _Seat.ASLEEP, literal(0)) != 0):
            call("PyThread_release_lock", None, seat[_Seat.LOCK])
    _drain(pool, caller)
    spins = Variable(0)
    with while_(lambda: _read(pool + _State.UNFINISHED) != 0):
        spins.value += 1
        for patient in branches(spins.value < _SPINS_BEFORE_SLEEP // 2):
            if patient:
                _pause()
            else:
                _acquire(caller, _NAP_MICROSECONDS)  # the worker may be waiting for this very core
    return pool[_State.FAULTS]


def _work(seat_address: Value) -> int:
    seat = Pointer.at(seat_address)
    pool = Pointer.at(seat[_Seat.POOL])
    with while_(lambda: literal(True, bool_)):
        spins = Variable(0)
        with while_(lambda: (spins.value < _SPINS_BEFORE_SLEEP) & (seat[_Seat.NUMBER] < _thread_count(pool))):
            spins.value += 1
            _pause()
            with when(_read(seat + _Seat.UNCLAIMED) > 0):
                _drain(pool, seat)
                spins.value = 0
        _update("xchg", seat + _Seat.ASLEEP, literal(1))
        _acquire(seat, -1)
    return 0


def _drain(pool: Pointer, seat: Pointer) -> None:
    seats = _read(pool + _State.STARTED)
    for turn in loop(0, seats):
        owner = _seat(pool, (seat[_Seat.NUMBER] + turn) % seats)
        unclaimed = Variable(_read(owner + _Seat.UNCLAIMED))
        with while_(lambda: unclaimed.value > 0):  # noqa: B023
            seen = unclaimed.value
            with when(_swap_if(owner + _Seat.UNCLAIMED, seen, seen - 1)):
                # The job cannot change while a run of it is unfinished, so only now is it safe to read.
                job = Job(*(pool[_State.JOB + offset] for offset in range(len(Job._fields))))
                first = (owner[_Seat.SHARE_END] - seen) * job.run_length
                faults = job.run(first, smaller(first + job.run_length, job.pieces), seat[_Seat.SCRATCH])
                _update("or", pool + _State.FAULTS, faults)
                _update("sub", pool + _State.UNFINISHED, literal(1))
            unclaimed.value = _read(owner + _Seat.UNCLAIMED)


def _seat(pool: Pointer, number: Value) -> Pointer:
    return pool + (number * _Seat.WORDS + _State.SEATS)


def _thread_count(pool: Pointer) -> Value:
    return _read(Pointer.at(pool[_State.THREAD_COUNT]))


def _acquire(seat: Pointer, microseconds: int) -> None:
    call("PyThread_acquire_lock_timed", int32, seat[_Seat.LOCK], microseconds, literal(0, int32))


def _pause() -> None:
    if target().is_x86:
        call("llvm.x86.sse2.pause", None)
    elif target().is_arm:
        call("llvm.aarch64.isb", None, literal(15, int32))
    else:
        emit("fence seq_cst")


def _read(word: Pointer) -> Value:
    return Value(int64, 1, assign(f"load atomic i64, {word} seq_cst, align 8"))


def _update(operation: str, word: Pointer, operand: Value) -> Value:
    """Change a word atomically, and return what it was."""
    return Value(int64, 1, assign(f"atomicrmw {operation} {word}, {operand} seq_cst"))


def _swap_if(word: Pointer, expected: Value, new: Value) -> Value:
    outcome = assign(f"cmpxchg {word}, {expected}, {new} seq_cst seq_cst")
    return Value(bool_, 1, assign(f"extractvalue {{i64, i1}} {outcome}, 1"))
