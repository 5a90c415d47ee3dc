"""Trees of containers, as `torch.utils._pytree` gives them under the redirect."""

import collections
import dataclasses

import pytest
import torch.utils._pytree as theirs

from evenflow.compat.overlay.utils import _pytree as ours

Point = collections.namedtuple("Point", "x y")


class Row(list):
    """A subclass is a leaf until it is registered."""


@dataclasses.dataclass
class Box:
    content: object
    label: str


for each in (ours, theirs):
    each.register_pytree_node(
        Box,
        lambda box: ([box.content], box.label),
        lambda children, label: Box(*children, label),
        flatten_with_keys_fn=lambda box, each=each: ([(each.GetAttrKey("content"), box.content)], box.label),
    )

TREE = {
    "b": None,
    "a": (1, [2.5, Row([3])], Point(4, ()), collections.deque([5], 3)),
    "c": collections.OrderedDict(z=Box([6], "six"), y=collections.defaultdict(list, k="text")),
}


@pytest.mark.parametrize(
    "program",
    [
        lambda t: t.tree_unflatten(*t.tree_flatten(TREE)),
        lambda t: (t.tree_leaves(TREE), list(t.tree_iter(TREE, lambda node: isinstance(node, tuple)))),
        lambda t: [getattr(t.tree_structure(TREE), name) for name in ("num_leaves", "num_nodes", "type", "context")],
        lambda t: t.tree_map(str, TREE),
        lambda t: t.tree_map(lambda *leaves: leaves, {"a": 1, "b": [2]}, {"b": [(3, 4)], "a": 5}),
        lambda t: [t.tree_map_only(wanted, str, TREE) for wanted in (int, int | float, (str, Row), callable)],
        lambda t: (t.tree_map_(seen.append, TREE) is TREE if (seen := [0]) else None, seen),
        lambda t: (t.tree_map_only_(int, seen.append, TREE) is TREE if (seen := [0]) else None, seen),
        lambda t: [(t.keystr(path), t.key_get(TREE, path), leaf) for path, leaf in t.tree_flatten_with_path(TREE)[0]],
        lambda t: t.tree_map_with_path(lambda path, leaf: t.keystr(path), TREE),
        lambda t: (t.tree_all(bool, TREE), t.tree_any(bool, TREE), t.tree_is_leaf(Row()), t.tree_is_leaf([])),
        lambda t: [
            t.tree_structure(tree) == t.tree_structure([1, {"a": 2}]) for tree in ([0, {"a": 0}], [0, {"b": 0}])
        ],
        lambda t: len({t.tree_structure(TREE), t.tree_structure(t.tree_map(str, TREE))}),
    ],
)
def test_as_pytorch(program):
    assert repr(program(ours)) == repr(program(theirs))


@pytest.mark.parametrize(
    "program",
    [
        lambda t: t.tree_unflatten([1], t.tree_structure([1, 2])),
        lambda t: t.tree_map(max, [1, 2], [1]),
        lambda t: t.tree_map(max, [1, 2], (1, 2)),
        lambda t: t.tree_map(max, {"a": 1}, {"b": 1}),
        lambda t: t.tree_map(max, Box(1, "one"), Box(1, "two")),
        lambda t: t.register_pytree_node(Box, None, None),
    ],
)
@pytest.mark.parametrize("pytree", [ours, theirs], ids=["evenflow", "pytorch"])
def test_refusals(program, pytree):
    with pytest.raises(ValueError):
        program(pytree)
