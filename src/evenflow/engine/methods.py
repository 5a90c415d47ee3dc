"""Where the registry puts the methods that declarations give to `Tensor`. `methods.pyi` lists them for editors."""

from evenflow.runtime.interface import Strided


class TensorMethods(Strided):
    __slots__ = ()
