"""Descriptions of how a tensor is split. Libraries build them on import, though nothing here can split a tensor."""

from dataclasses import dataclass

from evenflow.compat.placeholders import add_placeholders as _add_placeholders


class Placement:
    """How the ranks along one dimension of a mesh hold a tensor."""

    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicate(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self, reduce_op: str | None = None) -> bool:
        return isinstance(self, Partial) and reduce_op in (None, self.reduce_op)


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank holds a slice along `dim`."""

    dim: int


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank holds the whole tensor."""


@dataclass(frozen=True)
class Partial(Placement):
    """The tensor is the reduction of what the ranks hold."""

    reduce_op: str = "sum"


_add_placeholders(__name__, "_StridedShard")
