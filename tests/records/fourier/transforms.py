from harness import Attribute, Record, args, refused

DTYPES = ["int32", "float32", "float64"]


def over_one(make):
    yield args(make(7))
    yield args(make(3, 8), norm="ortho")
    yield args(make(5, 3, 4, layout="reversed"), 9, 1, "forward")
    yield args(make(6, 2, layout="gapped"), n=4, dim=0)
    yield from (refused(make(4), 0), refused(make(4), norm="both"), refused(make(4), dim=1), refused(make()))


def over_two(make):
    yield args(make(4, 5))
    yield args(make(2, 3, 6), (5, 4), norm="ortho")
    yield args(make(3, 2, 4), (-1, 5), (2, 0), "forward")
    yield from (refused(make(4)), refused(make(3, 4), (2,)), refused(make(3, 4), dim=(1, -1)))


def over_any(make):
    yield args(make(2, 3, 4))
    yield args(make(2, 3, 5), (4, 7), norm="ortho")
    yield args(make(4, 3, 2), dim=(1, 0), norm="forward")
    yield args(make(3, 4), dim=0)
    yield from (refused(make(3), (2, 2)), refused(make(3, 4), (0, 2)))


def frequencies(make):
    yield from (args(n, d, dtype=Attribute(make.dtype), device="") for n, d in ((5, 1.0), (8, 0.25), (1, 2)))
    yield refused(-9, dtype=Attribute(make.dtype), device="")


def shifts(make):
    yield from (args(make(5)), args(make(3, 4)), args(make(3, 5, 2), 1), args(make(3, 5, 2), (0, -1)), refused(make()))


RECORDS = [
    *(
        Record(f"fft.{stem}{suffix}", samples, DTYPES, slack=10)
        for stem in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for suffix, samples in (("", over_one), ("2", over_two), ("n", over_any))
    ),
    *(Record(f"fft.{name}", frequencies, ["int64", "float32", "float64"]) for name in ("fftfreq", "rfftfreq")),
    *(Record(f"fft.{name}", shifts, ["int64", "float32"]) for name in ("fftshift", "ifftshift")),
]
