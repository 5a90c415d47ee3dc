from harness import FLOATS, Record, args, refused


def batch_norm(make):
    def running():
        return make(3, grad=False), make(3, low=1, grad=False)

    for training in (True, False):
        yield args(make(4, 3), *running(), make(3), make(3), training)
        yield args(make(2, 3, 5, 9), *running(), None, None, training, 0.3, 0.01)
        yield args(make(2, 3, 4, 5, layout="channels_last"), *running(), make(3), make(3), training)
        yield args(make(2, 3, 11, layout="gapped"), None, None, make(3), None, training).refused_if(not training)
        yield args(make(1, 3), *running(), training=training).refused_if(training)
    yield refused(make(4, 2), *running())


RECORDS = [Record("nn.functional.batch_norm", batch_norm, FLOATS, slack=8, widen_halves=True)]
