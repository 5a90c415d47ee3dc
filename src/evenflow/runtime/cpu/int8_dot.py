"""The dot product of bytes on each processor. Each int32 lane holds four int8 that are neighbours in depth.

Every form is exact, so all give the same sums.
"""

from __future__ import annotations

import abc

from evenflow.core.dtypes import DType, int8, int16, int32
from evenflow.runtime.cpu.builder import Value, assign, call, literal, select, type_name
from evenflow.runtime.cpu.target import Target


class Dot(abc.ABC):
    """One form of the dot product, and the microtile that fits the registers with it: `mr` rows of `vectors`."""

    excess = 0  # what the form adds to each weight; the caller takes its share off the sums

    def __init__(self, lanes: int, mr: int, vectors: int) -> None:
        self.lanes, self.mr, self.vectors = lanes, mr, vectors

    def prepared(self, weights: Value) -> tuple[Value, ...]:
        """The weights as `add` takes them. All rows of a microtile share this work."""
        return (weights,)

    @abc.abstractmethod
    def add(self, total: Value, codes: Value, *weights: Value) -> Value:
        """`total`, plus the dot product of the four codes and the four weights in each lane. No code is -128."""


class _Vnni(Dot):
    """x86's VPDPBUSD, which takes one operand as unsigned."""

    excess = 128

    def prepared(self, weights: Value) -> tuple[Value, ...]:
        return (weights.binary("xor", 0x80808080 - 2**32),)

    def add(self, total: Value, codes: Value, *weights: Value) -> Value:
        return vpdpbusd(total, _seen_as(weights[0], int8), _seen_as(codes, int8))


class _Sdot(Dot):
    """NEON's SDOT."""

    def add(self, total: Value, codes: Value, *weights: Value) -> Value:
        return sdot(total, _seen_as(weights[0], int8), _seen_as(codes, int8))


class _Pmaddubsw(Dot):
    """AVX2's VPMADDUBSW adds pairs of products in int16, and saturates if its unsigned operand uses the whole range.

    So it gets the weights' magnitudes, and the codes take their signs. A pair is then at most 2 * 128 * 127.
    """

    def prepared(self, weights: Value) -> tuple[Value, ...]:
        signed = _seen_as(weights, int8)
        return signed, select(signed < 0, literal(0, int8) - signed, signed)

    def add(self, total: Value, codes: Value, *weights: Value) -> Value:
        signs, magnitudes = weights
        signed = call("llvm.x86.avx2.psign.b", int8, _seen_as(codes, int8), signs, lanes=32)
        pairs = call("llvm.x86.avx2.pmadd.ub.sw", int16, magnitudes, signed, lanes=16)
        return total + call("llvm.x86.avx2.pmadd.wd", int32, pairs, literal(1, int16).splat(16), lanes=8)


class _Portable(Dot):
    """Plain multiplications, for a processor that has none of those instructions."""

    def prepared(self, weights: Value) -> tuple[Value, ...]:
        return _bytes_of(weights)

    def add(self, total: Value, codes: Value, *weights: Value) -> Value:
        return sum((code * weight for code, weight in zip(_bytes_of(codes), weights, strict=True)), total)


def dot_for(processor: Target) -> Dot:
    if processor.has("avx512vnni"):
        return _Vnni(16, mr=8, vectors=2)
    if processor.has("avxvnni"):
        return _Vnni(8, mr=6, vectors=2)
    if processor.has("avx2"):
        return _Pmaddubsw(8, mr=4, vectors=2)
    return _Sdot(4, mr=4, vectors=4) if processor.has("dotprod") else _Portable(4, mr=4, vectors=1)


def vpdpbusd(total: Value, unsigned: Value, signed: Value) -> Value:
    return call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", int32, total, unsigned, signed, lanes=total.lanes)


def sdot(total: Value, a: Value, b: Value) -> Value:
    return call("llvm.aarch64.neon.sdot.v4i32.v16i8", int32, total, a, b, lanes=4)


def _seen_as(vector: Value, dtype: DType) -> Value:
    lanes = vector.lanes * vector.dtype.itemsize // dtype.itemsize
    return Value(dtype, lanes, assign(f"bitcast {vector} to {type_name(dtype, lanes)}"))


def _bytes_of(words: Value) -> tuple[Value, ...]:
    return tuple(words.binary("shl", 24 - 8 * byte).binary("ashr", 24) for byte in range(4))
