from harness import Record

from records.pointwise.elementary import SOME, curve, surface

RECORDS = [
    *(Record(name, curve(), SOME) for name in ["sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "sinc"]),
    *(Record(name, curve(), SOME) for name in ["deg2rad", "rad2deg"]),
    *(Record(name, curve(low=-1, high=1), SOME) for name in ["asin", "acos"]),
    Record("asinh", curve(), SOME),
    Record("acosh", curve(low=1), SOME),
    Record("atanh", curve(low=-1, high=1), SOME),
    Record("atan2", surface(), SOME),
]
