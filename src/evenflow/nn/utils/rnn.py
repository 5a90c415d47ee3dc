"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from evenflow import _functions as ops
from evenflow.core import dtypes
from evenflow.core.devices import DeviceLike
from evenflow.engine.tensor import Tensor


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes this one, or None for None."""
    return None if permutation is None else permutation.argsort()


def _conversion(dtype: dtypes.DType) -> Callable[[PackedSequence], PackedSequence]:
    def convert(self: PackedSequence) -> PackedSequence:
        return self.to(dtype)

    convert.__doc__ = f"The batch with its data as {dtype.name}."
    return convert


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """`data` has the first step of each sequence, longest first, then the second of each that has one, and so on."""

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """The batch with its data converted. `batch_sizes` stays where it is."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Self:
        """The batch on a CUDA device."""
        return self.to(self.data.new_empty(0).cuda(device).device)

    def pin_memory(self) -> Self:
        """The batch with its data in pinned memory."""
        return type(self)(self.data.pin_memory(), *self[1:])

    def is_pinned(self) -> bool:
        """Whether the data is in pinned memory."""
        return self.data.is_pinned()

    double, float, half = map(_conversion, (dtypes.float64, dtypes.float32, dtypes.float16))
    long, int, short = map(_conversion, (dtypes.int64, dtypes.int32, dtypes.int16))
    char, byte = map(_conversion, (dtypes.int8, dtypes.uint8))

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a CUDA device."""
        return self.data.device.type == "cuda"


def _data_mask(batch_sizes: Tensor, data: Tensor) -> Tensor:
    """Which steps of which sequences hold data, as a mask of `(steps, batch)`."""
    return ops.arange(int(batch_sizes[0]), device=data.device) < batch_sizes.to(data.device).unsqueeze(1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of a batch. With `enforce_sorted`, the sequences must come longest first."""
    steps = input.transpose(0, 1) if batch_first else input
    lengths = ops.as_tensor(lengths, dtypes.int64, "cpu")
    if not steps.numel() or lengths.shape != steps.shape[1:2] or lengths.min() < 1 or lengths.max() > len(steps):
        raise RuntimeError(
            f"pack_padded_sequence: got lengths {lengths.tolist()} for shape {list(input.shape)}; "
            f"each sequence takes one from 1 to {len(steps)}"
        )
    order = None
    if not enforce_sorted:
        lengths, order = lengths.sort(descending=True)
        order = order.to(input.device)
        steps = steps.index_select(1, order)
    elif (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError("pack_padded_sequence: the lengths do not descend; pass enforce_sorted=False")
    batch_sizes = (ops.arange(int(lengths[0]), device="cpu").unsqueeze(1) < lengths).sum(1)
    return PackedSequence(steps[: len(batch_sizes)][_data_mask(batch_sizes, input)], batch_sizes, order)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch in its original order, and the lengths."""
    data, batch_sizes, _, order = sequence
    longest, occupied = len(batch_sizes), _data_mask(batch_sizes, data)
    if total_length is not None and total_length < longest:
        raise ValueError(f"pad_packed_sequence: got total_length={total_length}; a sequence has {longest} steps")
    padded = data.new_full((total_length or longest, occupied.shape[1], *data.shape[1:]), padding_value)
    padded[:longest][occupied] = data
    lengths = occupied.sum(0)
    if batch_first:
        padded = padded.transpose(0, 1)
    if order is not None:
        padded, lengths = padded.index_select(0 if batch_first else 1, order), lengths[order]
    return padded, lengths.cpu()


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences, padded to the length of the longest."""
    sequences = list(sequences)
    if not sequences or padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: got {len(sequences)} sequences and {padding_side=}; it takes some, and 'left' or 'right'"
        )
    first, longest = sequences[0], max(map(len, sequences))

    def padded(sequence: Tensor) -> Tensor:
        parts = [sequence.to(first.dtype), first.new_full((longest - len(sequence), *first.shape[1:]), padding_value)]
        return ops.cat(parts if padding_side == "right" else parts[::-1])

    return ops.stack([padded(sequence) for sequence in sequences], 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The sequences of a padded batch."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences of a packed batch."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
