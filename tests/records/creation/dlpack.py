from harness import Record, unary

from records.creation.interop import arrays

RECORDS = [
    Record("from_dlpack", arrays),
    Record("Tensor.__dlpack__", unary(grad=False), observe=lambda capsule: type(capsule).__name__),
    Record("Tensor.__dlpack_device__", unary(), observe=lambda device: list(map(int, device))),
]
