"""The element types, their limits, and the sets of them that ops accept."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass


class Category(enum.IntEnum):
    """The categories of dtype, ordered so that promotion picks the higher one."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class DType:
    """The type of a tensor's elements. There is one instance of each."""

    __slots__ = ("category", "fraction_bits", "is_complex", "is_floating_point", "is_signed", "itemsize", "name")

    def __init__(
        self, name: str, itemsize: int, category: Category, is_signed: bool = True, fraction_bits: int = 0
    ) -> None:
        self.name, self.itemsize, self.category = name, itemsize, category
        self.is_signed, self.fraction_bits = is_signed, fraction_bits
        self.is_floating_point, self.is_complex = category is Category.FLOAT, category is Category.COMPLEX

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, name):
            raise AttributeError(f"the `{name}` of a dtype cannot be changed")
        super().__setattr__(name, value)

    @property
    def bits(self) -> int:
        """The width of an element."""
        return 8 * self.itemsize

    def to_real(self) -> DType:
        """The dtype of a complex dtype's two parts. Any other dtype gives itself."""
        return _PARTS.get(self, self)

    def to_complex(self) -> DType:
        """The narrowest complex dtype that holds this dtype's values."""
        if self not in FLOATS + COMPLEX:
            raise RuntimeError(f"{self.name} has no complex counterpart; only {listed(FLOATS)} do")
        return {float16: complex32, float64: complex128}.get(self.to_real(), complex64)

    def __repr__(self) -> str:
        # Programs parse this text, so it is PyTorch's.
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name  # stored as the global `evenflow.<name>`


bool_ = DType("bool", 1, Category.BOOL, is_signed=False)
uint8 = DType("uint8", 1, Category.INTEGER, is_signed=False)
int8 = DType("int8", 1, Category.INTEGER)
int16 = DType("int16", 2, Category.INTEGER)
int32 = DType("int32", 4, Category.INTEGER)
int64 = DType("int64", 8, Category.INTEGER)
float16 = DType("float16", 2, Category.FLOAT, fraction_bits=10)
bfloat16 = DType("bfloat16", 2, Category.FLOAT, fraction_bits=7)
float32 = DType("float32", 4, Category.FLOAT, fraction_bits=23)
float64 = DType("float64", 8, Category.FLOAT, fraction_bits=52)
complex32 = DType("complex32", 4, Category.COMPLEX)
complex64 = DType("complex64", 8, Category.COMPLEX)
complex128 = DType("complex128", 16, Category.COMPLEX)
uint16 = DType("uint16", 2, Category.INTEGER, is_signed=False)
uint32 = DType("uint32", 4, Category.INTEGER, is_signed=False)
uint64 = DType("uint64", 8, Category.INTEGER, is_signed=False)
float8_e4m3fn = DType("float8_e4m3fn", 1, Category.FLOAT, fraction_bits=3)
float8_e4m3fnuz = DType("float8_e4m3fnuz", 1, Category.FLOAT, fraction_bits=3)
float8_e5m2 = DType("float8_e5m2", 1, Category.FLOAT, fraction_bits=2)
float8_e5m2fnuz = DType("float8_e5m2fnuz", 1, Category.FLOAT, fraction_bits=2)
float8_e8m0fnu = DType("float8_e8m0fnu", 1, Category.FLOAT, is_signed=False)


class _QuantizedType:
    """A format that `quantize_dynamic` can be asked for. It is no `DType`, as no tensor has it."""

    def __repr__(self) -> str:
        return "torch.qint8"

    def __reduce__(self) -> str:
        return "qint8"


qint8 = _QuantizedType()

DTypes = tuple[DType, ...]
INTEGERS: DTypes = (uint8, int8, int16, int32, int64)
INTEGRAL: DTypes = (bool_, *INTEGERS)
HALVES: DTypes = (float16, bfloat16)
FLOATS: DTypes = (*HALVES, float32, float64)
NUMBERS: DTypes = (*INTEGERS, *FLOATS)
STANDARD: DTypes = (bool_, *NUMBERS)  # the real dtypes that have all of arithmetic
COMPLEX: DTypes = (complex32, complex64, complex128)
# As in PyTorch, these two groups are mostly stored, moved, compared and converted.
WIDE_UNSIGNED: DTypes = (uint16, uint32, uint64)
FLOAT8: DTypes = (float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu)
REAL: DTypes = (*STANDARD, *WIDE_UNSIGNED, *FLOAT8)
ALL: DTypes = (*REAL, *COMPLEX)
DIFFERENTIABLE = frozenset((*FLOATS, *FLOAT8, *COMPLEX))  # the floating and the complex dtypes

_PARTS = {complex32: float16, complex64: float32, complex128: float64}
_WIDENED = dict.fromkeys((*HALVES, *FLOAT8), float32) | {complex32: complex64}
# The lowest exponent of a normal number, and the largest number. These formats spend fewer codes on infinity and NaN
# than IEEE's rules would, so neither follows from their widths.
_FLOAT8_RANGES = {
    float8_e4m3fn: (-6, 448.0),
    float8_e4m3fnuz: (-7, 240.0),
    float8_e5m2: (-14, 57344.0),
    float8_e5m2fnuz: (-15, 57344.0),
    float8_e8m0fnu: (-127, 2.0**127),
}

BY_NAME = {dtype.name: dtype for dtype in ALL}
_OF_PYTHON_TYPES: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}


def named(name: str) -> DType:
    """The dtype with this name. Pickles from commit 64f1f86 call this function."""
    return BY_NAME[name]


def dtype_from(op: str, value: object) -> DType:
    """The dtype that a user's argument names. A Python number type means its widest dtype."""
    dtype = _OF_PYTHON_TYPES.get(value) if isinstance(value, type) else value
    if not isinstance(dtype, DType):
        raise TypeError(f"{op}: `dtype` must be a dtype, not {value!r}")
    return dtype


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` runs in: floats narrower than float32 are only a storage format."""
    return _WIDENED.get(dtype, dtype)


def listed(dtypes: DTypes) -> str:
    return ", ".join(dtype.name for dtype in dtypes)


def lowest(dtype: DType) -> float:
    """The lowest value of a dtype, which is minus infinity for floats."""
    return -math.inf if dtype.is_floating_point else False if dtype is bool_ else iinfo(dtype).min


def highest(dtype: DType) -> float:
    """The highest value of a dtype, which is infinity for floats."""
    return math.inf if dtype.is_floating_point else True if dtype is bool_ else iinfo(dtype).max


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: DType) -> None:
        type = dtype_from("iinfo", type)
        if type.category is not Category.INTEGER:
            raise TypeError(f"iinfo: got {type}; it takes an integer dtype, and finfo a floating one")
        self.dtype, self.bits = type.name, type.bits
        self.min = -(1 << (type.bits - 1)) if type.is_signed else 0
        self.max = self.min + (1 << type.bits) - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"


class finfo:
    """The limits of a floating dtype, or of a complex one's parts. By default, it describes the default dtype."""

    def __init__(self, type: DType | None = None) -> None:
        type = dtype_from("finfo", type or defaults.dtype).to_real()
        if not type.is_floating_point:
            raise TypeError(f"finfo: got {type}; it takes a floating dtype, and iinfo an integer one")
        top_exponent = (1 << (type.bits - type.fraction_bits - 2)) - 1
        self.dtype, self.bits = type.name, type.bits
        self.eps = math.ldexp(1, -type.fraction_bits)
        low_exponent, self.max = _FLOAT8_RANGES.get(type) or (1 - top_exponent, math.ldexp(2 - self.eps, top_exponent))
        self.tiny = self.smallest_normal = math.ldexp(1, low_exponent)
        self.min = -self.max if type.is_signed else self.tiny
        if type is float8_e5m2fnuz:
            self.eps /= 2  # PyTorch reports half of the true spacing
        self.resolution = 10.0 ** -int(type.fraction_bits * math.log10(2))

    def __repr__(self) -> str:
        names = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in names)}, dtype={self.dtype})"


@dataclass
class _Defaults:
    dtype: DType = float32


defaults = _Defaults()
