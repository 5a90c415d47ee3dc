"""How Python enters a kernel: as a CPython builtin, which costs a tenth of a `ctypes` call.

There is one native entry function. Each launch is that function bound to a bytes object of int64 words: a header,
how to unbox each argument, and the kernel's own parameters, such as sizes and strides.
"""

from __future__ import annotations

import array
import ctypes
import enum
import functools
from collections.abc import Callable, Iterator, Sequence

from evenflow.core.dtypes import float64, int64
from evenflow.core.shapes import ceil_div
from evenflow.runtime.cpu import pool
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    branches,
    call,
    define,
    literal,
    loop,
    stack_array,
    when,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.interface import Access, Launch, Source

MAX_OPERANDS = 96
_METH_FASTCALL = 0x80
_GRAINS_PER_JOB = 64  # enough to even out the threads, few enough that claiming them is free

# How to unbox an argument. A positive code is the item size of a `Strided`.
_IGNORED, _INTEGER, _FLOAT = 0, -1, -2


class _Header(enum.IntEnum):
    KERNEL = 0
    TASKS = 1
    GRAIN_SIZE = 2
    USE_POOL = 3
    POOL = 4
    BUFFER_NAME = 5
    OFFSET_NAME = 6
    ARRAY_DATA = 7  # where an ndarray keeps its data pointer: right after the object header
    CODES = 8


class Kernel:
    """What the code of a kernel is given: its operands, and its parameters in the order that they were packed."""

    def __init__(self, operands: Value, parameters: Value, first: Value, last: Value, scratch: Value) -> None:
        self.operands = Pointer.at(operands)
        self.scratch = pool.aligned_scratch(scratch)
        self.faults = Variable(0)
        self._cursor, self._first, self._last = Pointer.at(parameters), first, last

    def take(self, count: int) -> list[Value]:
        """The next `count` parameters."""
        block = self.take_block(count)
        return [block[index] for index in range(count)]

    def take_block(self, count: Value | int) -> Pointer:
        """A pointer to the next `count` parameters."""
        block, self._cursor = self._cursor, self._cursor + count
        return block

    def tasks(self) -> Iterator[Value]:
        """A loop over the numbers of the tasks that this call must run."""
        return loop(self._first, self._last)


def define_kernel(body: Callable[[Kernel], None]) -> None:
    """Write a kernel's entry function around `body`. The function returns the bits of any `Fault`."""

    def entry(*arguments: Value) -> Value:
        kernel = Kernel(*arguments)
        body(kernel)
        return kernel.faults.value

    define(entry, 5, entry=True)


def launcher(kernel: int, operands: Sequence[Access], parameters: Sequence[int], tasks: int, use_pool: bool) -> Launch:
    """The launch of a compiled kernel. With `use_pool` it runs without the GIL, and only then has scratch memory."""
    if len(operands) > MAX_OPERANDS:
        raise RuntimeError(f"a kernel takes at most {MAX_OPERANDS} operands; got {len(operands)}")
    header = [
        kernel,
        tasks,
        ceil_div(tasks, _GRAINS_PER_JOB),
        use_pool,
        pool.state_address(),
        *_NAMES,
        object.__basicsize__,
    ]
    words = array.array("q", [*header, *map(_unboxing, operands), *parameters])
    launch: Launch = _new_builtin(_method_definition(), words.tobytes(), None)
    return launch


def _unboxing(operand: Access) -> int:
    if operand.source is Source.SCALAR:
        return _FLOAT if operand.dtype.is_floating_point else _INTEGER
    return operand.dtype.itemsize if operand.source is Source.MEMORY else _IGNORED


_SLOTS = ("_buffer", "_offset")
_NAMES = [id(name) for name in _SLOTS]
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@functools.cache
def _method_definition() -> int:
    definition = _MethodDefinition(b"launch", compiled(write_entry), _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins point at it until the very end
    return ctypes.addressof(definition)


def write_entry() -> None:
    define(_enter, 3, entry=True)


def _enter(bound: Value, argument_array: Value, count: Value) -> Value:
    """The builtin's body: unbox the arguments, run the job, and return its faults as a Python int."""
    words, arguments = Pointer.at(call("PyBytes_AsString", int64, bound)), Pointer.at(argument_array)
    operands, held = stack_array(int64, MAX_OPERANDS), stack_array(int64, MAX_OPERANDS)
    for index in loop(0, count):
        held[index] = 0
        _unbox(words, arguments[index], (words + _Header.CODES)[index], operands + index, held + index)
    result = Variable(0)
    with when(call("PyErr_Occurred", int64) == 0):
        parameters = (words + _Header.CODES + count).address()
        job = pool.Job(
            words[_Header.KERNEL], operands.address(), parameters, words[_Header.TASKS], words[_Header.GRAIN_SIZE]
        )
        for use_pool in branches(words[_Header.USE_POOL] != 0):
            if use_pool:
                result.value = _run_on_pool(Pointer.at(words[_Header.POOL]), job)
            else:
                result.value = call("PyLong_FromLongLong", int64, job.run(literal(0), job.tasks, literal(0)))
    for index in loop(0, count):
        call("Py_DecRef", None, held[index])
    return result.value


def _unbox(words: Pointer, argument: Value, code: Value, operand: Pointer, held: Pointer) -> None:
    with when(code > 0):
        # The reference keeps the memory alive even if another thread gives the tensor new data meanwhile.
        buffer = call("PyObject_GetAttr", int64, argument, words[_Header.BUFFER_NAME])
        offset = call("PyObject_GetAttr", int64, argument, words[_Header.OFFSET_NAME])
        held.store(buffer)
        with when((buffer != 0) & (offset != 0)):
            data = Pointer.at(buffer + words[_Header.ARRAY_DATA]).load()
            operand.store(data + call("PyLong_AsLongLong", int64, offset) * code)
        call("Py_DecRef", None, offset)
    with when(code == _INTEGER):
        operand.store(call("PyLong_AsLongLong", int64, argument))
    with when(code == _FLOAT):
        operand.to(float64).store(call("PyFloat_AsDouble", float64, argument))


def _run_on_pool(shared: Pointer, job: pool.Job) -> Value:
    pool.start_workers(shared)
    result = Variable(0)
    for reserved in branches(pool.try_to_reserve(shared)):
        if reserved:
            result.value = _without_gil(lambda: pool.run(shared, job))
            pool.give_back(shared)
        else:
            result.value = _run_alone(job)
    return result.value


def _run_alone(job: pool.Job) -> Value:
    """Run the whole job on this thread, because another Python thread is using the pool."""
    scratch, result = pool.allocate_scratch(), Variable(0)
    for allocated in branches(scratch != 0):
        if allocated:
            result.value = _without_gil(lambda: job.run(literal(0), job.tasks, pool.fresh_scratch(scratch)))
            call("PyMem_RawFree", None, scratch)
        else:
            call("PyErr_NoMemory", int64)
    return result.value


def _without_gil(run: Callable[[], Value]) -> Value:
    thread = call("PyEval_SaveThread", int64)
    faults = run()
    call("PyEval_RestoreThread", None, thread)
    return call("PyLong_FromLongLong", int64, faults)
