"""The Mersenne Twister and the Fisher-Yates shuffle. Each step needs earlier ones, so no family can express them."""

from __future__ import annotations

from evenflow.core.dtypes import int64, uint32, uint64
from evenflow.runtime.cpu.builder import (
    Pointer,
    Value,
    Variable,
    loop,
    select,
    smaller,
    stack_array,
    strips,
    when,
    while_,
)
from evenflow.runtime.cpu.compiler import compiled
from evenflow.runtime.cpu.kernel import Kernel, define_kernel
from evenflow.runtime.cpu.launcher import launcher
from evenflow.runtime.interface import Access, Launch

_LONG = 1 << 16  # elements; other Python threads should run meanwhile
_STATE_WORDS, _FAR_WORD, _LANES = 624, 397, 8


def plan_shuffle(count: int) -> Launch:
    return launcher(compiled(write_shuffle), [Access(int64, (1,)), Access(uint32, (1,))], [count], 1, count > _LONG)


def write_shuffle() -> None:
    def body(kernel: Kernel) -> None:
        (count,), order, words = kernel.take(1), kernel.operand(0, int64), kernel.operand(1, uint32)
        for index in loop(0, count):
            order[index] = index
        for index in loop(0, count - 1):
            partner = index + words[index].to(int64) % (count - index)
            order[index], order[partner] = order[partner], order[index]

    define_kernel(body)


def plan_twister(count: int, in_pairs: bool) -> Launch:
    return launcher(compiled(write_twister), [Access(uint32, (1,))] * 2, [count, in_pairs], 1, count > _LONG)


def write_twister() -> None:
    def body(kernel: Kernel) -> None:
        (count, in_pairs), out, state = kernel.take(2), kernel.operand(0, uint32), kernel.operand(1, uint32)
        position, done = Variable(state[_STATE_WORDS].to(int64)), Variable(0)
        with while_(lambda: done.value < count):
            with when(position.value >= _STATE_WORDS):
                _twist(state)
                position.value = 0
            taken = smaller(count - done.value, position.value * -1 + _STATE_WORDS)
            for index, lanes in strips(0, taken, (_LANES, 1)):
                (out + (done.value + index)).store(_tempered((state + (position.value + index)).load(lanes)))
            position.value, done.value = position.value + taken, done.value + taken
        state[_STATE_WORDS] = position.value.to(uint32)
        for index, lanes in strips(0, select(in_pairs != 0, count // 2, 0), (_LANES, 1)):
            pair = (place := out.to(uint64) + index).load(lanes)
            place.store(pair.binary("shl", 32) | pair.binary("lshr", 32))

    define_kernel(body)


def _twist(state: Pointer) -> None:
    """Replace the state by the next 624 words. A word needs none of the 226 before it, so vectors can make them."""
    words = stack_array(uint32, 2 * _STATE_WORDS)
    for index in loop(0, _STATE_WORDS, _LANES):
        (words + index).store((state + index).load(_LANES))
    for index in loop(0, _STATE_WORDS, _LANES):
        own, following, far = ((words + (index + ahead)).load(_LANES) for ahead in (0, 1, _FAR_WORD))
        joined = (own & 0x80000000) | (following & 0x7FFFFFFF)
        new = far.binary("xor", joined.binary("lshr", 1)).binary("xor", (joined & 1) * 0x9908B0DF)
        (words + (index + _STATE_WORDS)).store(new)
        (state + index).store(new)


def _tempered(word: Value) -> Value:
    for shift, count, mask in ("lshr", 11, -1), ("shl", 7, 0x9D2C5680), ("shl", 15, 0xEFC60000), ("lshr", 18, -1):
        word = word.binary("xor", word.binary(shift, count) & mask)
    return word
