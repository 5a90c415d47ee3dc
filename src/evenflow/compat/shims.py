"""PyTorch's private and compiler-facing names that torchvision and safetensors need in order to be imported.

They exist only under the redirect. Each is a hint to a compiler that is not here, or else raises when it is used.
"""

from __future__ import annotations

import collections
import enum
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import Any

import evenflow
from evenflow.compat import pytree
from evenflow.compat.placeholders import Lacking, lacking_class
from evenflow.core.namespaces import serve_lazily
from evenflow.engine.dispatch.overrides import overrides_disabled
from evenflow.version import TORCH_VERSION, Version


def _ignored(*args: object, **kwargs: object) -> None:
    pass


def _unchanged(function: object) -> object:
    return function


def _marker(*args: object, **kwargs: object) -> Callable[[object], object]:
    return _unchanged


def _progress_bar(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module("tqdm").tqdm(*args, **kwargs)


def _lacking(module: str, names: str) -> dict[str, object]:
    return {name: (lacking_class if name[0].isupper() else Lacking)(f"torch.{module}{name}") for name in names.split()}


def _members_by_module() -> dict[str, dict[str, object]]:
    """What to add to each module. One that evenflow does not have is made, so parents come first."""
    return {
        "": {
            "__version__": Version(TORCH_VERSION),
            **_lacking("", "complex64 complex128 uint16 uint32 uint64"),
        },
        "_C": {
            "_log_api_usage_once": _ignored,
            "_get_tracing_state": _ignored,
            "DisableTorchFunctionSubclass": overrides_disabled,
            "DispatchKey": enum.Flag("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU"),
            "DispatchKeySet": _unchanged,
        },
        "_custom_ops": {},
        "_dynamo": {"disable": evenflow.compiler.disable, "reset": _ignored},
        "_dynamo.config": {},
        "_dynamo.utils": {"is_compile_supported": lambda device_type: False},
        "_functorch": {},
        "_functorch.config": {},
        "_inductor": {},
        "_inductor.config": {"triton": SimpleNamespace()},
        "ao": {},
        "ao.quantization": _lacking("ao.quantization.", "DeQuantStub QuantStub"),
        "fx": {"wrap": _unchanged, **_lacking("fx.", "Graph GraphModule Tracer")},
        "fx.graph_module": _lacking("fx.graph_module.", "_CodeOnlyModule _copy_attr _USER_PRESERVED_ATTRIBUTES_KEY"),
        "fx.node": _lacking("fx.node.", "Node Target"),
        "fx.proxy": _lacking("fx.proxy.", "Proxy"),
        "jit": {"_overload_method": _unchanged, "_script_if_tracing": _unchanged},
        "jit.annotations": {"BroadcastingList2": collections.defaultdict(lambda: list)},
        "library": {"register_fake": _marker},
        "onnx": {"register_custom_op_symbolic": _ignored, "is_in_onnx_export": lambda: False},
        "onnx.symbolic_helper": {"parse_args": _marker},
        "onnx.symbolic_opset11": {},
        "ops": _lacking("ops.", "image torchvision"),
        "types": {"_device": evenflow.device, "_dtype": evenflow.dtype, "_size": evenflow.Size},
        "utils._pytree": {
            name: getattr(pytree, name) for name in ("TreeSpec", "tree_flatten", "tree_map", "tree_unflatten")
        },
        "utils.data._utils": {},
        "utils.data._utils.collate": {"default_collate": evenflow.utils.data.default_collate},
        "utils.model_zoo": {"load_url": evenflow.hub.load_state_dict_from_url, "tqdm": _progress_bar},
        "version": {"cuda": None, "hip": None},
    }


def install() -> None:
    for path, members in _members_by_module().items():
        name = f"torch.{path}".rstrip(".")
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError:
            module = sys.modules[name] = module_from_spec(ModuleSpec(name, None))
            parent, _, child = name.rpartition(".")
            setattr(importlib.import_module(parent), child, module)
            serve_lazily(name)
        vars(module).update(members)
