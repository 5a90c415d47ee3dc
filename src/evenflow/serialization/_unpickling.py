"""Reading a checkpoint's pickle, either unrestricted or so that it can build only tensors and plain data."""

from __future__ import annotations

import codecs
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import IO, Any, ClassVar

from evenflow import _moved
from evenflow.core.devices import Device
from evenflow.core.namespaces import lacks
from evenflow.core.shapes import Size
from evenflow.engine.tensor import Tensor
from evenflow.serialization import _vocabulary
from evenflow.serialization._allowed import trusted_by_name

# Hashing a tuple recurses with no depth check, and visits a shared part each time that it appears.
# Without these limits, a small file could overflow the stack or hang.
MAX_TUPLE_DEPTH = 100
MAX_TUPLE_ITEMS = 1 << 24

_PLAIN_DATA: dict[str, object] = {
    "_codecs.encode": codecs.encode,  # how protocol 2 writes bytes
    "builtins.bytearray": bytearray,
    "builtins.bytes": bytes,
    "builtins.complex": complex,
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
}
# Other arguments could make these allocate or loop without bound: `bytearray(10**12)`, or the set of a huge view.
_ARGUMENT_TYPES: dict[object, tuple[type, ...]] = {
    codecs.encode: (str,),
    bytearray: (bytes,),
    bytes: (),
    complex: (float,),
    set: (list,),
    Counter: (dict,),
    OrderedDict: (list,),
    Size: (tuple,),
    Device: (str, int),
}


class Unpickler(pickle._Unpickler):
    """The pure-Python unpickler, whose instructions can be overridden. It resolves PyTorch's names to ours."""

    def __init__(self, file: IO[bytes], find_storage: Callable[[Any], object], **options: Any) -> None:
        super().__init__(file, **{"encoding": "utf-8", **options})
        self._find_storage = find_storage

    def persistent_load(self, pid: Any) -> object:
        return self._find_storage(pid)

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _vocabulary.MEANINGS:
            return _vocabulary.MEANINGS[f"{module}.{name}"]
        return _vocabulary.counterpart(module, name) if _is_pytorch(module) else super().find_class(module, name)


def _is_pytorch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _refusal(action: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"load: the file {action}, which is more than tensors and plain data need. If you trust it, allow the class "
        "with serialization.safe_globals([...]), or pass weights_only=False, which lets the file run any code"
    )


class RestrictedUnpickler(Unpickler):
    """An unpickler that finds only allow-listed names, and checks each instruction that calls or changes an object."""

    stack: list[Any]
    metastack: list[list[Any]]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {}

    def __init__(self, file: IO[bytes], find_storage: Callable[[Any], object], **options: Any) -> None:
        super().__init__(file, find_storage, **options)
        trusted = trusted_by_name()
        self._known = {**trusted, **_PLAIN_DATA, **_vocabulary.MEANINGS}
        self._trusted = {id(value) for value in trusted.values()}
        # By id: each tuple's depth, its count of items, and the tuple itself, so that the id is not reused.
        self._tuples: dict[int, tuple[int, int, object]] = {}

    def find_class(self, module: str, name: str) -> Any:
        path = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if path in self._known:
            return self._known[path]
        if id(ours := _moved.find_imported(module, name)) in self._trusted:
            return ours
        if _is_pytorch(module) and (name.endswith("Storage") or name.startswith("_rebuild")):
            raise NotImplementedError(f"load: {lacks(path)}")
        raise _refusal(f"uses {path}")

    def _check_call(self) -> None:
        callee, arguments = self.stack[-2:]
        if type(arguments) is not tuple:
            raise ValueError("the arguments of a call are not a tuple")
        if id(callee) in self._trusted or any(callee is each for each in _vocabulary.REBUILDERS.values()):
            return
        if not callable(callee) or callee not in _ARGUMENT_TYPES:
            raise _refusal(f"calls {getattr(callee, '__name__', type(callee).__name__)}")
        if any(type(argument) not in _ARGUMENT_TYPES[callee] for argument in arguments):
            raise _refusal(f"calls {callee.__name__} with unusual arguments")
        if callee is codecs.encode and arguments[1:] != ("latin1",):
            raise _refusal("uses a codec")
        if callee is OrderedDict and any(type(pair) not in (list, tuple) for pairs in arguments for pair in pairs):
            raise _refusal("calls OrderedDict with unusual arguments")

    def _check_creation(self, cls: object) -> None:
        if id(cls) not in self._trusted:
            raise _refusal(f"creates a bare {getattr(cls, '__name__', 'object')}")

    def _check_change(self, target: object, *allowed: type) -> None:
        if isinstance(target, Tensor) or not (type(target) in allowed or id(type(target)) in self._trusted):
            raise _refusal(f"changes a {type(target).__name__}")

    def _check_state(self) -> None:
        target, state = self.stack[-2:]
        self._check_change(target, OrderedDict)
        if type(target) is OrderedDict:
            _vocabulary.require_new_attributes(OrderedDict, state)

    def _measure_tuple(self) -> None:
        if isinstance(made := self.stack[-1], tuple):
            parts = [self._tuples[id(item)] for item in made if id(item) in self._tuples]
            depth, items = 1 + max((part[0] for part in parts), default=0), len(made) + sum(part[1] for part in parts)
            if depth > MAX_TUPLE_DEPTH or items > MAX_TUPLE_ITEMS:
                raise ValueError(f"tuples nest over {MAX_TUPLE_DEPTH} deep or hold over {MAX_TUPLE_ITEMS:,} items")
            self._tuples[id(made)] = depth, items, made

    def _refuse_instruction(self) -> None:
        raise _refusal("has an unusual pickle instruction")


_DICTS = (dict, OrderedDict, Counter)
_CHECKS_BEFORE: dict[bytes, Callable[[RestrictedUnpickler], None]] = {
    pickle.REDUCE: RestrictedUnpickler._check_call,
    pickle.BUILD: RestrictedUnpickler._check_state,
    pickle.NEWOBJ: lambda self: self._check_creation(self.stack[-2]),
    pickle.NEWOBJ_EX: lambda self: self._check_creation(self.stack[-3]),
    pickle.APPEND: lambda self: self._check_change(self.stack[-2], list),
    pickle.APPENDS: lambda self: self._check_change(self.metastack[-1][-1], list),
    pickle.ADDITEMS: lambda self: self._check_change(self.metastack[-1][-1], set),
    pickle.SETITEM: lambda self: self._check_change(self.stack[-3], *_DICTS),
    pickle.SETITEMS: lambda self: self._check_change(self.metastack[-1][-1], *_DICTS),
    **dict.fromkeys(
        (pickle.INST, pickle.OBJ, pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.BYTEARRAY8, pickle.READONLY_BUFFER),
        RestrictedUnpickler._refuse_instruction,
    ),
}
_MAKING_TUPLES = (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3, pickle.REDUCE, pickle.NEWOBJ)


def _guarded(opcode: bytes, execute: Callable[[Any], None]) -> Callable[[Any], None]:
    check, makes_tuple = _CHECKS_BEFORE.get(opcode), opcode in _MAKING_TUPLES

    def guarded(unpickler: RestrictedUnpickler) -> None:
        if check:
            check(unpickler)
        execute(unpickler)
        if makes_tuple:
            unpickler._measure_tuple()

    return guarded if check or makes_tuple else execute


RestrictedUnpickler.dispatch.update({code: _guarded(bytes([code]), run) for code, run in Unpickler.dispatch.items()})
