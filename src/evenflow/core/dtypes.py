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


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class DType:
    """The type of a tensor's elements. There is one instance of each."""

    name: str
    itemsize: int
    category: Category
    is_signed: bool = True
    fraction_bits: int = 0

    @property
    def bits(self) -> int:
        """The width of an element."""
        return 8 * self.itemsize

    @property
    def is_floating_point(self) -> bool:
        """Whether it is one of the four float dtypes."""
        return self.category is Category.FLOAT

    @property
    def is_complex(self) -> bool:
        """False: there are no complex dtypes."""
        return False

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

DTypes = tuple[DType, ...]
INTEGERS: DTypes = (uint8, int8, int16, int32, int64)
INTEGRAL: DTypes = (bool_, *INTEGERS)
HALVES: DTypes = (float16, bfloat16)
FLOATS: DTypes = (*HALVES, float32, float64)
NUMBERS: DTypes = (*INTEGERS, *FLOATS)
ALL: DTypes = (bool_, *NUMBERS)

BY_NAME = {dtype.name: dtype for dtype in ALL}
_OF_PYTHON_TYPES: dict[type, DType] = {bool: bool_, int: int64, float: float64}


def named(name: str) -> DType:
    """The dtype with this name. Pickles from commit 64f1f86 call this function."""
    return BY_NAME[name]


def dtype_from(op: str, value: object) -> DType:
    """The dtype that a user's argument names. Python's `bool`, `int` and `float` mean bool, int64 and float64."""
    dtype = _OF_PYTHON_TYPES.get(value) if isinstance(value, type) else value
    if not isinstance(dtype, DType):
        raise TypeError(f"{op}: `dtype` must be a dtype, not {value!r}")
    return dtype


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` runs in: halves are only a storage format."""
    return float32 if dtype in HALVES else dtype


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
        if type not in INTEGERS:
            raise TypeError(f"iinfo: got {type}; it takes an integer dtype, and finfo a floating one")
        self.dtype, self.bits = type.name, type.bits
        self.min = -(1 << (type.bits - 1)) if type.is_signed else 0
        self.max = self.min + (1 << type.bits) - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"


class finfo:
    """The limits of a floating dtype. Without an argument, it describes the default dtype."""

    def __init__(self, type: DType | None = None) -> None:
        type = dtype_from("finfo", type or defaults.dtype)
        if type not in FLOATS:
            raise TypeError(f"finfo: got {type}; it takes a floating dtype, and iinfo an integer one")
        top_exponent = (1 << (type.bits - type.fraction_bits - 2)) - 1
        self.dtype, self.bits = type.name, type.bits
        self.eps = math.ldexp(1, -type.fraction_bits)
        self.max = math.ldexp(2 - self.eps, top_exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - top_exponent)
        self.resolution = 10.0 ** -int(type.fraction_bits * math.log10(2))

    def __repr__(self) -> str:
        names = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in names)}, dtype={self.dtype})"


@dataclass
class _Defaults:
    dtype: DType = float32


defaults = _Defaults()
