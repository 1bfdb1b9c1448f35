"""Probability distributions. Each has a module under PyTorch's name, which programs import.

`Distribution` explains `validate_args` and the shapes, and `Transform` explains `cache_size`.
"""

from ctorch.distributions import constraints, kl, transforms, utils
from ctorch.distributions.bernoulli import Bernoulli
from ctorch.distributions.beta import Beta
from ctorch.distributions.binomial import Binomial
from ctorch.distributions.categorical import Categorical
from ctorch.distributions.cauchy import Cauchy
from ctorch.distributions.chi2 import Chi2
from ctorch.distributions.constraint_registry import biject_to, transform_to
from ctorch.distributions.continuous_bernoulli import ContinuousBernoulli
from ctorch.distributions.dirichlet import Dirichlet
from ctorch.distributions.distribution import Distribution
from ctorch.distributions.exp_family import ExponentialFamily
from ctorch.distributions.exponential import Exponential
from ctorch.distributions.fishersnedecor import FisherSnedecor
from ctorch.distributions.gamma import Gamma
from ctorch.distributions.generalized_pareto import GeneralizedPareto
from ctorch.distributions.geometric import Geometric
from ctorch.distributions.gumbel import Gumbel
from ctorch.distributions.half_cauchy import HalfCauchy
from ctorch.distributions.half_normal import HalfNormal
from ctorch.distributions.independent import Independent
from ctorch.distributions.inverse_gamma import InverseGamma
from ctorch.distributions.kl import kl_divergence, register_kl
from ctorch.distributions.kumaraswamy import Kumaraswamy
from ctorch.distributions.laplace import Laplace
from ctorch.distributions.lkj_cholesky import LKJCholesky
from ctorch.distributions.log_normal import LogNormal
from ctorch.distributions.logistic_normal import LogisticNormal
from ctorch.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from ctorch.distributions.mixture_same_family import MixtureSameFamily
from ctorch.distributions.multinomial import Multinomial
from ctorch.distributions.multivariate_normal import MultivariateNormal
from ctorch.distributions.negative_binomial import NegativeBinomial
from ctorch.distributions.normal import Normal
from ctorch.distributions.one_hot_categorical import (
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from ctorch.distributions.pareto import Pareto
from ctorch.distributions.poisson import Poisson
from ctorch.distributions.relaxed_bernoulli import RelaxedBernoulli
from ctorch.distributions.relaxed_categorical import RelaxedOneHotCategorical
from ctorch.distributions.studentT import StudentT
from ctorch.distributions.transformed_distribution import TransformedDistribution
from ctorch.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from ctorch.distributions.uniform import Uniform
from ctorch.distributions.von_mises import VonMises
from ctorch.distributions.weibull import Weibull
from ctorch.distributions.wishart import Wishart

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "ContinuousBernoulli",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "InverseGamma",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "LowerCholeskyTransform",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "biject_to",
    "constraints",
    "identity_transform",
    "kl",
    "kl_divergence",
    "register_kl",
    "transform_to",
    "transforms",
    "utils",
]
