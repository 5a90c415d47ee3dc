import torch
from harness import Record, args, refused, unary

RECORDS = [
    Record("Tensor.output_nr", lambda make: [args(make(3))], call=lambda x: (x.output_nr, x.unbind()[2].output_nr)),
    Record(
        "Tensor.module_load",
        lambda make: [args(make(2, 3, grad=False), make(3), assign) for assign in (False, True)],
        no_gradient="the result is detached",
    ),
    Record("is_distributed", unary()),
    Record(
        "Tensor.record_stream",
        lambda make: [refused(make(2))],
        ["float32"],
        answered=False,
        call=lambda x: x.record_stream(torch.Stream()),
    ),
    Record("thread_safe_generator", lambda make: [args()], ["float32"]),
]
