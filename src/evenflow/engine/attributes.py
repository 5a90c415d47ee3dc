"""A tensor's `__dict__`, which shows only the attributes that a program has set, as PyTorch's does.

The real dict also holds the tensor's place in the autograd graph. Libraries copy a parameter's `__dict__` to another
parameter, or pass it as keyword arguments, and must not take that along.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import Any

from evenflow.engine.methods import TensorMethods

_real_dict = vars(TensorMethods)["__dict__"].__get__


class AddedAttributes(dict[str, Any]):
    """The entries of a tensor's real dict whose names `Tensor` does not use. A change reaches the real dict too."""

    def __init__(self, tensor: TensorMethods, own_names: Mapping[str, object]) -> None:
        self._real: dict[str, Any] = _real_dict(tensor)
        super().__init__({name: value for name, value in list(self._real.items()) if name not in own_names})

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._real[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        del self._real[name]

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            del self._real[name]
        return super().pop(name, *default)

    # Unlike dict's, these work through the methods above.
    clear, popitem = MutableMapping.clear, MutableMapping.popitem
    setdefault, update = MutableMapping.setdefault, MutableMapping.update

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
