from harness import Attribute, Record, args, refused


def orders(make):
    for x in (make(), make(2, 3, layout="reversed"), make(2, 3, 4, 5, layout="channels_last")):
        yield from (args(x), args(x, ambiguity_check=True))
    yield args(make(1, 3), ambiguity_check=[Attribute("contiguous_format")])
    yield refused(make(1, 3), ambiguity_check=True)


def scatters(make):
    # PyTorch's gradient for the input is wrong, so test_where_pytorch_is_wrong.py tests ours.
    yield args(make(3, 4, grad=False), make(2, 2), (2, 2), (5, 1))
    yield args(make(3, 4, grad=False), make(3), (3,), (2,), 4)
    yield refused(make(3, 4), make(1), (3,), (2,))
    yield refused(make(3, 4), make(3), (3,), (0,))
    yield refused(make(3, 4), make(3), (3,), (6,))


RECORDS = [
    Record("Tensor.dim_order", orders, ["float32"]),
    Record(
        "empty_permuted",
        lambda make: [args((2, 3, 4), (2, 0, 1)), args((2, 0, 3), (2, 0, 1)), refused((2, 3), (0, 0))],
        ["float32"],
        observe=lambda x: (x.shape, x.stride()),
    ),
    Record("as_strided_scatter", scatters),
    Record("slice_inverse", lambda make: [args(make(3, 4))], call=lambda x: x[:, 1:].slice_inverse(x, 1, 1)),
    Record(
        "Tensor.resize",
        lambda make: [args(make(2, 3), 3, 2), args(make(2, 3, layout="reversed"), 6), refused(make(2), -1)],
    ),
    Record("Tensor.resize_as", lambda make: [args(make(2, 3), make(6, grad=False)), refused(make(2), make(3))]),
    Record(
        "Tensor.index",
        lambda make: [
            args(make(2, 3, 4), 1, 2),
            args(make(2, 3, 4), [2, 0], [3, 1]),
            args(make(2, 3), -1, slice(2)),
            refused(make(2, 3), [0, 1], [1]),
        ],
    ),
]
