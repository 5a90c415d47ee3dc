"""Running an optimizer on other parameters and state than its own."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from evenflow.engine.tensor import Tensor
from evenflow.optim.optimizer import Optimizer, all_params


@contextlib.contextmanager
def swap_in_optimizer_params_and_state(
    optimizer: Optimizer, swapin_parameters: Mapping[str, Tensor], swapin_optim_state: dict[str, Any]
) -> Iterator[None]:
    """A block in which the optimizer steps these parameters, with the tensors and settings of this `state_dict`."""
    own_state, own_groups = optimizer.state, [dict(group) for group in optimizer.param_groups]
    groups = swapin_optim_state["param_groups"]
    theirs, ours = ([len(group["params"]) for group in each] for each in (groups, own_groups))
    if theirs != ours or len(swapin_parameters) != len(all_params(optimizer)):
        raise RuntimeError(
            f"swap_in_optimizer_params_and_state: got {len(swapin_parameters)} parameters and groups of {theirs}; "
            f"the optimizer has groups of {ours}"
        )
    params = dict(zip((key for group in groups for key in group["params"]), swapin_parameters.values(), strict=True))
    optimizer.state = defaultdict(dict, {params[key]: dict(each) for key, each in swapin_optim_state["state"].items()})
    try:
        for live, group in zip(optimizer.param_groups, groups, strict=True):
            live.update(group, params=[params[key] for key in group["params"]])
        yield
    finally:
        optimizer.state = own_state
        for live, group in zip(optimizer.param_groups, own_groups, strict=False):
            live.clear()
            live.update(group)


swap_in_optimizer_params_and_state.__module__ = "evenflow.optim"
