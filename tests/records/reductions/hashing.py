from harness import TAIL, Record, args, refused


def hashes(make):
    yield from (args(make(TAIL)), args(make()), args(make(3, 4, layout="gapped"), 0), args(make(0, 3), 1))
    yield args(make(2, 3, 4), (0, -1), keepdim=True)
    yield from (refused(make(0)), refused(make(0, 3), 0), refused(make(3), mode=1))


RECORDS = [Record("hash_tensor", hashes)]
