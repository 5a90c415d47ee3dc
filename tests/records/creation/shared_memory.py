from harness import Record, unary

RECORDS = [
    *(Record(f"Tensor.{name}", unary()) for name in ("share_memory_", "is_shared", "is_pinned")),
    Record("Tensor.pin_memory", lambda make: [], answered=False),
]
