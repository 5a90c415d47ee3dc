from harness import TAIL, Attribute, Record, args

INF, NAN = float("inf"), float("nan")


def calls(*argument_lists, refused):
    """Each call, with the dtype under test and with none."""

    def samples(make):
        for each in (*argument_lists, *refused):
            yield args(*each, dtype=Attribute(make.dtype), device="").refused_if(each in refused)
            if make.dtype == "float32":
                yield args(*each, device="").refused_if(each in refused)

    return samples


STEPS = calls(
    (TAIL,),
    (0,),
    (2, 9),
    (9, 1, -3),
    (1, 1, -1),
    (1.0, 7.5, 2),
    refused=[(1, 0), (0, 1, 0), (0, INF), (NAN,), (0, 3, -1)],
)

RECORDS = [
    Record("arange", lambda make: [*STEPS(make), args(1, 4, out=make(3, grad=False))]),
    Record("range", calls((1, 4), (0, 11, 1.1), (9, 1, -3), (1, 4.5, 1.5), (2, 2), refused=[(4, 1)])),
    Record(
        "linspace",
        calls((0, 66, TAIL), (9, 1, 4), (0.5, 7.25, 3), (3, 5, 1), (0, 1, 0), refused=[(0, 1, -1), (0, 1, 2.0)]),
    ),
    Record("logspace", calls((0, 2, 3), (1, 4, 4, 2), (1, 5, 1), (0, 1, 0), refused=[(0, 1, -1)])),
]
