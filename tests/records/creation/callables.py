from harness import Record, args, refused

REFUSES_GRAD = "it refuses a tensor that requires grad"

RECORDS = [
    Record(
        "Tensor.apply_",
        lambda make: [*(args(x, abs) for x in make.varied()), refused(make(2), lambda value: None)],
        no_gradient=REFUSES_GRAD,
    ),
    Record(
        "Tensor.map_",
        lambda make: [args(make(2, 3), make(3), max), refused(make(3), make(2, 3), max)],
        no_gradient=REFUSES_GRAD,
    ),
    Record("Tensor.map2_", lambda make: [args(make(2, 3), make(3), make(2, 1), min)], no_gradient=REFUSES_GRAD),
]
