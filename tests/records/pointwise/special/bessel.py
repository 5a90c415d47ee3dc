import math

from harness import Record, args

from records.pointwise.elementary import NO_HALVES, SOME

WITH_DERIVATIVES = ["i0", "special.i0e", "special.i1", "special.i1e"]
WITHOUT = """
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0
    modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0
"""


def points(make):
    yield args(make(3, 5, low=-30, high=30, layout="reversed"))
    if "float" in make.dtype:
        yield args(make.of([-math.inf, -1, 0, 1e-3, 19.99, 20, 80, math.inf, math.nan]))


RECORDS = [
    *(Record(path, points, SOME, slack=4) for path in WITH_DERIVATIVES),
    # PyTorch's J and Y are off by up to 1e-6 between 5 and 25.
    *(
        Record(f"special.{name}", points, NO_HALVES, slack=10, no_gradient="PyTorch has none")
        for name in WITHOUT.split()
    ),
]
