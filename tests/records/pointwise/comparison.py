from harness import Record, binary

RECORDS = [Record(name, binary()) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
