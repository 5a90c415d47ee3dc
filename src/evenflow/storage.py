"""The memory that tensors are views of."""

from evenflow.core import dtypes as _dtypes
from evenflow.core.namespaces import adopt as _adopt
from evenflow.operators.creation.storage import UntypedStorage as UntypedStorage
from evenflow.operators.creation.typed_storage import TypedStorage as TypedStorage, storage_class as _storage_class

_adopt(TypedStorage, __name__, "TypedStorage")

BoolStorage, ByteStorage, CharStorage, ShortStorage, IntStorage, LongStorage = map(_storage_class, _dtypes.INTEGRAL)
HalfStorage, BFloat16Storage, FloatStorage, DoubleStorage = map(_storage_class, _dtypes.FLOATS)
ComplexFloatStorage, ComplexDoubleStorage = map(_storage_class, (_dtypes.complex64, _dtypes.complex128))
