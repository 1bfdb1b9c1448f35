"""Every distribution, transform and divergence against PyTorch's, and the draws against SciPy."""

import itertools
import re

import numpy as np
import pytest
import torch
from scipy import stats

import ctorch
from ctorch import distributions as D

pytestmark = pytest.mark.filterwarnings("ignore:Singular sample", "ignore:Low df values")

A, B, P = [0.7, 2.5, 6.0], [[1.3], [4.5]], [0.2, 0.55, 0.9]
MATRIX = [[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 1.5]]
TALL = [[0.5, -1.0], [0.2, 0.3], [1.0, 0.1]]

# Each takes a framework's `distributions`, and a function that makes a parameter of some values.
MAKERS = {
    **{
        name: lambda d, t, name=name: getattr(d, name)(t(A), t(B))
        for name in (
            *("Beta", "Cauchy", "FisherSnedecor", "Gamma", "Gumbel", "InverseGamma", "Kumaraswamy"),
            *("Laplace", "LogNormal", "LogisticNormal", "Normal", "Pareto", "VonMises", "Weibull"),
        )
    },
    **{
        name: lambda d, t, name=name: getattr(d, name)(t(A))
        for name in ("Chi2", "Dirichlet", "Exponential", "HalfCauchy", "HalfNormal", "Poisson")
    },
    **{
        f"{name} from {given}": lambda d, t, name=name, given=given, first=first: getattr(d, name)(
            *[t(each).detach() if isinstance(each, float) else each for each in first],
            **{given: t(P)},
        )
        for name, *first in (
            *[[each] for each in ("Bernoulli", "Categorical", "ContinuousBernoulli", "Geometric")],
            *(["OneHotCategorical"], ["Binomial", 7], ["Multinomial", 5], ["NegativeBinomial", 3]),
            *(["RelaxedBernoulli", 2.0], ["RelaxedOneHotCategorical", 2.0]),
        )
        for given in ("probs", "logits")
    },
    **{
        f"MultivariateNormal from {given}": lambda d, t, given=given: d.MultivariateNormal(
            t([A, P]), **{given: t(MATRIX).tril() if given == "scale_tril" else t(MATRIX)}
        )
        for given in ("covariance_matrix", "precision_matrix", "scale_tril")
    },
    "LowRank": lambda d, t: d.LowRankMultivariateNormal(t([A, P]), t(TALL), t(A)),
    "Wishart": lambda d, t: d.Wishart(t([4.5, 6.0]), t(MATRIX)),
    "LKJCholesky": lambda d, t: d.LKJCholesky(4, t(A)),
    "Uniform": lambda d, t: d.Uniform(t(P) / 4, t(B) / 5),
    "StudentT": lambda d, t: d.StudentT(t(A), t(B), t(P)),
    "GeneralizedPareto": lambda d, t: d.GeneralizedPareto(t(A), t(B), t([-0.3, 0.2, 1.5])),
    "Independent": lambda d, t: d.Independent(d.Normal(t(A), t(B)), 1),
    "Mixture": lambda d, t: d.MixtureSameFamily(d.Categorical(t([P, A])), d.Normal(t(A), t(B))),
    "Squashed": lambda d, t: d.TransformedDistribution(
        d.Normal(t(P), t(B) / 9), [d.TanhTransform(), d.AffineTransform(t(A), -2.0)]
    ),
}


@pytest.fixture(autouse=True)
def _pytorch_in_float64():
    """Its GeneralizedPareto compares parameters with a constant of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def made(framework, name, factor=1.0):
    leaves = []

    def parameter(values):
        leaves.append(framework.tensor(values, dtype=framework.float64, requires_grad=True))
        return leaves[-1] * factor

    return MAKERS[name](framework.distributions, parameter), leaves


def assert_same(ours, theirs, tolerance=1e-6):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.detach(), theirs.detach(), rtol=tolerance, atol=tolerance)


def assert_same_gradients(ours, our_leaves, theirs, their_leaves):
    if theirs.requires_grad and theirs.isfinite().all():
        options = {"materialize_grads": True, "retain_graph": True}
        found = ctorch.autograd.grad(ours.sum(), our_leaves, **options)
        wanted = torch.autograd.grad(theirs.sum(), their_leaves, **options)
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, tolerance=1e-5)


@pytest.mark.parametrize("name", MAKERS)
def test_a_distribution_matches_pytorch(name):
    (ours, our_leaves), (theirs, their_leaves) = made(ctorch, name), made(torch, name)
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert ours.has_rsample == theirs.has_rsample
    value = ours.sample((4,))
    assert value.shape == theirs.sample((4,)).shape and not value.requires_grad

    def level(T):
        return T.tensor(0.3, dtype=T.float64)

    questions = {
        **{each: lambda d, T, each=each: getattr(d, each) for each in ("mean", "mode", "variance")},
        "entropy": lambda d, T: d.entropy(),
        "log_prob": lambda d, T: d.log_prob(T.tensor(value.numpy())),
        "cdf": lambda d, T: d.cdf(T.tensor(value.numpy())).detach(),
        "icdf": lambda d, T: d.icdf(level(T)),
        "support": lambda d, T: d.enumerate_support(),
        "expand": lambda d, T: d.expand((4, *d.batch_shape)).log_prob(T.tensor(value.numpy())),
    }
    for question, ask in questions.items():
        if (name, question) == ("Kumaraswamy", "mode"):  # PyTorch's is wrong
            continue
        try:
            wanted = ask(theirs, torch)
        except NotImplementedError:
            continue
        found = ask(ours, ctorch)
        assert_same(found, wanted)
        if question != "mode":
            assert_same_gradients(found, our_leaves, wanted, their_leaves)
    assert ours.expand((5, *ours.batch_shape)).sample().shape == (5, *value.shape[1:])


def test_every_divergence_that_pytorch_has_matches():
    names = [name for name in MAKERS if not re.search("logits|_matrix|Wishart", name)]
    sources = {T: {name: made(T, name) for name in names} for T in (ctorch, torch)}
    targets = {T: {name: made(T, name, 0.8) for name in names} for T in (ctorch, torch)}
    compared = 0
    for pair in itertools.product(names, repeat=2):
        results = []
        for T in (torch, ctorch):
            (p, p_leaves), (q, q_leaves) = sources[T][pair[0]], targets[T][pair[1]]
            try:
                results.append((T.distributions.kl_divergence(p, q), p_leaves + q_leaves))
            except (NotImplementedError, IndexError):
                assert T is torch, pair
                break
        else:
            (wanted, their_leaves), (found, our_leaves) = results
            wanted = wanted.expand(found.shape)
            np.testing.assert_allclose(found.detach(), wanted.detach(), 1e-5, 1e-5, err_msg=pair)
            assert_same_gradients(found, our_leaves, wanted, their_leaves)
            compared += 1
    assert compared > 85


def test_the_divergence_of_wisharts_is_the_mean_log_ratio():
    """PyTorch's formula is wrong where the degrees of freedom differ."""
    covariance = ctorch.tensor(MATRIX, dtype=ctorch.float64)
    p, q = D.Wishart(4.5, covariance), D.Wishart(3.6, 0.8 * covariance)
    draws = p.sample((20_000,))
    assert abs((p.log_prob(draws) - q.log_prob(draws)).mean() - D.kl_divergence(p, q)) < 0.04


CONTINUOUS = [
    *((D.Gamma(a, 2.0), stats.gamma(a, scale=0.5)) for a in (0.2, 1.0, 40.0)),
    *((D.VonMises(0.0, k), stats.vonmises(k)) for k in (1e-3, 2.0, 1e5)),
    (D.Beta(0.4, 3.0), stats.beta(0.4, 3)),
    (D.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    (D.Exponential(2.0), stats.expon(scale=0.5)),
    (D.FisherSnedecor(3.0, 7.0), stats.f(3, 7)),
    (D.GeneralizedPareto(1.0, 2.0, 0.0), stats.genpareto(0, 1, 2)),
    (D.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
    (D.HalfNormal(2.0), stats.halfnorm(scale=2)),
    (D.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
    (D.Laplace(1.0, 2.0), stats.laplace(1, 2)),
    (D.LogNormal(0.0, 0.5), stats.lognorm(0.5)),
    (D.Pareto(2.0, 3.0), stats.pareto(3, scale=2)),
    (D.StudentT(2.5, 1.0, 2.0), stats.t(2.5, 1, 2)),
    (D.Weibull(2.0, 0.7), stats.weibull_min(0.7, scale=2)),
]
DISCRETE = [
    *((D.Binomial(n, p), stats.binom(n, p)) for n, p in ((9, 0.3), (40, 0.7), (10**6, 0.2))),
    (D.Geometric(0.2), stats.geom(0.2, loc=-1)),
    (D.NegativeBinomial(4, 0.7), stats.nbinom(4, 0.3)),
    (D.Poisson(30.0), stats.poisson(30)),
    (D.Categorical(ctorch.tensor([1.0, 2.0, 1.0])), stats.binom(2, 0.5)),
]


@pytest.mark.parametrize(("ours", "theirs"), CONTINUOUS + DISCRETE, ids=lambda x: type(x).__name__)
def test_draws_follow_the_distribution(ours, theirs):
    draws = ours.sample((20_000,)).double().numpy()
    levels = theirs.cdf(draws)
    if ours.support.is_discrete:  # spreading each count over its step makes the levels uniform
        levels -= np.random.default_rng(0).random(len(draws)) * theirs.pmf(draws)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


def test_matrix_draws_have_the_right_moments():
    covariance = ctorch.tensor(MATRIX)
    draws = D.MultivariateNormal(ctorch.zeros(3), covariance).sample((40_000,))
    np.testing.assert_allclose(np.cov(draws.numpy().T), MATRIX, atol=0.05)
    np.testing.assert_allclose(
        D.Wishart(5, covariance).sample((9000,)).mean(0) / 5, MATRIX, atol=0.05
    )
    factors = D.LKJCholesky(4, 2.0).sample((9000,))
    correlations = (factors @ factors.mT)[:, 3, 1].numpy()
    assert stats.kstest(correlations, stats.beta(3, 3, -1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.float64])
def test_a_gamma_draw_has_the_gradient_of_its_quantile(dtype):
    shapes = ctorch.logspace(-0.7, 3, 200, dtype=dtype, requires_grad=True)
    draws = D.Gamma(shapes, 1.0).rsample()
    a = shapes.detach().double().numpy()
    levels, step = stats.gamma.cdf(draws.detach().double().numpy(), a), 1e-5 * a
    wanted = (stats.gamma.ppf(levels, a + step) - stats.gamma.ppf(levels, a - step)) / (2 * step)
    np.testing.assert_allclose(ctorch.grad(draws.sum(), shapes)[0], wanted, rtol=2e-4)


def test_tiny_concentrations_give_probabilities_and_finite_gradients():
    concentration = ctorch.full((500, 3), 1e-4, requires_grad=True)
    draws = D.Dirichlet(concentration).rsample()
    assert D.constraints.simplex.check(draws).all()
    assert ctorch.grad(draws[:, 0].sum(), concentration)[0].isfinite().all()


def test_masked_classes_have_finite_entropy_and_divergence():
    logits = ctorch.tensor([0.0, -ctorch.inf, 1.0, 2.0], requires_grad=True)
    p, q = D.Categorical(logits=logits), D.Categorical(logits=ctorch.tensor([0.0, 0.0, -200, 0]))
    loss = p.entropy() + D.kl_divergence(p, q)
    assert loss.isfinite() and ctorch.grad(loss, logits)[0].isfinite().all()
    assert D.kl_divergence(q, p) == ctorch.inf


TRANSFORMS = {
    **{
        name: lambda d, name=name: getattr(d, f"{name}Transform")()
        for name in ("Exp", "Sigmoid", "Softplus", "Tanh", "StickBreaking", "CorrCholesky")
    },
    "affine": lambda d: d.AffineTransform(1.0, -2.0, event_dim=1),
    "reshape": lambda d: d.ReshapeTransform((3, 3), (9,)),
    "chain": lambda d: d.ComposeTransform(
        [d.ExpTransform(), d.PowerTransform(2.0), d.StickBreakingTransform()]
    ),
    "cat": lambda d: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    "stack": lambda d: d.StackTransform([d.ExpTransform(), d.TanhTransform()]),
    "interval": lambda d: d.biject_to(d.constraints.independent(d.constraints.interval(1, 4), 2)),
    "below": lambda d: d.biject_to(d.constraints.less_than(2.0)),
    "definite": lambda d: d.transform_to(d.constraints.positive_definite),
    "simplex": lambda d: d.transform_to(d.constraints.simplex),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_matches_pytorch(name):
    values = np.random.default_rng(0).uniform(-1, 1, (2, 3, 3))
    ours, theirs = TRANSFORMS[name](D), TRANSFORMS[name](torch.distributions)
    x, their_x = ctorch.tensor(values), torch.tensor(values)
    y, their_y = ours(x), theirs(their_x)
    assert_same(y, their_y)
    assert_same(ours.inv(y), theirs.inv(their_y))
    assert ours.codomain.check(y).all() and ours.domain.event_dim == theirs.domain.event_dim
    assert ours.forward_shape(x.shape) == y.shape and ours.inverse_shape(y.shape) == x.shape
    assert ours == TRANSFORMS[name](D) and ours.bijective == theirs.bijective
    if ours.bijective:
        assert_same(ours.log_abs_det_jacobian(x, y), theirs.log_abs_det_jacobian(their_x, their_y))


def test_a_cache_inverts_a_saturated_result_exactly():
    squash, x = D.TanhTransform(cache_size=1), ctorch.tensor([30.0])
    assert squash.inv(squash(x)) is x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0.0, -1.0), "parameter scale"),
        (lambda: D.Normal(ctorch.nan, 1.0), "parameter loc"),
        (lambda: D.Uniform(1.0, 0.0), "parameter low"),
        (lambda: D.Bernoulli(0.5, 0.5), "exactly one of probs, logits"),
        (lambda: D.Beta(1.0, 1.0).log_prob(ctorch.tensor(2.0)), "the value"),
        (lambda: D.Normal(ctorch.zeros(3), 1.0).log_prob(ctorch.zeros(2)), "does not fit"),
        (lambda: D.MultivariateNormal(ctorch.zeros(2), -ctorch.eye(2)), "covariance_matrix"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_gamma_draw_refuses_a_second_derivative_in_its_shape_only():
    shape, rate = (ctorch.tensor(2.0, requires_grad=True) for _ in range(2))
    draw = D.Gamma(shape, rate).rsample()
    (slope,) = ctorch.autograd.grad(draw, shape, create_graph=True)
    (mixed,) = ctorch.autograd.grad(slope, rate, retain_graph=True)
    assert mixed.item() == pytest.approx(-slope.item() / 2)
    with pytest.raises(NotImplementedError, match="second derivative"):
        ctorch.autograd.grad(slope, shape)
