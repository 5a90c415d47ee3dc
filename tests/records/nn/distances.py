from harness import TAIL, Record, args, refused

DTYPES = ["int64", "float16", "float32"]


def pairs(make):
    yield args(make(3, TAIL), make(3, TAIL))
    yield args(make(3, 11, layout="gapped"), make(11), eps=0.5)
    yield args(make.of([[0, 0], [1, 2]]), make(2, 2))
    yield from (args(make(0, 3), make(0, 3)), refused(make(2, 3), make(2, 4)))


def normalize(make):
    yield from (args(make(3, TAIL)), args(make(3, TAIL), 1, -1, 1e3), args(make(), dim=0), args(make(0, 3)))
    yield refused(make(3))


RECORDS = [
    Record("nn.functional.normalize", normalize, DTYPES, slack=2),
    Record("cosine_similarity", pairs, DTYPES, slack=8),
    Record("pairwise_distance", pairs, DTYPES, slack=2),
]
