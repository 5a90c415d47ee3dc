"""The names that `optim/_foreach.py` defines, kept apart so that `evenflow` can offer them without importing it."""

# These have in-place forms too.
_PAIRS = (
    "abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp "
    "lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub "
    "tan tanh trunc"
)
NAMES = [
    *(f"_foreach_{name}{ending}" for name in _PAIRS.split() for ending in ("", "_")),
    *(f"_foreach_{name}" for name in ("clone", "copy_", "max", "mm", "norm", "powsum", "zero_")),
]
