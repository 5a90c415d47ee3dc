"""How Python enters kernels: as a CPython builtin, which costs a tenth of a `ctypes` call.

There is one native entry function. Each launch is that function bound to a bytes object of int64 words: a header, how
to unbox and check each argument, and a list of calls. A call is a kernel, its operands and its parameters.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable, Sequence

from evenflow.core.dtypes import bool_, float64, int32, int64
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
from evenflow.runtime.interface import MAX_OPERANDS, Launch, Strided

_METH_FASTCALL = 0x80

# How to unbox an argument. A positive code is the item size of a `Strided`.
IGNORED, INTEGER, FLOAT = 0, -1, -2


class Header(enum.IntEnum):
    SNAPSHOT = 0  # the addresses of `snapshot` and of two classes
    STRIDED_CLASS = 1
    ARRAY_CLASS = 2
    TRACKED = 3  # the dict of `tracking.py`
    CHECKED_LAUNCH = 4  # the function that takes the call while the next word's list is not empty
    OBSERVERS = 5
    POOL = 6  # 0 if no call uses the pool
    ALLOCATOR = 7  # the function that makes the temporary, or 0 if there is none
    REPEATS = 8
    CALLS = 9
    ARGUMENTS = 10


class Argument(enum.IntEnum):
    """The words that describe one argument."""

    CODE = 0
    META = 1  # the address of the meta that it must have, or 0 if it is trusted
    NBYTES = 2  # how far that meta reaches from the first element
    IS_WRITTEN = 3


class _Call(enum.IntEnum):
    """The words that begin a call. Three words for each place follow, and then the kernel's parameters."""

    KERNEL = 0
    TASKS = 1
    USE_POOL = 2
    PLACES = 3  # 0 if the operands are the arguments, in their order
    PARAMETERS = 4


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


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def bound_to(words: bytes, launch: Launch | None, specs: Sequence[object], allocate: object) -> Launch:
    """The builtin that runs these words, or gives `launch` to an observer. It keeps alive what the words point at."""
    builtin: Launch = _new_builtin(_method_definition(), (words, launch, tuple(specs), allocate), None)
    return builtin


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
    """The builtin's body. It returns the faults as a Python int."""
    words, result = Pointer.at(call("PyBytes_AsString", int64, call("PyTuple_GetItem", int64, bound, 0))), Variable(0)
    for is_observed in branches(call("PyList_Size", int64, words[Header.OBSERVERS]) != 0):
        result.value = (_observed if is_observed else _run)(bound, words, argument_array, count)
    return result.value


def _observed(bound: Value, words: Pointer, argument_array: Value, count: Value) -> Value:
    """`checked_launch(launch, specs, *arguments)`."""
    arguments = stack_array(int64, 2 + MAX_OPERANDS)
    arguments[0], arguments[1] = (call("PyTuple_GetItem", int64, bound, index) for index in (1, 2))
    for index in loop(0, count):
        arguments[index + 2] = Pointer.at(argument_array)[index]
    return call("PyObject_Vectorcall", int64, words[Header.CHECKED_LAUNCH], arguments, count + 2, 0)


def _run(bound: Value, words: Pointer, argument_array: Value, count: Value) -> Value:
    """Unbox the arguments, and run the calls."""
    # Slot 0 is the temporary, and the arguments follow.
    slots, held = stack_array(int64, 1 + MAX_OPERANDS), stack_array(int64, 1 + MAX_OPERANDS)
    held[0] = 0
    with when(words[Header.ALLOCATOR] != 0):
        held[0] = call("PyObject_CallNoArgs", int64, words[Header.ALLOCATOR])
        with when(held[0] != 0):
            slots[0] = Pointer.at(held[0])[_DATA]
    for index in loop(0, count):
        held[index + 1] = 0
        description = words + (index * len(Argument) + Header.ARGUMENTS)
        _unbox(words, Pointer.at(argument_array)[index], description, slots + (index + 1), held + (index + 1))
    result = Variable(0)
    with when(call("PyErr_Occurred", int64) == 0):
        calls = words + (count * len(Argument) + Header.ARGUMENTS)
        result.value = _with_resources(
            Pointer.at(words[Header.POOL]), lambda *resources: _run_calls(words, calls, slots, *resources)
        )
        with when(call("PyDict_Size", int64, words[Header.TRACKED]) != 0):
            for index in loop(0, count):
                is_written = words[index * len(Argument) + (Header.ARGUMENTS + Argument.IS_WRITTEN)] != 0
                with when(is_written & (held[index + 1] != 0)):
                    _note_write(words, held[index + 1])
    for index in loop(0, count + 1):
        call("Py_DecRef", None, held[index])
    return result.value


def _note_write(words: Pointer, held: Value) -> None:
    """`note_write` of a buffer, or of a snapshot's. It follows the write, so it voids a copy made meanwhile."""
    buffer = Variable(held)
    with when(Pointer.at(held)[_CLASS] == words[Header.STRIDED_CLASS]):
        buffer.value = Pointer.at(held)[_BUFFER]
    key = call("PyLong_FromVoidPtr", int64, buffer.value)
    with when(key != 0):
        notes = call("PyDict_GetItem", int64, words[Header.TRACKED], key)
        with when(notes != 0):
            call("PyDict_Clear", None, notes)
        call("Py_DecRef", None, key)


def _unbox(words: Pointer, argument: Value, description: Pointer, operand: Pointer, held: Pointer) -> None:
    code = description[Argument.CODE]
    with when(code > 0):
        # What is `held` keeps the memory alive, even if another thread rebinds the tensor while the kernel runs.
        tensor = Variable(argument)
        for is_as_expected in branches(_is_as_expected(words, argument, description)):
            if is_as_expected:
                held.store(Pointer.at(argument)[_BUFFER])
                call("Py_IncRef", None, held.load())
            else:
                tensor.value = _snapshot(words, argument, description[Argument.META])
                held.store(tensor.value)
        with when(tensor.value != 0):
            slots = Pointer.at(tensor.value)
            operand.store(Pointer.at(slots[_BUFFER])[_DATA] + call("PyLong_AsLongLong", int64, slots[_OFFSET]) * code)
    with when(code == INTEGER):
        operand.store(call("PyLong_AsLongLong", int64, argument))
    with when(code == FLOAT):
        operand.to(float64).store(call("PyFloat_AsDouble", float64, argument))


def _is_as_expected(words: Pointer, argument: Value, description: Pointer) -> Value:
    """Whether `snapshot` would accept the argument. It reads the slots directly, and answers False when in doubt."""
    answer, slots, meta = Variable(literal(False, bool_)), Pointer.at(argument), description[Argument.META]
    with when(_is_instance(slots, words[Header.STRIDED_CLASS])), when((slots[_BUFFER] != 0) & (slots[_OFFSET] != 0)):
        buffer = Pointer.at(slots[_BUFFER])
        has_meta = (meta == 0) | (slots[_META] == meta)
        with (
            when(has_meta & _is_instance(buffer, words[Header.ARRAY_CLASS])),
            when((buffer + _NDIM).to(int32)[0] == 1),
        ):
            start = call("PyLong_AsLongLong", int64, slots[_OFFSET]) * description[Argument.CODE]
            answer.value = (meta == 0) | (start + description[Argument.NBYTES] <= Pointer.at(buffer[_SHAPE])[0])
    return answer.value


def _is_instance(instance: Pointer, cls: Value) -> Value:
    return call("PyType_IsSubtype", int32, instance[_CLASS], cls) != 0


def _snapshot(words: Pointer, argument: Value, meta: Value) -> Value:
    """A new reference to `snapshot(argument, meta)`, or 0 once there is an error."""
    result, arguments = Variable(0), stack_array(int64, 2)
    with when(call("PyErr_Occurred", int64) == 0):
        arguments[0], arguments[1] = argument, meta
        result.value = call("PyObject_Vectorcall", int64, words[Header.SNAPSHOT], arguments, select(meta == 0, 1, 2), 0)
    return result.value


def _with_resources(shared: Pointer, run: Callable[[Pointer, Value], Value]) -> Value:
    """`run(pool, scratch)` as a Python int. If there is a pool, the GIL is released meanwhile.

    While another Python thread is using the pool, this one gets a null pool, and scratch memory of its own.
    """
    reserved, scratch, thread, result = (Variable(0) for _ in range(4))
    wants_pool = shared.address() != 0
    with when(wants_pool):
        pool.start_workers(shared)
        for is_reserved in branches(pool.try_to_reserve(shared)):
            reserved.value = shared.address() if is_reserved else 0
            scratch.value = pool.callers_scratch(shared) if is_reserved else pool.allocate_scratch()
    for is_out_of_memory in branches(wants_pool & (scratch.value == 0)):
        if is_out_of_memory:
            call("PyErr_NoMemory", int64)
            continue
        with when(wants_pool):
            thread.value = call("PyEval_SaveThread", int64)
        faults = run(Pointer.at(reserved.value), scratch.value)
        with when(wants_pool):
            call("PyEval_RestoreThread", None, thread.value)
            for is_reserved in branches(reserved.value != 0):
                if is_reserved:
                    pool.give_back(shared)
                else:
                    call("PyMem_RawFree", None, scratch.value)
        result.value = call("PyLong_FromLongLong", int64, faults)
    return result.value


def _run_calls(words: Pointer, calls: Pointer, slots: Pointer, shared: Pointer, scratch: Value) -> Value:
    """The native loop over a launch's calls."""
    faults, operands = Variable(0), stack_array(int64, MAX_OPERANDS)
    for repeat in loop(0, words[Header.REPEATS]):
        cursor = Variable(calls.address())
        for _ in loop(0, words[Header.CALLS]):
            fields = Pointer.at(cursor.value)
            count, places = fields[_Call.PLACES], fields + len(_Call)
            for index in loop(0, count):
                slot, offset, stride = (places[index * 3 + word] for word in range(3))
                operands[index] = slots[slot] + offset + stride * repeat
            parameters = places + count * 3
            chosen = select(count == 0, (slots + 1).address(), operands.address())
            job = pool.Job(fields[_Call.KERNEL], chosen, parameters.address(), fields[_Call.TASKS])
            for is_shared in branches((fields[_Call.USE_POOL] != 0) & (shared.address() != 0) & (job.tasks > 1)):
                if is_shared:
                    faults.value |= pool.run(shared, job)
                else:
                    with when(scratch != 0):
                        pool.fresh_scratch(scratch)
                    faults.value |= job.run(literal(0), job.tasks, scratch)
            cursor.value = (parameters + fields[_Call.PARAMETERS]).address()
    return faults.value
