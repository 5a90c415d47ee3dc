"""Dynamic quantization: weights are stored in 8 bits, and activations are rounded to 8 bits as they arrive."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple, TypeVar

from evenflow import nn
from evenflow.ao.nn.quantized import dynamic
from evenflow.core import dtypes
from evenflow.core.namespaces import serve_lazily
from evenflow.nn.modules._calling import HOOK_TABLES

_M = TypeVar("_M", bound=nn.Module)


class _Scheme(NamedTuple):
    """How a layer is quantized. There is one way, so this only says that it is."""

    dtype: object


default_dynamic_qconfig = per_channel_dynamic_qconfig = _Scheme(dtypes.qint8)


def quantize_dynamic(
    model: _M,
    qconfig_spec: Set[type | str] | Mapping[type | str, Any] | None = None,
    dtype: object = dtypes.qint8,
    mapping: Mapping[type, Any] | None = None,
    inplace: bool = False,
) -> _M:
    """A copy of the model in evaluation mode, whose linear layers have int8 weights.

    `qconfig_spec` is a set of the classes and paths of the modules to convert, with all that is below them. In a dict,
    each has `default_dynamic_qconfig`, or None to leave it out.
    """
    if mapping is not None:
        raise NotImplementedError("quantize_dynamic: `mapping` is not supported; only nn.Linear is converted")
    if qconfig_spec is not None and not isinstance(qconfig_spec, Set | Mapping):
        raise TypeError(f"quantize_dynamic: got {type(qconfig_spec).__name__}; `qconfig_spec` is a set or a dict")
    if not isinstance(qconfig_spec, Mapping):
        everything = {nn.Linear, nn.LSTM, nn.GRU, nn.RNNCell, nn.LSTMCell, nn.GRUCell}
        qconfig_spec = dict.fromkeys(everything if qconfig_spec is None else qconfig_spec, _Scheme(dtype))
    if others := [each for each in qconfig_spec.values() if each not in (None, default_dynamic_qconfig)]:
        got = getattr(others[0], "dtype", others[0])
        raise NotImplementedError(f"quantize_dynamic: got {got}; weights are quantized to qint8 only")
    chosen = {id(module): module for module in _chosen(model, "", qconfig_spec, None) if module is not model}
    if left := {type(m).__name__ for m in chosen.values() if isinstance(m, nn.RNNBase | nn.RNNCellBase | nn.Embedding)}:
        warnings.warn(
            f"quantize_dynamic: {', '.join(sorted(left))} is not quantized, and stays in floats", stacklevel=2
        )
    converted = {key: _converted(module) for key, module in chosen.items() if type(module) is nn.Linear}
    if not inplace:
        # With the new layers in its memo, `deepcopy` puts them in, and copies no float weight that would be dropped.
        return copy.deepcopy(model, dict[int, Any](converted)).eval()
    for parent in list(model.modules()):
        parent._modules.update({name: converted.get(id(child), child) for name, child in parent._modules.items()})
    return model.eval()


def _chosen(module: nn.Module, path: str, spec: Mapping[Any, Any], inherited: object) -> Iterator[nn.Module]:
    """The modules that have a scheme: by their own attribute, their path, their class, or else from their parent."""
    scheme = getattr(module, "qconfig", spec.get(path, spec.get(type(module), inherited)))
    if scheme is not None:
        yield module
    for name, child in module.named_children():
        yield from _chosen(child, f"{path}.{name}" if path else name, spec, scheme)


def _converted(layer: nn.Linear) -> dynamic.Linear:
    quantized = dynamic.Linear.from_float(layer)
    vars(quantized).update({name: vars(layer)[name].copy() for name in HOOK_TABLES if name.startswith("_forward")})
    return quantized


serve_lazily(__name__)
