from harness import Record, args, refused

from records.pointwise.elementary import NO_HALVES, SOME, curve


def dimensions(make):
    yield args(make(2, 3, low=2), 3)
    yield args(make(low=2), 1)
    yield refused(make(2, low=2), 0)


RECORDS = [
    *(Record(name, curve(), SOME) for name in ["erf", "erfc", "lgamma", "special.gammaln"]),
    *(Record(name, curve(), SOME, slack=10) for name in ["digamma", "special.psi"]),
    *(Record(name, curve(), NO_HALVES, slack=4) for name in ["special.erfcx", "special.ndtr", "special.log_ndtr"]),
    Record("erfinv", curve(low=-1, high=1), SOME),
    Record("special.ndtri", curve(low=0, high=1), NO_HALVES),
    *(Record(name, dimensions, ["bool", *NO_HALVES]) for name in ["mvlgamma", "special.multigammaln"]),
]
