"""What a backend provides: memory, six families of kernels, and any of the tuned kernels that it cares to have.

Each family's method is called once for a combination of formula, shape and strides, and returns a `Launch` that is
then called many times. Arguments have been checked by then, and no shape given here is empty.
"""

from __future__ import annotations

import abc
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy.typing as npt

from evenflow.core.dtypes import DType
from evenflow.core.meta import Meta
from evenflow.core.shapes import Shape
from evenflow.core.strides import Strides
from evenflow.formula.program import Fold, Program
from evenflow.runtime.observer import OBSERVERS, observed_launch

Buffer = Any  # a backend's block of bytes, with an `nbytes` attribute
Array = npt.NDArray[Any]

# Takes the outputs, then the inputs, and returns the bits of any `Fault`.
Launch = Callable[..., int]

MAX_OPERANDS = 96  # of one launch
FAMILIES = ("map", "reduce", "scan", "scatter", "sort", "contract")
TUNED_KERNELS = ("fused_contract", "normalize", "attention", "depthwise", "int8_linear", "packed_contract")


class Strided:
    """The part of a tensor that kernels see. The offset counts elements."""

    __slots__ = ("_buffer", "_meta", "_offset")
    _buffer: Buffer
    _meta: Meta
    _offset: int


def temporary(buffer: Buffer) -> Strided:
    """Memory that passes from one launch to the next."""
    memory = Strided()
    memory._buffer, memory._offset = buffer, 0
    return memory


def snapshot(tensor: Strided, expected: Meta | None = None) -> Strided:
    """The tensor's buffer, meta and offset at one moment, in an object that no other thread can rebind.

    It raises if the meta is no longer the `expected` one, or if the elements do not lie inside the buffer.
    """
    copy = Strided()
    copy._buffer, copy._meta, copy._offset = buffer, meta, offset = tensor._buffer, tensor._meta, tensor._offset
    is_outside = meta.numel and offset * meta.dtype.itemsize + meta.nbytes > buffer.nbytes
    if is_outside or (expected is not None and meta is not expected):
        raise rebound_error(expected or meta)
    return copy


def _moved(operand: Any, distance: int) -> Any:
    if not distance:
        return operand
    moved = Strided()
    moved._buffer, moved._meta, moved._offset = operand._buffer, operand._meta, operand._offset + distance
    return moved


def rebound_error(expected: Meta) -> RuntimeError:
    return RuntimeError(
        f"a tensor of {expected} got another dtype, shape or device while an op was using it; "
        "let other threads finish before you convert it, resize it or assign to its `data`"
    )


class Source(enum.Enum):
    __hash__ = object.__hash__  # it is part of cache keys, and Enum's own hash runs slowly, in Python

    MEMORY = enum.auto()  # the argument is a `Strided`
    SCALAR = enum.auto()  # the argument is a Python number
    POSITION = enum.auto()  # the value is the offset that the strides lead to, and the argument is ignored


class Access(NamedTuple):
    """How a kernel finds an operand at each point of its shape."""

    dtype: DType
    strides: Strides
    source: Source = Source.MEMORY


class Axis(NamedTuple):
    """One index of a contraction, and its stride in each operand."""

    size: int
    out: int
    left: int
    right: int
    bias: int = 0


class Contraction(NamedTuple):
    """`out[batch, rows, columns] = sum over depth of left[batch, rows, depth] * right[batch, depth, columns]`.

    Each index is any number of axes with any strides, so this is also a convolution, over overlapping windows.
    """

    dtype: DType
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    depth: tuple[Axis, ...]


class Storage(NamedTuple):
    """How a contraction's operands are stored, and its epilogue: `out = finish(sum + bias)`.

    Each operand is in the contraction's dtype, or is a half while that is float32.
    """

    left: DType
    right: DType
    bias: DType | None
    finish: Program


class Attention(NamedTuple):
    """`out = softmax(query @ key.mT * scale + mask) @ value`, or 0 for a query that sees no key.

    Each access has strides for the batch and for two dimensions more. A bool mask is True where a query sees a key.
    """

    batch: Shape
    queries: int
    keys: int
    features: int  # of a query or a key
    value_features: int
    is_causal: bool
    out: Access
    query: Access
    key: Access
    value: Access
    mask: Access | None


class Slide(NamedTuple):
    """How a window moves along one dimension."""

    taps: int  # the kernel size
    stride: int
    dilation: int
    before: int  # the leading padding
    positions: int  # the output size

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def after(self, size: int) -> int:
        """The trailing padding that the last window needs."""
        return max(0, (self.positions - 1) * self.stride + self.span - self.before - size)

    @property
    def overlaps(self) -> bool:
        return self.positions > 1 and self.span > self.stride


class Depthwise(NamedTuple):
    """A convolution in which each channel has one window of weights, and sees no other channel.

    Any of its three tensors is computed from the other two: the output, or the gradient of the image or of the weight.
    """

    computes: Literal["output", "image", "weight"]
    shape: Shape  # of the image: batch, channels, height, width
    slides: tuple[Slide, ...]
    image: Access
    weight: Access  # [channels, *taps]
    output: Access
    bias: Access | None  # [channels]


INT8_BLOCK, INT8_PANEL, INT8_GROUP = 64, 32, 4


class Int8Linear(NamedTuple):
    """`out = finish(input @ weight.T * scales + bias)`, with the input rounded to int8 in blocks of INT8_BLOCK.

    The operands are contiguous, and all but the weight are float32. The weight is int8, padded with zeros to whole
    blocks and panels, and laid out as [panel, group, INT8_PANEL outputs, INT8_GROUP features].
    """

    rows: int
    features: int
    outputs: int
    finish: Program


PACKED_REACH = 16


class PackedContraction(NamedTuple):
    """`out = finish(sum over depth of left * weight, *others)` at each point of a shape of rows and then columns.

    `left` and the weight are float32. Along the columns, `out` has a stride of 1, and the others 0 or 1. If `left` has
    1 there, this is a depthwise convolution. The weight lies in panels of `Backend.panel_width` contiguous columns.
    The kernel may load columns of both up to a multiple of PACKED_REACH, but none past the end of a panel.
    """

    finish: Program
    shape: Shape
    out: Access
    left: Access
    others: tuple[Access, ...]
    depth: tuple[tuple[int, int], ...]  # sizes, and the strides of `left`
    pitch: int  # the weight's stride along the depth
    panel_step: int


class Place(NamedTuple):
    """An operand of a step: one of the chain's arguments, `offset` elements on. Each repeat moves it by `stride`."""

    argument: int
    offset: int = 0
    stride: int = 0


class Step(NamedTuple):
    launch: Launch
    operands: Sequence[Place]


def origin_of(launch: Any) -> tuple[str, tuple[Any, ...]]:
    """The name and the arguments of the `Backend` method that planned a launch."""
    origin: tuple[str, tuple[Any, ...]] = launch.origin
    return origin


def written_positions(kernel: str, arguments: Sequence[Any]) -> Sequence[int]:
    """Which operands a launch writes to, as `Backend` describes them."""
    match kernel:
        case "map" | "reduce" | "scan":
            return range(len(arguments[-2]))
        case "normalize":
            first = 1 + len(arguments[-2])
            return [0, *range(first, first + len(arguments[-1]))]
        case "depthwise":
            return [("image", "weight", "output").index(arguments[0].computes)]
        case "chain":
            return [places[n].argument for launch, places in arguments[0] for n in written_by(launch, len(places))]
    return [0]


def written_by(launch: Launch, count: int) -> Sequence[int]:
    """Which of its `count` operands any launch may write to."""
    return written_positions(*origin_of(launch)) if hasattr(launch, "origin") else range(count)


def _noting_origin(name: str, method: Any) -> Callable[..., Any]:
    def plan(backend: Backend, *arguments: Any) -> Any:
        if (launch := method.__get__(backend)(*arguments)) is not None:
            launch.origin = name, arguments
        return launch

    return plan


def checked_launch(launch: Launch, specs: Sequence[object], *arguments: Any) -> int:
    """Run a launch on snapshots of the arguments whose specs are metas, and let the thread's observer see it."""
    given = [snapshot(each, spec) if type(spec) is Meta else each for each, spec in zip(arguments, specs, strict=True)]
    return observed_launch(launch, given) if OBSERVERS else launch(*given)


class Backend(abc.ABC):
    # Whether buffers are host memory, and a launch has run when it returns. Otherwise launches are queued, and one
    # that can fail waits for the queue, unless it is in a `chain_raising_later`.
    is_host = True
    # Whether every write to a buffer, by a launch or by the host, empties its `tracking.Notes`.
    tracks_writes = False

    def __init_subclass__(cls) -> None:
        # A graph is made of what each launch was planned from.
        for name in vars(cls).keys() & {*FAMILIES, *TUNED_KERNELS, "chain"}:
            setattr(cls, name, _noting_origin(name, vars(cls)[name]))

    def expecting(self, launch: Launch, specs: Sequence[object]) -> Launch:
        """`launch`, made to raise unless each argument whose spec is a `Meta` still has that meta.

        Another thread may rebind a tensor after its meta has chosen a plan, so the engine passes every launch through
        here. A family's own launch trusts its arguments.
        """
        return functools.partial(checked_launch, launch, specs)

    def chain(self, steps: Sequence[Step], arguments: int, repeats: int = 1) -> Launch:
        """One launch of that many `arguments` that runs the families' launches in order, `repeats` times over."""

        def launch(*given: Any) -> int:
            faults = 0
            for repeat in range(repeats):
                for step, places in steps:
                    faults |= step(
                        *[_moved(given[index], offset + stride * repeat) for index, offset, stride in places]
                    )
            return faults

        launch.origin = "chain", (steps, arguments, repeats)  # type: ignore[attr-defined]
        return launch

    def chain_raising_later(
        self, steps: Sequence[Step], arguments: int, error: Callable[[], Exception]
    ) -> Launch | None:
        """A chain of maps, reductions and scatters that does not wait to learn of a fault, or None if waiting is free.

        After a fault its scatters write nothing, and the next read from the device raises `error()`.
        """
        return None

    @abc.abstractmethod
    def allocator(self, nbytes: int) -> Callable[[], Buffer]:
        """A function that returns a new, uninitialised buffer on each call."""

    def retire(self, buffer: Buffer) -> None:  # noqa: B027
        """A hint that no buffer will replace this one when it dies, as with a weight that has been converted."""

    @abc.abstractmethod
    def from_host(self, memory: Array) -> Buffer:
        """A buffer with these bytes. It shares them if `is_host`."""

    def from_pinned(self, memory: Array) -> Buffer:
        """`from_host`, for bytes that will not change before the device has read them."""
        return self.from_host(memory)

    @abc.abstractmethod
    def to_host(self, tensor: Strided) -> Array:
        """An array with the tensor's elements. It shares them if `is_host`."""

    @abc.abstractmethod
    def address(self, buffer: Buffer) -> int:
        """Where the buffer begins."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait until every launch has run."""

    @abc.abstractmethod
    def distance(self, first: Buffer, second: Buffer) -> int | None:
        """How many bytes `second` starts after `first`, or None if they cannot overlap."""

    @abc.abstractmethod
    def is_borrowed(self, buffer: Buffer) -> bool:
        """Whether another library can reach this memory without holding the buffer."""

    @abc.abstractmethod
    def map(self, program: Program, shape: Shape, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
        """Run `program` at each point. An output may be an input too, with the same strides."""

    @abc.abstractmethod
    def reduce(
        self, fold: Fold, shape: Shape, dims: Shape, outputs: Sequence[Access], inputs: Sequence[Access]
    ) -> Launch:
        """Fold along `dims`, where the outputs' strides are 0, in a tree whose shape is the same on every run."""

    @abc.abstractmethod
    def scan(self, fold: Fold, shape: Shape, dim: int, outputs: Sequence[Access], inputs: Sequence[Access]) -> Launch:
        """Fold each prefix along `dim`."""

    @abc.abstractmethod
    def scatter(
        self, program: Program, combine: Program, shape: Shape, target: Access, inputs: Sequence[Access]
    ) -> Launch:
        """At each point `program` gives (offset, value); the target, that far on, becomes `combine(old, value)`.

        Points meet only along dimensions where the target's stride is 0. Those are applied in row-major order.
        Neither program has a guard.
        """

    @abc.abstractmethod
    def sort(self, shape: Shape, dim: int, count: int, descending: bool, order: Access, keys: Access) -> Launch:
        """Write the first `count` indices that sort the keys along `dim`. Ties keep their order, and NaN is last."""

    @abc.abstractmethod
    def contract(self, contraction: Contraction) -> Launch:
        """The launch takes (out, left, right), all of one dtype that is neither bool nor a half."""

    # A tuned kernel does in one launch what the engine can also do with the families above. Each method gives None
    # where the backend has no such kernel, or none that suits the sizes and strides.

    def fused_contract(self, contraction: Contraction, storage: Storage) -> Launch | None:
        """The launch takes (out, left, right), and then the bias if there is one."""
        return None

    def normalize(
        self,
        folds: Sequence[Fold],
        program: Program,
        shape: Shape,
        dims: Shape,
        out: Access,
        inputs: Sequence[Access],
        statistics: Sequence[Access],
    ) -> Launch | None:
        """Reduce along `dims` with each fold in turn, and then run `program` at each point.

        The folds' results are the statistics. Each fold takes the inputs and the statistics before its own, and the
        program takes them all. The launch takes (out, *inputs, *statistics), and `out` overlaps no input.
        """
        return None

    def attention(self, attention: Attention) -> Launch | None:
        """The launch takes (out, query, key, value, scale), and then the mask if there is one."""
        return None

    def depthwise(self, convolution: Depthwise) -> Launch | None:
        """The launch takes (image, weight, output), and then the bias if there is one."""
        return None

    def int8_linear(self, linear: Int8Linear) -> Launch | None:
        """The launch takes (out, input, weight, scales, bias)."""
        return None

    def multiplies_natively(self, half: DType) -> bool:
        """Whether `fused_contract` multiplies operands of this dtype without widening them, and so faster."""
        return False

    def panel_width(self) -> int:
        """The columns in one panel of a packed weight, or 0 if the backend has no `packed_contract`."""
        return 0

    def packed_contract(self, product: PackedContraction) -> Launch | None:
        """The launch takes (out, left, weight, *others)."""
        return None

    def twister(self, count: int, in_pairs: bool) -> Launch | None:
        """The next `count` words of a Mersenne Twister. `in_pairs`, each two make a uint64, the high half first.

        The launch takes (out, state), both of uint32. It updates the state: 624 words, and how many of them are used.
        """
        return None
