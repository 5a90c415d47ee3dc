from harness import Record, unary

RECORDS = [Record(f"Tensor.{name}", unary()) for name in ("share_memory_", "is_shared")]
