from harness import Record, unary

RECORDS = [Record("Tensor.is_pinned", unary()), Record("Tensor.pin_memory", lambda make: [], answered=False)]
