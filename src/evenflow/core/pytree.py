"""Trees of containers as a flat list of leaves and a structure, with the interface of PyTorch's `utils._pytree`.

An object is a node if its exact type is registered, or if it is a named tuple. Anything else is a leaf, even None.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflow.core.shapes import Size

PyTree = Any
Context = Any
IsLeaf = Callable[[Any], bool] | None
Flatten = Callable[[Any], tuple[Sequence[Any], Context]]
Unflatten = Callable[[Iterable[Any], Context], Any]
FlattenWithKeys = Callable[[Any], tuple[Sequence[tuple[Any, Any]], Context]]


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """The step from a sequence to one of its items."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        """The item."""
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    """The step from a mapping to one of its values."""

    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        """The value."""
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """The step from an object to one of its attributes."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        """The attribute."""
        return getattr(obj, self.name)


KeyPath = tuple[Any, ...]


class NodeDef(NamedTuple):
    """How a type of node is taken apart and put together."""

    type: Any
    flatten_fn: Flatten
    unflatten_fn: Unflatten
    flatten_with_keys_fn: FlattenWithKeys | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: Flatten,
    unflatten_fn: Unflatten,
    *,
    flatten_with_keys_fn: FlattenWithKeys | None = None,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], Any] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
) -> None:
    """Make a class a node. `flatten_fn(node)` returns the children and a context, and `unflatten_fn` takes those two.

    The last three arguments serve only to store a structure, which evenflow does not do.
    """
    node = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    if SUPPORTED_NODES.setdefault(cls, node) is not node:
        raise ValueError(f"register_pytree_node: {cls} is already registered")


def _register(cls: Any, flatten: Flatten, unflatten: Unflatten, keys: Callable[[Any], Iterable[Any]]) -> None:
    def with_keys(node: Any) -> tuple[list[tuple[Any, Any]], Context]:
        children, context = flatten(node)
        return list(zip(keys(node), children, strict=True)), context

    register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=with_keys)


def _positions(node: Any) -> Iterable[SequenceKey]:
    return map(SequenceKey, range(len(node)))


def _keys(node: Any) -> Iterable[MappingKey]:
    return map(MappingKey, node)


def _register_sequence(cls: Any) -> None:
    _register(cls, lambda node: (list(node), None), lambda items, _: cls(items), _positions)


def _register_mapping(cls: Any) -> None:
    _register(
        cls,
        lambda node: (list(node.values()), list(node)),
        lambda items, keys: cls(zip(keys, items, strict=True)),
        _keys,
    )


for _sequence in (tuple, list, Size):
    _register_sequence(_sequence)
for _mapping in (dict, collections.OrderedDict):
    _register_mapping(_mapping)
_register(
    collections.namedtuple,
    lambda node: (list(node), type(node)),
    lambda items, cls: cls(*items),
    lambda node: map(GetAttrKey, node._fields),
)
_register(
    collections.defaultdict,
    lambda node: (list(node.values()), [node.default_factory, list(node)]),
    lambda items, context: collections.defaultdict(context[0], zip(context[1], items, strict=True)),
    _keys,
)
_register(collections.deque, lambda node: (list(node), node.maxlen), collections.deque, _positions)


def node_type(tree: PyTree) -> Any:
    """The key under which `SUPPORTED_NODES` would hold the object's type."""
    cls = type(tree)
    is_named_tuple = cls not in SUPPORTED_NODES and isinstance(tree, tuple) and hasattr(cls, "_fields")
    return collections.namedtuple if is_named_tuple else cls


def _node_def(tree: PyTree, is_leaf: IsLeaf) -> NodeDef | None:
    return None if is_leaf and is_leaf(tree) else SUPPORTED_NODES.get(node_type(tree))


class TreeSpec:
    """The structure of a tree: the type and context of its root, and the structure of each child."""

    def __init__(self, type: Any, context: Context, children_specs: Iterable[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        """Whether the tree is one leaf."""
        return self.type is None

    def children(self) -> list[TreeSpec]:
        """The structure of each child."""
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        """The structure of one child."""
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        """A tree of this structure that holds the leaves."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"tree_unflatten: got {len(leaves)} leaves; {self} has {self.num_leaves}")
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[Any]) -> PyTree:
        if self.type is None:
            return next(leaves)
        children = [child._filled(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The subtrees of `tree` at the places where this structure has leaves."""
        if self.type is None:
            return [tree]
        if self.type in _DICTS and type(tree) in _DICTS:  # these match by their keys, in any order
            keys = self.context[1] if self.type is collections.defaultdict else self.context
            children: Sequence[Any] | None = [tree[key] for key in keys] if tree.keys() == set(keys) else None
        elif node_type(tree) is self.type:
            children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
            children = children if context == self.context or self.type is collections.deque else None
        else:
            children = None
        if children is None or len(children) != self.num_children:
            raise ValueError(f"the trees differ: got {tree_structure(tree)} where {self} should be")
        return [*itertools.chain.from_iterable(map(TreeSpec.flatten_up_to, self.children_specs, children))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))  # a context may be a list

    def __repr__(self) -> str:
        return "*" if self.type is None else f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"


class LeafSpec(TreeSpec):
    """The structure of a tree that is one leaf."""

    def __init__(self) -> None:
        super().__init__(None, None, ())


_LEAF = LeafSpec()
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether the object is a leaf."""
    return _node_def(tree, is_leaf) is None


def _collect(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    if (node := _node_def(tree, is_leaf)) is None:
        leaves.append(tree)
        return _LEAF
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_collect(child, is_leaf, leaves) for child in children])


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, depth first, and the structure that held them."""
    leaves: list[Any] = []
    return leaves, _collect(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """The tree that `tree_flatten` took apart."""
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten: got {type(treespec).__name__}; it takes the leaves, and then a TreeSpec")
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, depth first."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    """The structure that holds the leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """A tree of `func(leaf)` for each leaf. Further trees give further arguments, from the same places."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def selector(wanted: Any) -> Callable[[Any], bool]:
    """A test for leaves, from a type, a union or tuple of types, or a predicate."""
    is_types = isinstance(wanted, (type, tuple, types.UnionType))
    return (lambda leaf: isinstance(leaf, wanted)) if is_types else wanted


def tree_map_only(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map` for the leaves that have one of some types, or that pass a predicate. The others stay."""
    is_wanted = selector(wanted)
    return tree_map(lambda leaf: func(leaf) if is_wanted(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """The leaves, each after the steps that lead to it from the root."""
    if (node := _node_def(tree, is_leaf)) is None:
        return [((), tree)]
    if node.flatten_with_keys_fn is None:
        raise ValueError(f"{node.type} has no paths; register it with a `flatten_with_keys_fn`")
    steps, _ = node.flatten_with_keys_fn(tree)
    return [((key, *path), leaf) for key, child in steps for path, leaf in tree_leaves_with_path(child, is_leaf)]
