"""Kullback-Leibler divergences.

Most pairs share one rule: the divergence is the mean of `-q.log_prob` under `p`, less the entropy
of `p`. That mean needs only a few moments of `p`, which are tabled by its class.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

import ctorch
from ctorch import Tensor
from ctorch.distributions.bernoulli import Bernoulli
from ctorch.distributions.beta import Beta
from ctorch.distributions.binomial import Binomial
from ctorch.distributions.categorical import Categorical
from ctorch.distributions.cauchy import Cauchy
from ctorch.distributions.continuous_bernoulli import ContinuousBernoulli
from ctorch.distributions.dirichlet import Dirichlet
from ctorch.distributions.distribution import Distribution, _Classes, _Trials
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.distributions.exponential import Exponential
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.geometric import Geometric
from ctorch.distributions.gumbel import Gumbel
from ctorch.distributions.half_cauchy import HalfCauchy
from ctorch.distributions.half_normal import HalfNormal
from ctorch.distributions.independent import Independent
from ctorch.distributions.inverse_gamma import InverseGamma
from ctorch.distributions.laplace import Laplace
from ctorch.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from ctorch.distributions.multivariate_normal import MultivariateNormal
from ctorch.distributions.normal import Normal
from ctorch.distributions.one_hot_categorical import OneHotCategorical
from ctorch.distributions.pareto import Pareto
from ctorch.distributions.poisson import Poisson
from ctorch.distributions.transformed_distribution import TransformedDistribution
from ctorch.distributions.uniform import Uniform
from ctorch.distributions.utils import _log_beta, _sum_rightmost, _whiten
from ctorch.distributions.weibull import Weibull
from ctorch.distributions.wishart import Wishart
from ctorch.nn import functional as F

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator that makes `function(p, q)` the formula that `kl_divergence` uses.

    It serves where `p` is of the class `type_p` and `q` of `type_q`, or of their subclasses.
    """
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl: expected two classes, got {type_p!r} and {type_q!r}")

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`, for each of the batch."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise _unknown(p, q)


def _unknown(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: no formula is known from {type(p).__name__} to {type(q).__name__}; add "
        "one with register_kl, or average p.log_prob(x) - q.log_prob(x) over draws from p"
    )


def _for_pairs(sources: Iterable[type], *targets: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(itertools.product(sources, targets), rule))
        return rule

    return register


def _moment(table: dict[type, Any], p: Distribution, *arguments: Tensor) -> Tensor:
    return next(table[kind] for kind in type(p).__mro__ if kind in table)(p, *arguments)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


# The mean of log(x).
_MEAN_LOG: dict[type, Any] = {
    Beta: lambda p: p.concentration1.digamma() - (p.concentration1 + p.concentration0).digamma(),
    Exponential: lambda p: -p.rate.log() - np.euler_gamma,
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _mean_log_between(p.low.clamp(min=0), p.high.abs()),
}
# The logarithm of the mean of exp(-t * x).
_LOG_LAPLACE_TRANSFORM: dict[type, Any] = {
    Exponential: lambda p, t: -(t / p.rate).log1p(),
    Gamma: lambda p, t: -p.concentration * (t / p.rate).log1p(),
    Gumbel: lambda p, t: (1 + t * p.scale).lgamma() - t * p.loc,
    Normal: lambda p, t: (t * p.scale).square() / 2 - t * p.loc,
    Uniform: lambda p, t: (
        (-(t * (p.low - p.high)).expm1() / (t * (p.high - p.low))).log() - t * p.low
    ),
}
# The mean distance from a point that lies `gap` from the centre.
_MEAN_DISTANCE: dict[type, Any] = {
    Laplace: lambda p, gap: gap.abs() + p.scale * (-gap.abs() / p.scale).exp(),
    Normal: lambda p, gap: (
        gap * (gap / p.scale / math.sqrt(2)).erf()
        + p.scale * math.sqrt(2 / math.pi) * (-(gap / p.scale).square() / 2).exp()
    ),
}
_ON_THE_LINE = (Gumbel, Laplace, Normal)
_CONTINUOUS = (Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform, *_ON_THE_LINE)


def _bounds(distribution: Distribution) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _from_cross_entropy(p: Distribution, q: Distribution, cross_entropy: Tensor) -> Tensor:
    """The divergence, which is infinite where `p` reaches beyond the support of `q`."""
    (low, high), (lowest, highest) = _bounds(p), _bounds(q)
    is_outside = ctorch.as_tensor((low < lowest) | (high > highest), device=cross_entropy.device)
    return ctorch.where(is_outside, math.inf, cross_entropy - p.entropy())


@_for_pairs(_ON_THE_LINE, Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform)
@_for_pairs((Exponential, Gamma, Pareto), Beta, ContinuousBernoulli)
@_for_pairs((Beta, ContinuousBernoulli, Exponential, Gamma), Pareto)
@_for_pairs((Poisson,), Bernoulli, Binomial)
def _beyond_the_support(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(ctorch.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


@_for_pairs(_CONTINUOUS, Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return p.variance / (2 * q.variance) - q._log_prob(p.mean) - p.entropy()


@_for_pairs((Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform), Exponential)
@_for_pairs((Beta, ContinuousBernoulli, Uniform), ContinuousBernoulli)
def _to_linear_exponent(p: Distribution, q: Distribution) -> Tensor:
    return _from_cross_entropy(p, q, -q._log_prob(p.mean))


@_for_pairs((Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform), Uniform)
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _from_cross_entropy(p, q, q.entropy())


@_for_pairs(_MEAN_LOG, Gamma)
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    a = q.concentration
    exponent = (a - 1) * _moment(_MEAN_LOG, p) - q.rate * p.mean
    return _from_cross_entropy(p, q, a.lgamma() - a * q.rate.log() - exponent)


@_for_pairs((Pareto, Uniform), Pareto)
def _to_pareto(p: Distribution, q: Pareto) -> Tensor:
    exponent = q.alpha * q.scale.log() - (q.alpha + 1) * _moment(_MEAN_LOG, p)
    return _from_cross_entropy(p, q, -q.alpha.log() - exponent)


@_for_pairs(_LOG_LAPLACE_TRANSFORM, Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = (_moment(_LOG_LAPLACE_TRANSFORM, p, 1 / q.scale) + q.loc / q.scale).exp()
    return (p.mean - q.loc) / q.scale + tail + q.scale.log() - p.entropy()


@_for_pairs(_MEAN_DISTANCE, Laplace)
def _to_laplace(p: Distribution, q: Laplace) -> Tensor:
    return _moment(_MEAN_DISTANCE, p, p.mean - q.loc) / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Uniform, Beta)
def _uniform_to_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    mirrored = _mean_log_between((1 - p.high).clamp(min=0), (1 - p.low).abs())
    exponent = (a - 1) * _moment(_MEAN_LOG, p) + (b - 1) * mirrored
    return _from_cross_entropy(p, q, _log_beta(a, b) - exponent)


@register_kl(Normal, Normal)
@register_kl(HalfNormal, HalfNormal)
def _between_normals(p: Any, q: Any) -> Tensor:
    gap = (p.mode - q.mode) / q.scale
    ratio = p.scale / q.scale
    return (gap.square() + ratio.square() - 1) / 2 - ratio.log()


@register_kl(Cauchy, Cauchy)
def _between_cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.loc - q.loc).square() + (p.scale - q.scale).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(Weibull, Weibull)
def _between_weibulls(p: Weibull, q: Weibull) -> Tensor:
    """The logarithm of a Weibull variable is a mirrored Gumbel one."""
    first, second = (Gumbel(-each.scale.log(), 1 / each.concentration, False) for each in (p, q))
    return kl_divergence(first, second)


@register_kl(Dirichlet, Dirichlet)
def _between_dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    return p._cross_entropy(q) - p.entropy()


@register_kl(Beta, Beta)
def _between_betas(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._dirichlet, q._dirichlet)


@register_kl(HalfCauchy, HalfCauchy)
@register_kl(InverseGamma, InverseGamma)
def _between_bases(p: Any, q: Any) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


def _weighted(probs: Tensor, log_ratio: Tensor, is_impossible: Tensor) -> Tensor:
    """One outcome's part of a divergence. It has none if `p` never gives it."""
    finite = probs * ctorch.where((probs == 0) | is_impossible, 0.0, log_ratio)
    return ctorch.where((probs > 0) & is_impossible, math.inf, finite)


def _rules_out(q: _Classes | _Trials, probs: Tensor, log_probs: Tensor) -> Tensor:
    """Where `q` never gives an outcome. Logits tell that exactly, also where `probs` underflow."""
    return probs == 0 if q._given == "probs" else log_probs == -math.inf


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _between_classes(p: _Classes, q: _Classes) -> Tensor:
    return _weighted(p.probs, p.logits - q.logits, _rules_out(q, q.probs, q.logits)).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _between_trials(p: _Trials, q: _Trials) -> Tensor:
    success, failure = F.logsigmoid(q.logits), F.logsigmoid(-q.logits)
    return _weighted(
        p.probs, F.logsigmoid(p.logits) - success, _rules_out(q, q.probs, success)
    ) + _weighted(
        1 - p.probs, F.logsigmoid(-p.logits) - failure, _rules_out(q, 1 - q.probs, failure)
    )


@register_kl(Binomial, Binomial)
def _between_binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q)
    return ctorch.where(
        p.total_count > q.total_count, math.inf, p.total_count * _between_trials(p, q)
    )


@register_kl(Geometric, Geometric)
def _between_geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _between_trials(p, q) / p.probs


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(Poisson, Poisson)
def _between_poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@_for_pairs(
    (MultivariateNormal, LowRankMultivariateNormal), MultivariateNormal, LowRankMultivariateNormal
)
def _between_normal_vectors(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: the event shapes {p.event_shape} and {q.event_shape} differ"
        )
    if isinstance(p, LowRankMultivariateNormal) and isinstance(q, LowRankMultivariateNormal):
        common = (q._correction @ p.cov_factor).square().sum((-2, -1))
        own = p.variance / q.cov_diag - q._correction.square().sum(-2) * p.cov_diag
        trace = own.sum(-1) - common
    else:
        trace = _whiten(q.scale_tril, p.scale_tril).square().sum((-2, -1))
    return trace / 2 - q._log_prob(p.mean) - p.entropy()


@register_kl(Wishart, Wishart)
def _between_wisharts(p: Wishart, q: Wishart) -> Tensor:
    return p._cross_entropy(q) - p.entropy()


@register_kl(Independent, Independent)
def _between_independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _between_transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _within_a_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q) or not hasattr(p, "_natural_params"):
        raise _unknown(p, q)
    return p._expected_exponent(p) - p._expected_exponent(q)
