"""Each distribution, transform and KL rule against PyTorch's, in float64 on the device that compiles nothing."""

import copy
import importlib
import itertools
import pickle
import pkgutil
import re

import pytest
import torch
from harness import agree, assert_same, both_refuse, gradients, in_pytorch, noting

import evenflow

A, B, P = [1.5, 4.5], [2.5, 0.8], [0.3, 0.6]
ROWS = [[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]]
COVARIANCE = [[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]]
FACTOR = [[1.0, 0.5], [0.2, -1.0], [0.3, 0.1]]

# Each is an expression, in which `t` makes a tensor.
CASES = """
Bernoulli(t(P)); Bernoulli(logits=t(A)); Beta(t(A), t(B)); Binomial(7, t(P)); Binomial(90, logits=t(P))
Categorical(t(ROWS)); Categorical(logits=t(ROWS)); Cauchy(t(A), t(B)); Chi2(t(A)); ContinuousBernoulli(t(P))
ContinuousBernoulli(logits=t([-0.2, 3.0])); Dirichlet(t(ROWS) * 6); Exponential(t(A)); FisherSnedecor(t(A), t(B) * 2)
Gamma(t(A), t(B)); GeneralizedPareto(t(A), t(B), t([-0.3, 0.2])); Geometric(t(P)); Gumbel(t(A), t(B))
HalfCauchy(t(A)); HalfNormal(t(A)); Independent(Normal(t(ROWS), 2.0), 1); InverseGamma(t(A), t(B))
Kumaraswamy(t(A), t(B)); LKJCholesky(2, t(A)); LKJCholesky(4, t(A)); Laplace(t(A), t(B)); LogNormal(t(A), t(P))
LogisticNormal(t(ROWS), 0.5); LowRankMultivariateNormal(t(ROWS), t(FACTOR), t(ROWS[0]))
MixtureSameFamily(Categorical(t(ROWS)), Normal(t(ROWS), 2.0))
MixtureSameFamily(Categorical(t(P)), Independent(Normal(t(ROWS), 2.0), 1)); Multinomial(6, t(ROWS))
MultivariateNormal(t(ROWS), t(COVARIANCE)); MultivariateNormal(t(ROWS), precision_matrix=t(COVARIANCE))
MultivariateNormal(t(ROWS[0]), scale_tril=t([COVARIANCE, COVARIANCE]).tril()); NegativeBinomial(t(A), t(P))
Normal(t(A), t(B)); Normal(t(0.5), 2); OneHotCategorical(t(ROWS)); OneHotCategoricalStraightThrough(logits=t(ROWS))
Pareto(t(B), t(A)); Poisson(t(A) * 4); RelaxedBernoulli(t(0.7), t(P)); RelaxedOneHotCategorical(t(0.7), t(ROWS))
StudentT(t(A), t(B), t(P)); Uniform(t(P), t(A)); Uniform(t(P), 0.9); VonMises(t(P), t(B)); Weibull(t(B), t(A))
Wishart(t(A) + 2, t(COVARIANCE))
TransformedDistribution(Normal(t(0.5), 1), [TanhTransform(1), AffineTransform(t(A), -2)])
TransformedDistribution(Normal(t(ROWS), 1), ReshapeTransform((3,), (1, 3)))
""".strip().replace("\n", "; ").split("; ")  # fmt: skip
# PyTorch draws a Wishart sample again if it is *not* singular, and its LKJ samples do not follow its own density.
OWN_SAMPLES = ("Wishart", "LKJCholesky")
# PyTorch approximates the gradients of gamma samples and the Bessel functions.
APPROXIMATE = ("Beta", "Chi2", "Dirichlet", "Fisher", "Gamma", "InverseGamma", "StudentT", "VonMises")


@pytest.fixture(autouse=True)
def float64_in_pytorch():
    """Its `GeneralizedPareto` works only in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def make(library, expression, leaves=None, scale=1):
    def t(values):
        tensor = library.tensor(values, dtype=library.float64, device="numpy" if library is evenflow else "cpu")
        if leaves is not None:
            leaves.append(tensor.requires_grad_())
        return tensor * scale

    return eval(expression, globals() | vars(library.distributions) | vars(library.distributions.constraints), {"t": t})


def ours(tensor):
    return evenflow.tensor(tensor.detach().numpy(), device="numpy")


def test_every_class_has_a_case():
    names = {name for name in torch.distributions.__all__ if name[0].isupper()}
    assert names - set(re.findall(r"\w+", " ".join(CASES + TRANSFORMS))) == {
        "Distribution",
        "ExponentialFamily",
        "Transform",
    }


def test_every_module_of_pytorchs_imports_and_holds_its_classes():
    for module in pkgutil.iter_modules(torch.distributions.__path__):
        mine, theirs = (
            importlib.import_module(f"{each}.distributions.{module.name}") for each in ("evenflow", "torch")
        )
        assert getattr(evenflow.distributions, module.name) is mine
        assert [name for name in theirs.__all__ if not hasattr(mine, name)] == []


@pytest.mark.parametrize("case", CASES)
def test_a_distribution_answers_as_pytorchs(case):
    torch.manual_seed(0)
    point = in_pytorch(lambda library: make(library, case).sample((3,)))
    level = torch.linspace(0.1, 0.8, point.numel(), dtype=torch.float64).view(point.shape)
    questions = "mean mode variance stddev entropy() enumerate_support() enumerate_support(False) log_prob(x) cdf(x)"
    questions += " icdf(u) support.check(x) expand((3,*d.batch_shape)).log_prob(x)"
    if case.startswith("Kumaraswamy"):  # PyTorch's mode is NaN where there is one
        questions = questions.replace(" mode", "")
    if not case.startswith(OWN_SAMPLES):
        questions += " sample() sample((9,2)) rsample((5,)) expand((3,*d.batch_shape)).sample()"

    def ask(library, question):
        library.manual_seed(1)
        x, u = (ours(each) if library is evenflow else each for each in (point, level))
        answer = eval(f"d.{question}", {"d": make(library, case, leaves := []), "x": x, "u": u})
        is_smooth = answer.requires_grad and answer.isfinite().all() and not question.startswith(("mode", "cdf"))
        return [answer.detach(), *(gradients(library, answer, leaves) if is_smooth else [])]

    for question in questions.split():
        with noting(question):
            try:
                want = in_pytorch(lambda library, question=question: ask(library, question))
            except (NotImplementedError, RuntimeError, TypeError):
                assert not question.startswith(("log_prob", "sample"))
                continue
            is_rough = case.startswith(APPROXIMATE) and (question.startswith("rsample") or "VonMises" in case)
            assert_same(ask(evenflow, question), want, 2e4 if is_rough else 10, strides=False)
    mine, theirs = make(evenflow, case), make(torch, case)
    for name in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(mine, name) == getattr(theirs, name)
    assert set(mine.arg_constraints) == set(theirs.arg_constraints)
    assert {each.__name__ for each in type(theirs).__mro__} <= {each.__name__ for each in type(mine).__mro__}
    assert_same(pickle.loads(pickle.dumps(mine)).log_prob(ours(point)), theirs.log_prob(point), 2e4, strides=False)


def test_each_pair_has_pytorchs_divergence_or_none():
    cases = [case for case in CASES if not case.startswith(("Wishart", "Transformed"))]
    made = {
        library: [[make(library, case, scale=s) for case in cases] for s in (1, 0.9)] for library in (torch, evenflow)
    }
    answered = 0
    for i, j in itertools.product(range(len(cases)), repeat=2):

        def divergence(library, i=i, j=j):
            return library.distributions.kl_divergence(made[library][0][i], made[library][1][j])

        with noting(cases[i], cases[j]):
            try:
                want = divergence(torch)
            except NotImplementedError:
                with pytest.raises(NotImplementedError):
                    divergence(evenflow)
            else:
                answered += 1
                got = divergence(evenflow)
                # PyTorch does not broadcast a divergence that is always infinite.
                assert_same(got, want.expand(got.shape) if want.isinf().all() else want, strides=False)
    assert answered > 130


def test_wisharts_of_size_one_diverge_as_gammas_do():
    wisharts = make(evenflow, "kl_divergence(Wishart(t(A), t([[1.0]])), Wishart(t(B), t([[2.0]])))")
    assert_same(wisharts, make(torch, "kl_divergence(Gamma(t(A) / 2, 0.5), Gamma(t(B) / 2, 0.25))"))


TRANSFORMS = """
AbsTransform(); AffineTransform(t(ROWS[0]), -2.0); AffineTransform(1, t(ROWS[0]), 1); CorrCholeskyTransform()
CatTransform([ExpTransform(), SigmoidTransform()], -1, [2, 1]); ExpTransform(); ExpTransform().inv
ComposeTransform([AffineTransform(1, 2), StickBreakingTransform(), ExpTransform()]); ComposeTransform([])
CumulativeDistributionTransform(Normal(t(0.0), 2)); IndependentTransform(ExpTransform(), 2); LowerCholeskyTransform()
PositiveDefiniteTransform(); PowerTransform(t(-1.5)); ReshapeTransform((3, 3), (9,)); SigmoidTransform()
SoftmaxTransform(); SoftplusTransform(); StackTransform([ExpTransform(), TanhTransform(), SigmoidTransform()], 1)
StickBreakingTransform(); TanhTransform(); biject_to(simplex); transform_to(simplex); biject_to(real_vector)
biject_to(interval(1.0, 3.0)); biject_to(less_than(2.0)); biject_to(stack([positive, real, unit_interval], -1))
transform_to(cat([positive, real], -1, [1, 2])); transform_to(positive_definite); transform_to(lower_cholesky)
""".strip().replace("\n", "; ").split("; ")  # fmt: skip


@pytest.mark.parametrize("case", TRANSFORMS)
def test_a_transform_answers_as_pytorchs(case):
    def program(library):
        transform, x = make(library, case), make(library, "t([COVARIANCE] * 2)", leaves := [])
        y = transform(x)
        answers = [y, transform.inv(y), transform.codomain.check(y), transform.domain.check(x)]
        if transform.bijective:
            answers += [transform.log_abs_det_jacobian(x, y), transform.inv.log_abs_det_jacobian(y, x)]
        shapes = [*transform.forward_shape(x.shape), *transform.inverse_shape(y.shape)]
        traits = [transform.domain.event_dim, transform.codomain.event_dim, transform == make(library, case)]
        return answers, gradients(library, answers, leaves), shapes, traits, repr(transform)

    agree(program, strides=False)


def test_a_cached_transform_inverts_its_last_output_exactly():
    transform, x = evenflow.distributions.TanhTransform().with_cache(), evenflow.tensor([50.0], device="numpy")
    assert transform.inv(transform(x)) is x
    assert transform.inv.inv is transform
    assert copy.deepcopy(transform) == transform


def test_constraints_check_as_pytorchs():
    names = [name for name, each in vars(torch.distributions.constraints).items() if name[0] != "_"]
    names = [name for name in names if isinstance(make(torch, name), torch.distributions.constraints.Constraint)]
    names += ["integer_interval(0, 1)", "half_open_interval(0, 1)", "multinomial(1)", "independent(positive, 2)"]
    values = ["t(COVARIANCE)", "t(COVARIANCE).tril()", "t(ROWS)", "t([[1, 0], [0, 1]])", "t([[-1, 0], [0, 0.5]])"]
    for name, value in itertools.product(set(names) - {"dependent"}, values):
        with noting(name, value):
            agree(lambda lib, c=name, v=value: make(lib, f"{c}.check({v}), repr({c}), {c}.is_discrete"), strides=False)


@pytest.mark.parametrize("diag", [-2, -1, 0, 1])
def test_triangles_round_trip(diag):
    utils, matrix = evenflow.distributions.utils, make(evenflow, "t(COVARIANCE)")
    assert utils.vec_to_tril_matrix(utils.tril_matrix_to_vec(matrix, diag), diag).equal(matrix.tril(diag))


@pytest.mark.parametrize(
    "mistake",
    """
Normal(t(0.0), -1); Normal(t(float('nan')), 1); Normal('a', 1); Normal(t(A), 1).log_prob(0.5); Bernoulli()
Normal(t(A), 1).log_prob(t(ROWS)); Bernoulli(t(P), t(P)); Bernoulli(t(P)).log_prob(t(P)); Categorical(t(0.5))
Categorical(t([-1, 2])); Categorical(t(P)).log_prob(t(2)); Uniform(t(A), t(P)); Geometric(t(0.0))
Poisson(t(A)).entropy()
MultivariateNormal(t(A), t([[1, 2], [2, 1]])); MultivariateNormal(t(A)); Independent(Normal(t(A), 1), 2)
Wishart(t(1.0), t(COVARIANCE)); Dirichlet(t(ROWS)).log_prob(t(P)); Categorical(t(P)).rsample(); LogNormal(t(A), 0)
TransformedDistribution(Normal(t(0.0), 1), SoftmaxTransform()); ExpTransform(2); biject_to(boolean); Beta(t(A), -1)
Binomial(t([1, 2]), t(P)).enumerate_support(); MixtureSameFamily(Categorical(t(ROWS)), Normal(t(A), 1))
""".strip().replace("\n", "; ").split("; "),
)  # fmt: skip
def test_a_mistake_is_refused_as_in_pytorch(mistake, monkeypatch):
    # PyTorch's compiler turns validation off for good, and another test may have started it.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    both_refuse(lambda library: make(library, mistake))


def test_validation_can_be_turned_off():
    agree(lambda library: make(library, "Uniform(t(P), 1, validate_args=False).expand((2, 2)).log_prob(t(B))"))


def test_a_users_exponential_family_gets_entropy_and_divergence():
    def program(library):
        class Waiting(library.distributions.ExponentialFamily):
            _mean_carrier_measure = 0
            _natural_params = property(lambda self: (-self.rate,))

            def __init__(self, rate):
                self.rate = rate
                super().__init__(rate.shape, validate_args=False)

            def _log_normalizer(self, x):
                return -(-x).log()

        with pytest.raises(NotImplementedError):
            Waiting(make(library, "t(A)")).expand((2, 2))
        # PyTorch gives such a class no gradients, so its closed forms are the reference.
        family = Waiting if library is evenflow else torch.distributions.Exponential
        p, q = map(family, make(library, "t(A), t(B)", leaves := []))
        answers = [p.entropy(), library.distributions.kl_divergence(p, q)]
        return answers, gradients(library, answers, leaves)

    agree(program)


def test_the_most_specific_registered_rule_wins():
    class Mine(evenflow.distributions.Normal):
        pass

    evenflow.distributions.register_kl(Mine, evenflow.distributions.Normal)(lambda p, q: "mine")
    mine, plain = Mine(*make(evenflow, "t(A), t(B)")), make(evenflow, "Normal(t(A), t(B))")
    assert evenflow.distributions.kl_divergence(mine, mine) == "mine"
    assert evenflow.distributions.kl_divergence(plain, mine).tolist() == [0, 0]


def test_matrix_samples_have_the_right_moments():
    evenflow.manual_seed(0)
    wishart = make(evenflow, "Wishart(t(5.0), t(COVARIANCE))")
    samples = wishart.sample((5000,))
    assert ((samples.mean(0) - wishart.mean).abs() < 4 * wishart.stddev / 5000**0.5).all()
    roots = make(evenflow, "LKJCholesky(4, t(1.5))").sample((5000,))
    # Each correlation has the variance 1 / (2 * concentration + dim - 1).
    variances = evenflow.distributions.utils.tril_matrix_to_vec((roots @ roots.mT).var(0), -1)
    assert variances.tolist() == pytest.approx([1 / 6] * 6, rel=0.06)
