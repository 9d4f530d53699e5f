"""One question put to one table, and each method's answer to it."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats

import proxicausal as pc

# Small trees and slow learning, since most of the tables have a few hundred rows.
BOOSTING = {"n_estimators": 100, "learning_rate": 0.05, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
FOLDS = 5
# Standard errors on each side of a 95% interval.
CRITICAL = stats.norm.ppf(0.975)


@dataclass(frozen=True)
class Answer:
    """An estimate and its 95% set. A refusal has no estimate, and rules nothing out."""

    estimate: float = math.nan
    pieces: Sequence[tuple[float, float]] = ((-math.inf, math.inf),)

    @property
    def usable(self):
        return len(self.pieces) > 0 and bool(np.isfinite(self.pieces).all())

    @property
    def width(self):
        return self.pieces[-1][1] - self.pieces[0][0]

    def holds(self, value):
        return any(low <= value <= high for low, high in self.pieces)


@dataclass(frozen=True)
class Analysis:
    """A table with its roles, and the right answer.

    Attributes:
        time: The dates of a series. Regression and the peer cluster it by quarter.
        hidden: The confounder, where it is known. No method is given it.
    """

    table: pd.DataFrame
    truth: float
    outcome: str
    treatment: str
    covariates: Sequence[str]
    treatment_proxies: Sequence[str] = ()
    outcome_proxies: Sequence[str] = ()
    estimand: str = "ate"
    time: str | None = None
    hidden: str | None = None

    @property
    def everything(self):
        """The covariates and the proxies, with indicators for categories."""
        columns = [*self.covariates, *self.treatment_proxies, *self.outcome_proxies]
        return pd.get_dummies(self.table[columns], drop_first=True).to_numpy(float)

    @property
    def has_arms(self):
        return self.table[self.treatment].nunique() == 2

    @property
    def clusters(self):
        return None if self.time is None else pd.factorize(self.table[self.time].dt.to_period("Q"))[0]

    def fit(self):
        roles = ("outcome", "treatment", "covariates", "treatment_proxies", "outcome_proxies", "estimand", "time")
        return pc.proximal(self.table, **{role: getattr(self, role) for role in roles})


@dataclass(frozen=True)
class Case:
    """Analyses of one study that count as one case.

    Attributes:
        analyses: Makes them, from a seed.
        defensible: Whether the subject gives reason to trust the proxies. It is settled before any answer is seen.
        known: The answer is known from an experiment or from the order of events, and is not just a published one.
        digits: The decimals to print.
    """

    name: str
    analyses: Callable[[int], Iterable[Analysis]]
    defensible: bool = True
    known: bool = True
    digits: int = 0


def ordinary(analysis):
    """Least squares on everything, with slopes for each arm. The variance includes the noise of the averaging."""
    treatment, others = analysis.table[analysis.treatment].to_numpy(float), analysis.everything
    target = others[treatment == 1] if analysis.estimand == "att" else others
    centred = others - target.mean(axis=0)
    products = [treatment[:, None] * centred] if analysis.has_arms else []
    design = np.column_stack([treatment, np.ones(len(treatment)), centred, *products])
    model, groups = sm.OLS(analysis.table[analysis.outcome].to_numpy(float), design), analysis.clusters
    fit = model.fit(cov_type="HC1") if groups is None else model.fit(cov_type="cluster", cov_kwds={"groups": groups})
    averaging = np.var(target @ fit.params[-target.shape[1] :]) / len(target) if analysis.has_arms else 0.0
    margin = CRITICAL * math.sqrt(fit.bse[0] ** 2 + averaging)
    return Answer(fit.params[0], [(fit.params[0] - margin, fit.params[0] + margin)])


def unhidden(analysis):
    """Ordinary adjustment with the hidden column too, whose error is noise alone."""
    return ordinary(replace(analysis, covariates=[*analysis.covariates, analysis.hidden]))


def boosted(analysis):
    """DoubleML with LightGBM on everything: doubly robust for two arms, and partially linear for a dose."""
    import doubleml
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.model_selection import GroupKFold, KFold

    outcome, treatment = (analysis.table[name].to_numpy(float) for name in (analysis.outcome, analysis.treatment))
    groups = analysis.clusters
    data = doubleml.DoubleMLData.from_arrays(analysis.everything, outcome, treatment, cluster_vars=groups)
    if analysis.has_arms:
        score = {"ate": "ATE", "att": "ATTE"}[analysis.estimand]
        model = doubleml.DoubleMLIRM(data, LGBMRegressor(**BOOSTING), LGBMClassifier(**BOOSTING), score=score)
    else:
        model = doubleml.DoubleMLPLR(data, LGBMRegressor(**BOOSTING), LGBMRegressor(**BOOSTING))
    # DoubleML's own folds come from the global generator.
    if groups is None:
        model.set_sample_splitting(list(KFold(FOLDS, shuffle=True, random_state=0).split(outcome)))
    else:
        folds = list(GroupKFold(FOLDS, shuffle=True, random_state=0).split(outcome, groups=groups))
        model.set_sample_splitting([folds], [[tuple([np.unique(groups[part])] for part in fold) for fold in folds]])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The estimated nu2")  # of its sensitivity analysis, which is not used
        model.fit()
    return Answer(model.coef[0], [tuple(model.confint().iloc[0])])


def defaults(analysis):
    try:
        fit = analysis.fit()
    except pc.NotIdentifiedError:
        return Answer()
    return Answer(fit.effects[0].inference.estimate, tuple(fit.confidence_set))
