from harness import Record, unary

RECORDS = [
    Record("Tensor.untyped_storage", unary(), observe=lambda storage: storage.nbytes()),
    Record("Tensor.data_ptr", unary(), observe=lambda address: address == 0),
]
