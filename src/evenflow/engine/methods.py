"""The base class of `Tensor` to which the registry adds declared methods. `methods.pyi` lists them for editors."""

from evenflow.runtime.interface import Strided


class TensorMethods(Strided):
    __slots__ = ("__dict__",)
