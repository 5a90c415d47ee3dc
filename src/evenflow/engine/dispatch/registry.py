"""The op registry. A declaration says in which forms an op is published, and all of them derive from one function."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from evenflow.core import dtypes
from evenflow.core.checking import CHECKING
from evenflow.core.dtypes import DType, DTypes
from evenflow.core.promotion import can_cast
from evenflow.engine.autograd.derivatives import parameter_names
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.dispatch import interception
from evenflow.engine.dispatch.autocast import AUTOCAST, RULES, call_cast, unchanged
from evenflow.engine.dispatch.checks import call_checking_overflow
from evenflow.engine.dispatch.trampolines import copy_of
from evenflow.engine.methods import TensorMethods
from evenflow.engine.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]


class Form(enum.Flag):
    __hash__ = object.__hash__  # declaring ops looks thousands up, and Enum's own hash runs slowly, in Python

    FUNCTION = enum.auto()  # evenflow.name(...), with `out=`
    METHOD = enum.auto()  # tensor.name(...)
    PROPERTY = enum.auto()  # tensor.name
    FUNCTIONAL = enum.auto()  # evenflow.nn.functional.name(...)
    SPECIAL = enum.auto()  # evenflow.special.name(...)
    LINALG = enum.auto()  # evenflow.linalg.name(...)
    FFT = enum.auto()  # evenflow.fft.name(...)
    IN_PLACE = enum.auto()  # tensor.name_(...)
    IN_PLACE_FUNCTION = enum.auto()  # evenflow.name_(...)


FUNCTION: Form = Form.FUNCTION
METHOD: Form = Form.METHOD
PROPERTY: Form = Form.PROPERTY
FUNCTIONAL: Form = Form.FUNCTIONAL
SPECIAL: Form = Form.SPECIAL
LINALG: Form = Form.LINALG
FFT: Form = Form.FFT
IN_PLACE: Form = Form.IN_PLACE
IN_PLACE_FUNCTION: Form = Form.IN_PLACE_FUNCTION
BOTH: Form = FUNCTION | METHOD

_NAMESPACES = {
    FUNCTION: "",
    METHOD: "Tensor.",
    PROPERTY: "Tensor.",
    FUNCTIONAL: "nn.functional.",
    SPECIAL: "special.",
    LINALG: "linalg.",
    FFT: "fft.",
}
# Overrides are themselves built from these.
_NOT_INTERCEPTED = frozenset({"__new__", "_make_subclass", "as_subclass", "is_tensor"})
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


@dataclass(frozen=True)
class Declaration:
    name: str
    source: Function  # gives the signature and the docstring
    forms: Form
    accepts: DTypes
    aliases: Sequence[str] = ()
    on_host: bool = False  # a GPU's operands are copied to the host and back

    @property
    def path(self) -> str:
        """Its main public name, such as `add` or `nn.functional.relu`."""
        return _NAMESPACES.get(_each_of(self.forms)[0], "Tensor.") + self.name if self.forms else f"Tensor.{self.name}"


DECLARATIONS: dict[str, Declaration] = {}
PUBLISHED: dict[Form, dict[str, Function]] = {form: {} for form in _NAMESPACES}
SETTERS: dict[str, Function] = {}  # for the few properties that can be assigned to
LAZY_MODULES: dict[Form, dict[str, str]] = {form: {} for form in _NAMESPACES}  # the module that will publish a name


@functools.cache
def _each_of(forms: Form) -> list[Form]:
    return list(forms)


def declare(declaration: Declaration, function: Function, method: Function, in_place: Function) -> None:
    DECLARATIONS[declaration.path] = declaration
    versions = {METHOD: method, PROPERTY: method, IN_PLACE: in_place, IN_PLACE_FUNCTION: in_place}
    for form in _each_of(declaration.forms):
        namespace = METHOD if form is IN_PLACE else FUNCTION if form is IN_PLACE_FUNCTION else form
        for name in (declaration.name, *declaration.aliases):
            publish(namespace, name if namespace is form else f"{name}_", versions.get(form, function))


def publish(form: Form, name: str, function: Function) -> None:
    if PUBLISHED[form].setdefault(name, function) is not function:
        raise ValueError(f"{_NAMESPACES[form]}{name} is declared twice")
    if name.startswith("__") and not hasattr(function, "__wrapped__"):
        function.__name__ = name  # an operator is made by a factory, and overrides tell functions apart by name
    if name not in _NOT_INTERCEPTED:
        interception.register(function, name)
    if (form is METHOD or form is PROPERTY) and name not in LAZY_MODULES[form]:
        bind_to_tensor(form, name, function)


def bind_to_tensor(form: Form, name: str, function: Function) -> None:
    setattr(TensorMethods, name, property(function, SETTERS.get(name)) if form is PROPERTY else function)


def op(
    forms: Form = BOTH,
    *,
    accepts: DTypes = dtypes.ALL,
    refusal: type[Exception] = NotImplementedError,
    overflows: bool = False,
    aliases: Sequence[str] = (),
    name: str | None = None,
    on_host: bool = False,
) -> Callable[[F], F]:
    """Publish a function of tensors. `accepts` are the dtypes of its first argument, and others raise `refusal`.

    It is differentiable if the ops and primitives that it calls are. An op that adds or multiplies the elements of all
    its tensors `overflows`, and checked mode then compares an integer result with the op's own in float64.
    """

    def decorate(source: F) -> F:
        declaration = Declaration(name or source.__name__, source, forms, accepts, aliases, on_host)
        function = _with_argument_checks(declaration, refusal, overflows)
        parameters = parameter_names(source)
        is_plain = accepts is dtypes.ALL and "dim" not in parameters and tensor_positions(source) in ([], [0])
        # A method that needs no checks runs the source's code directly. It is a copy, as interception swaps its code.
        is_direct = (
            (METHOD in forms or PROPERTY in forms) and is_plain and not overflows and declaration.name not in RULES
        )
        method = functools.wraps(source)(copy_of(source)) if is_direct else function
        has_in_place = IN_PLACE in forms or IN_PLACE_FUNCTION in forms
        declare(declaration, function, method, _in_place_form(declaration.name, function) if has_in_place else function)
        return function  # type: ignore[return-value]

    return decorate


def require_dtype(op: str, dtype: DType, accepts: DTypes, refusal: type[Exception] = NotImplementedError) -> None:
    if dtype not in accepts:
        if refusal is RuntimeError and dtype not in dtypes.STANDARD:
            refusal = NotImplementedError  # which is a RuntimeError too
        raise refusal(f"{op}: got {dtype.name}; it takes {dtypes.listed(accepts)}")


def require_tensor(op: str, parameter: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: `{parameter}` must be a tensor, not {type(value).__name__}")


def tensor_positions(source: Function, annotation: str = "Tensor") -> list[int]:
    return [n for n, name in enumerate(parameter_names(source)) if source.__annotations__.get(name) == annotation]


def _with_argument_checks(declaration: Declaration, refusal: type[Exception], overflows: bool) -> Function:
    name, source, accepts = declaration.name, declaration.source, declaration.accepts
    parameters, optional = parameter_names(source), tensor_positions(source, "Tensor | None")
    # The first comes last, because PyTorch reports an argument that is no tensor before a wrong dtype.
    positions = sorted(tensor_positions(source) + optional, key=lambda position: position == 0)
    takes_out = "out" in source.__annotations__
    is_factory = source.__annotations__.get("options") == "Unpack[Options]"
    with_overflow_check = functools.partial(call_checking_overflow, name, source)
    cast_rule, numpy_keywords = RULES.get(name), _NUMPY_KEYWORDS.keys() - parameters

    @functools.wraps(source)
    def call(*args: Any, **kwargs: Any) -> Any:
        if cast_rule and AUTOCAST.dtype:
            return call_cast(cast_rule, AUTOCAST.dtype, call, args, kwargs)
        try:
            for position in positions:
                if position < len(args) or parameters[position] in kwargs:
                    value = args[position] if position < len(args) else kwargs[parameters[position]]
                    if not isinstance(value, Tensor):
                        if value is None and position in optional:
                            continue
                        require_tensor(name, parameters[position], value)
                    if not position and value._meta.dtype not in accepts:
                        require_dtype(name, value.dtype, accepts, refusal)
            run = with_overflow_check if overflows and CHECKING.enabled else source
            if not kwargs:
                return run(*args)
            if not numpy_keywords.isdisjoint(kwargs):
                kwargs = {_NUMPY_KEYWORDS[key] if key in numpy_keywords else key: kwargs[key] for key in kwargs}
            out = None if takes_out else kwargs.pop("out", None)
            if is_factory and isinstance(out, Tensor):
                kwargs = {"dtype": out.dtype, "device": out.device} | {k: v for k, v in kwargs.items() if v is not None}
            result = run(*args, **kwargs)
        except (TypeError, AttributeError):
            if interception.turns_on_for(args, kwargs):
                return call(*args, **kwargs)
            raise
        return result if out is None else write_out(name, result, out)

    call.__name__ = name
    return call


def write_out(op: str, result: Any, out: Any) -> Any:
    """Serve `out=` by copying the result, or each of several."""
    if not isinstance(result, Tensor):
        written = [write_out(op, each, target) for each, target in zip(result, out, strict=True)]
        return getattr(type(result), "_make", tuple)(written)
    prepare_out(op, out, result.dtype, result._meta.shape, result.requires_grad)
    return out.copy_(result)


def prepare_out(op: str, out: Tensor, dtype: DType, shape: Sequence[int], is_recorded: bool) -> None:
    """Check that `out` can take a result, and give it the shape."""
    require_tensor(op, "out", out)
    if MODE.enabled and (is_recorded or out.requires_grad):
        raise RuntimeError(f"{op}: `out=` does not support autograd, but an argument requires grad")
    require_castable(op, dtype, out.dtype)
    if out._meta.shape != shape:
        out.resize_(shape)


def require_castable(op: str, result: DType, target: DType) -> None:
    if not can_cast(result, target):
        raise RuntimeError(
            f"{op}: a {result.name} result cannot be cast to the {target.name} output; use the out-of-place form"
        )


def _in_place_form(name: str, function: Function) -> Function:
    """The default in-place form: compute out of place, and then copy the result into `input`."""

    @functools.wraps(function)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if name in RULES and AUTOCAST.dtype:
            return call_cast(unchanged, AUTOCAST.dtype, call, (input, *args), kwargs)
        if kwargs.get("dtype") not in (None, input.dtype):
            raise RuntimeError(f"{name}_: got dtype {kwargs['dtype']}; a {input.dtype.name} tensor keeps its own")
        # The derivative may need the old value.
        result = function(input.clone() if MODE.enabled else input, *args, **kwargs)
        require_castable(f"{name}_", result.dtype, input.dtype)
        if result.shape != input.shape:
            raise RuntimeError(f"{name}_: a result of shape {list(result.shape)} does not fit {list(input.shape)}")
        return input.copy_(result)

    call.__name__ = f"{name}_"
    return call
