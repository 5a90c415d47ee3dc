from harness import Record, args, refused, unary

RECORDS = [
    # PyTorch has no such device. The tests of printing compare the spaces too.
    Record("Tensor.__repr__", unary(), observe=lambda text: "".join(text.split()).replace(",device='numpy'", "")),
    Record("Tensor.__format__", lambda make: [args(make(), ""), args(make(), "8.3f"), refused(make(2), ".3f")]),
    Record("set_printoptions", lambda make: [args(profile="default")], ["float32"]),
]
