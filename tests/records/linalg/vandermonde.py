from harness import Record, args, refused

RECORDS = [
    Record("linalg.vander", lambda make: [args(make(2, 3)), args(make(4), N=2), args(make(), N=3), refused(make(1))]),
    Record(
        "vander",
        lambda make: [
            args(make(3, grad=False)),
            args(make(4, grad=False), 2, True),
            args(make(2, grad=False), 0),
            refused(make(2, 2)),
        ],
        no_gradient="PyTorch's fails on an in-place write of its own",
    ),
]
