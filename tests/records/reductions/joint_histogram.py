from harness import TAIL, Record, args, refused


def points(make):
    cloud, weight = make(2, TAIL, 2, grad=False), make(2, TAIL, low=0, grad=False)
    yield from (args(cloud, 3), args(cloud, [2, 5], range=[-4, 4, 0, 9], weight=weight), refused(cloud, [2]))
    yield args(cloud, [make.of([-9, 0, 1], grad=False), make.of([0, 1, 5, 6], grad=False)], density=True)
    yield from (args(make(0, 3, grad=False), 2), refused(make(3, grad=False), 2))


RECORDS = [Record("histogramdd", points, ["int64", "float32", "float64"], no_gradient="it counts")]
