"""How Python enters a kernel: as a CPython builtin, which costs a tenth of a `ctypes` call.

There is one native entry function. Each launch is that function bound to a bytes object of int64 words: a header,
how to unbox and check each argument, and the kernel's own parameters, such as sizes and strides.
"""

from __future__ import annotations

import array
import ctypes
import enum
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from evenflow.core.dtypes import bool_, float64, int32, int64
from evenflow.core.meta import Meta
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
    select,
    stack_array,
    when,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.interface import Access, Launch, Source, Strided, snapshot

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
    SNAPSHOT = 5  # the addresses of `snapshot` and of two classes
    STRIDED_CLASS = 6
    ARRAY_CLASS = 7
    ARGUMENTS = 8


class _Argument(enum.IntEnum):
    """The words that describe one argument."""

    CODE = 0
    META = 1  # the address of the meta that it must have, or 0 if it is trusted
    NBYTES = 2  # how far that meta reaches from the first element


class _Words(bytes):
    """The words of a launch. They hold the addresses of metas, so the object keeps those alive."""

    metas: Sequence[Meta | None]


def _slot_indices() -> list[int]:
    """Which words of a `Strided` hold its class, buffer, meta and offset."""
    probe, contents = Strided(), [object(), object(), object()]
    for name, content in zip(("_buffer", "_meta", "_offset"), contents, strict=True):
        setattr(probe, name, content)
    words = list((ctypes.c_void_p * (Strided.__basicsize__ // 8)).from_address(id(probe)))
    return [words.index(id(each)) for each in (Strided, *contents)]


# The entry is compiled with these, so they key its cache entry.
_CLASS, _BUFFER, _META, _OFFSET = _LAYOUT = _slot_indices()
# NumPy's `PyArrayObject` has these fields right after the object header.
_DATA, _NDIM, _SHAPE = range(_CLASS + 1, _CLASS + 4)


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
    header = [kernel, tasks, ceil_div(tasks, _GRAINS_PER_JOB), use_pool, pool.state_address()]
    header += map(id, (snapshot, Strided, np.ndarray))
    arguments = [word for operand in operands for word in (_unboxing(operand), 0, 0)]
    return _bound_entry(array.array("q", [*header, *arguments, *parameters]), [None] * len(operands))


def with_native_checks(launch: Launch, specs: Sequence[object]) -> Launch | None:
    """`Backend.expecting`, for a launch that `launcher` made. For any other launch, None."""
    unchecked = getattr(launch, "__self__", None)
    if not isinstance(unchecked, _Words):
        return None
    assert len(specs) == len(unchecked.metas)
    words, metas = array.array("q", unchecked), [spec if isinstance(spec, Meta) else None for spec in specs]
    for position, meta in enumerate(metas):
        if meta is not None:
            start = _Header.ARGUMENTS + position * len(_Argument)
            words[start + _Argument.META], words[start + _Argument.NBYTES] = id(meta), meta.nbytes
    return _bound_entry(words, metas)


def _bound_entry(words: array.array[int], metas: Sequence[Meta | None]) -> Launch:
    bound = _Words(words)
    bound.metas = metas
    launch: Launch = _new_builtin(_method_definition(), bound, None)
    return launch


def _unboxing(operand: Access) -> int:
    if operand.source is Source.SCALAR:
        return _FLOAT if operand.dtype.is_floating_point else _INTEGER
    return operand.dtype.itemsize if operand.source is Source.MEMORY else _IGNORED


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@functools.cache
def _method_definition() -> int:
    definition = _MethodDefinition(b"launch", compiled(write_entry, *_LAYOUT), _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins point at it until the very end
    return ctypes.addressof(definition)


def write_entry(*layout: int) -> None:
    define(_enter, 3, entry=True)


def _enter(bound: Value, argument_array: Value, count: Value) -> Value:
    """The builtin's body: unbox the arguments, run the job, and return its faults as a Python int."""
    words, arguments = Pointer.at(call("PyBytes_AsString", int64, bound)), Pointer.at(argument_array)
    operands, held = stack_array(int64, MAX_OPERANDS), stack_array(int64, MAX_OPERANDS)
    for index in loop(0, count):
        held[index] = 0
        description = words + (index * len(_Argument) + _Header.ARGUMENTS)
        _unbox(words, arguments[index], description, operands + index, held + index)
    result = Variable(0)
    with when(call("PyErr_Occurred", int64) == 0):
        parameters = (words + (count * len(_Argument) + _Header.ARGUMENTS)).address()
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


def _unbox(words: Pointer, argument: Value, description: Pointer, operand: Pointer, held: Pointer) -> None:
    code = description[_Argument.CODE]
    with when(code > 0):
        # What is `held` keeps the memory alive, even if another thread rebinds the tensor while the kernel runs.
        tensor = Variable(argument)
        for is_as_expected in branches(_is_as_expected(words, argument, description)):
            if is_as_expected:
                held.store(Pointer.at(argument)[_BUFFER])
                call("Py_IncRef", None, held.load())
            else:
                tensor.value = _snapshot(words, argument, description[_Argument.META])
                held.store(tensor.value)
        with when(tensor.value != 0):
            slots = Pointer.at(tensor.value)
            operand.store(Pointer.at(slots[_BUFFER])[_DATA] + call("PyLong_AsLongLong", int64, slots[_OFFSET]) * code)
    with when(code == _INTEGER):
        operand.store(call("PyLong_AsLongLong", int64, argument))
    with when(code == _FLOAT):
        operand.to(float64).store(call("PyFloat_AsDouble", float64, argument))


def _is_as_expected(words: Pointer, argument: Value, description: Pointer) -> Value:
    """Whether `snapshot` would accept the argument. It reads the slots directly, and answers False when in doubt."""
    answer, slots, meta = Variable(literal(False, bool_)), Pointer.at(argument), description[_Argument.META]
    with when(_is_instance(slots, words[_Header.STRIDED_CLASS])), when((slots[_BUFFER] != 0) & (slots[_OFFSET] != 0)):
        buffer = Pointer.at(slots[_BUFFER])
        has_meta = (meta == 0) | (slots[_META] == meta)
        with (
            when(has_meta & _is_instance(buffer, words[_Header.ARRAY_CLASS])),
            when((buffer + _NDIM).to(int32)[0] == 1),
        ):
            start = call("PyLong_AsLongLong", int64, slots[_OFFSET]) * description[_Argument.CODE]
            answer.value = (meta == 0) | (start + description[_Argument.NBYTES] <= Pointer.at(buffer[_SHAPE])[0])
    return answer.value


def _is_instance(instance: Pointer, cls: Value) -> Value:
    return call("PyType_IsSubtype", int32, instance[_CLASS], cls) != 0


def _snapshot(words: Pointer, argument: Value, meta: Value) -> Value:
    """A new reference to `snapshot(argument, meta)`, or 0 once there is an error."""
    result, arguments = Variable(0), stack_array(int64, 2)
    with when(call("PyErr_Occurred", int64) == 0):
        arguments[0], arguments[1] = argument, meta
        result.value = call(
            "PyObject_Vectorcall", int64, words[_Header.SNAPSHOT], arguments, select(meta == 0, 1, 2), 0
        )
    return result.value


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
