"""Trees of containers. `core/pytree.py` has the implementation, which `func` uses too."""

from collections.abc import Callable, Iterator
from typing import Any

from evenflow.compat.placeholders import add_placeholders as _add_placeholders
from evenflow.core import pytree
from evenflow.core.pytree import (
    SUPPORTED_NODES as SUPPORTED_NODES,
    Context as Context,
    GetAttrKey as GetAttrKey,
    IsLeaf as IsLeaf,
    KeyPath as KeyPath,
    LeafSpec as LeafSpec,
    MappingKey as MappingKey,
    PyTree as PyTree,
    SequenceKey as SequenceKey,
    TreeSpec as TreeSpec,
    register_pytree_node as register_pytree_node,
    tree_flatten as tree_flatten,
    tree_is_leaf as tree_is_leaf,
    tree_leaves as tree_leaves,
    tree_leaves_with_path as tree_leaves_with_path,
    tree_map as tree_map,
    tree_map_only as tree_map_only,
    tree_structure as tree_structure,
    tree_unflatten as tree_unflatten,
)

_add_placeholders(__name__, "treespec_dumps treespec_loads")


PyTreeSpec = TreeSpec
_get_node_type = pytree.node_type
_register_pytree_node = register_pytree_node
_, _dict_flatten, _dict_unflatten, _dict_flatten_with_keys = SUPPORTED_NODES[dict]


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    """An iterator over the leaves."""
    return iter(tree_leaves(tree, is_leaf))


def tree_map_(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """The tree itself, after `func` was called as `tree_map` calls it."""
    leaves, spec = tree_flatten(tree, is_leaf)
    list(map(func, leaves, *map(spec.flatten_up_to, rests)))
    return tree


def tree_map_only_(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """The tree itself, after `func` was called as `tree_map_only` calls it."""
    list(map(func, filter(pytree.selector(wanted), tree_leaves(tree, is_leaf))))
    return tree


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf passes the test."""
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether some leaf passes the test."""
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_flatten_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    """What `tree_leaves_with_path` returns, and the structure."""
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map`, where `func` takes the path to a leaf first."""
    paths = iter(tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *leaves: func(next(paths)[0], *leaves), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    """A path as the Python code that follows it, such as `['a'][0].b`."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """What a path leads to."""
    for key in kp:
        obj = key.get(obj)
    return obj
