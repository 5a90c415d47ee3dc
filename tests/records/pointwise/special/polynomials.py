import math

from harness import Record, args, refused

NAMES = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
NAMES += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]


def degrees(make):
    if make.dtype == "float64":
        points = [[-2.5], [-1], [-0.3], [0], [0.7], [1], [math.inf], [math.nan]]
        yield args(make.of(points), make.of([-1, -0.5, 0, 1, 2.7, 9, 40, 41, math.nan]))
    else:
        yield args(make(7, low=-2, high=2), 3)
    yield refused(1, 2)


RECORDS = [
    Record(f"special.{name}", degrees, ["float32", "float64"], slack=4, no_gradient="PyTorch has none")
    for name in NAMES
]
