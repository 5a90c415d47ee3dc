"""Puts declared ops into the public namespaces. An op of a lazy module gets there when its name is first used.

A name is bound only after its module's import has finished, so no thread can call an op of a half-imported module.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from evenflow.core.namespaces import adopt_exports, lacks
from evenflow.engine.dispatch.registry import LAZY_MODULES, METHOD, PROPERTY, PUBLISHED, Form, Function, bind_to_tensor
from evenflow.engine.methods import TensorMethods


def announce(names_by_module: Mapping[str, Mapping[str, str]]) -> None:
    """Note the names that each lazy module will publish: for each form, one string of them."""
    for module, names_by_form in names_by_module.items():
        for label, names in names_by_form.items():
            form = Form[label]
            for name in names.split():
                LAZY_MODULES[form][name] = module
                if form is METHOD or form is PROPERTY:
                    setattr(TensorMethods, name, _LazyMember(form, name))


def published(form: Form, name: str) -> Function:
    """The op of this name, whose module is imported if it is lazy."""
    if name in LAZY_MODULES[form]:
        importlib.import_module(LAZY_MODULES[form][name])
    return PUBLISHED[form][name]


class _LazyMember:
    """Stands for a method or property of `Tensor`, and replaces itself with it on first use."""

    def __init__(self, form: Form, name: str) -> None:
        self.form, self.name = form, name

    def __get__(self, instance: object, owner: type) -> Any:
        bind_to_tensor(self.form, self.name, published(self.form, self.name))
        return vars(TensorMethods)[self.name].__get__(instance, owner)


def serve_ops(namespace: str, form: Form, *, adopts: bool = True) -> None:
    """Give a module the ops of one form. Call it after `serve_lazily`, if the module calls both."""
    members, lazy = vars(sys.modules[namespace]), LAZY_MODULES[form]
    find_other, other_names = members.get("__getattr__"), members.get("__dir__", members.keys)

    def names() -> list[str]:
        return sorted({*other_names(), *lazy})

    def find(name: str) -> object:
        if name in lazy:
            members[name] = published(form, name)
            if adopts:
                adopt_exports(namespace)
            return members[name]
        if name == "__all__":  # `import *` asks for it
            return [each for each in names() if each[0] != "_"]
        if find_other:
            return find_other(name)
        raise AttributeError(lacks(f"{namespace}.{name}"))

    ready = {name: op for name, op in list(PUBLISHED[form].items()) if name not in lazy and name not in members}
    members.update(ready, __getattr__=find, __dir__=names)
    if adopts:
        adopt_exports(namespace)
