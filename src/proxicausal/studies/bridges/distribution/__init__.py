"""Each arm's whole counterfactual distribution, and quantile effects."""

from .api import proximal_distribution
