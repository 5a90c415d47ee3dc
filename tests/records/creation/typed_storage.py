from harness import Record, args, unary


def facts(storage):
    return storage.tolist(), len(storage), storage.nbytes(), storage.element_size(), storage.dtype


def is_set_to(x):
    return [x.is_set_to(each) for each in (x, x.detach(), x.t(), x[1:], x[:], x.clone())]


RECORDS = [
    Record("Tensor.storage", unary(), observe=facts),
    Record("Tensor.storage_type", unary(), observe=lambda cls: cls.__name__),
    Record("Tensor.const_data_ptr", unary(), call=lambda x: x.const_data_ptr() == x.data_ptr()),
    Record("Tensor.is_set_to", lambda make: [args(make(3, 3))], call=is_set_to),
    Record("is_storage", lambda make: [args(make(2)), args(None)]),
    Record(
        "from_file",
        lambda make: [args(__file__, size=5), args(__file__, False, 0)],
        ["float32"],
        no_gradient="it takes no tensor",
    ),
]
