from harness import TAIL, Record, args, refused

DTYPES = ["int64", "float16", "float32"]
PROBABILITIES = {"low": 0.01, "high": 0.99}


def record(name, *more, inputs=None, targets=None, dtypes=DTYPES, bad=(), scalars=True):
    """Each of `more` makes the keywords of a further sample, and `bad` lists keywords that are refused."""

    def samples(make):
        def pair(*shape, **options):
            return make(*shape, **(inputs or {}), **options), make(*shape, **(targets or {}))

        yield args(*pair(TAIL), reduction="none")
        if make.dtype == "float32":
            yield args(*pair()).refused_if(not scalars)
            yield from (args(*pair(0, 3), reduction="sum"), args(*pair(3, 11, layout="gapped")))
            yield refused(*pair(TAIL), reduction="most")
            yield refused(pair(2)[0], pair(3)[1])
            yield from (args(*pair(TAIL), **keywords(make)) for keywords in more)
            yield from (refused(*pair(TAIL), **keywords) for keywords in bad)

    return Record(f"nn.functional.{name}", samples, dtypes, slack=8)


def weighted(make):
    return {"weight": make(TAIL, low=0.5, grad=False)}


def legacy(make):
    return {"size_average": False}


def gaussian(make):
    for shape in ((3, 11), (3, 1), (3,)):
        yield args(make(3, 11), make(3, 11), make(*shape, low=0.1), full=True, eps=1.0)
    yield args(make(3, 11), make(3, 11), 0.5, reduction="none")
    yield from (refused(make(3, 11), make(3, 11), variance) for variance in (make(11, low=0.1), -0.5))


RECORDS = [
    record("mse_loss", weighted, legacy),
    record("l1_loss", weighted),
    record("huber_loss", weighted, lambda _: {"delta": 5.0}, bad=[{"delta": 0.0}]),
    record("smooth_l1_loss", *(lambda _, beta=beta: {"beta": beta} for beta in (0.0, 5.0)), bad=[{"beta": -1.0}]),
    record("binary_cross_entropy", weighted, inputs=PROBABILITIES, targets=PROBABILITIES, dtypes=["int64", "float32"]),
    record(
        "binary_cross_entropy_with_logits",
        weighted,
        lambda make: {"pos_weight": make(TAIL, low=0.5, grad=False)},
        targets=PROBABILITIES,
        dtypes=["int64", "float32"],
    ),
    record("soft_margin_loss", targets={"grad": False, "low": -1, "high": 1}),
    record("multilabel_soft_margin_loss", weighted, targets=PROBABILITIES, scalars=False),
    record("kl_div", lambda _: {"reduction": "batchmean"}, lambda _: {"log_target": True}, targets=PROBABILITIES),
    record("poisson_nll_loss", lambda _: {"log_input": False, "full": True}, inputs={"low": 0.1}, targets={"low": 0.1}),
    Record("nn.functional.gaussian_nll_loss", gaussian, ["float32"], slack=4),
]
