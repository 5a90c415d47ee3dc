from harness import FLOATS, TAIL, Record, args, refused


def trailing(make, parameters):
    yield args(make(3, TAIL), [TAIL], *(make(TAIL) for _ in range(parameters)))
    yield args(make(3, TAIL), (TAIL,), eps=0.5)
    if make.dtype == "float16":
        yield args(make(3, TAIL), [TAIL], *(make(TAIL, dtype="float32") for _ in range(parameters)))
    if make.dtype in ("float32", "float64"):
        yield args(make(2, 3, 4, 5, layout="channels_last"), [4, 5], make(4, 5, layout="reversed"))
        yield args(make(5, layout="gapped"), [5], make(5))
        yield args(make(0, 3), [3], make(3))
        yield args(make(3, 0), [0], make(0))
        yield from (refused(make(3, 4), shape) for shape in ([], [3], [2, 3, 4]))
        yield refused(make(3, 4), [4], make(3))


def layer_norm(make):
    yield from trailing(make, 2)
    yield args(make(3, TAIL, grad=False), [TAIL], None, make(TAIL))


def group_norm(make):
    yield args(make(2, 6, 11), 3, make(6), make(6))
    if make.dtype in ("float32", "float64"):
        yield args(make(2, 6, 3, 4, layout="channels_last"), 2, make(6), make(6), eps=0.5)
        yield args(make(3, 4, layout="reversed"), 1)
        yield args(make(0, 4, 2), 2)
        yield from (
            refused(make(2, 4), 3),
            refused(make(4), 2),
            refused(make(1, 4), 4),
            refused(make(2, 4), 2, make(2)),
        )


def instance_norm(make):
    running = make(3, grad=False), make(3, low=1, grad=False)
    yield args(make(2, 3, 11), None, None, make(3), make(3))
    yield args(make(2, 3, 4, 5, layout="channels_last"), *running)
    yield args(make(2, 3, 11), *running, make(3), use_input_stats=False)
    yield from (args(make(0, 3, 2)), refused(make(2, 3, 1)), refused(make(2, 3, 2), use_input_stats=False))


def local_response_norm(make):
    yield args(make(2, 5, 11), 3, alpha=0.1)
    yield args(make(2, 3, 2, 2, layout="channels_last"), 4, 0.2, 0.5, 2.0)
    yield from (args(make(0, 3, 2), 2), refused(make(2, 3), 2))


RECORDS = [
    Record("layer_norm", layer_norm, FLOATS, slack=8),
    Record("rms_norm", lambda make: trailing(make, 1), FLOATS, slack=4),
    Record("nn.functional.group_norm", group_norm, FLOATS, slack=16),
    Record("nn.functional.instance_norm", instance_norm, ["float32"], slack=8),
    Record("nn.functional.local_response_norm", local_response_norm, ["float32"], slack=4),
]
