"""Covariates that act on a curve, which a model linear in them would leave as confounding."""

from dataclasses import dataclass
from typing import Protocol, Self

from ..data import Layout, Rows
from ..features.curvature import Curvature
from ..features.curves import SCREENED, with_curves
from ..results import Diagnostic
from ..results.wording import in_words, p_equals, plural
from .answer import Answer, Fit
from .rules import Finding, Refit, Safeguard


class HasCovariates(Fit, Protocol):
    @property
    def rows(self) -> Rows: ...

    @property
    def curvature(self) -> Curvature | None:
        """That of the covariates as the user gave them, also after `on`."""

    def on(self, rows: Rows) -> Self:
        """The same estimator on rows with more covariates."""


@dataclass(frozen=True)
class CurvedCovariates(Safeguard[HasCovariates]):
    """Add each covariate's spline, and each product of two, that predicts the outcome or the treatment."""

    name = "curved-covariates"
    source = "Belloni, Chernozhukov and Hansen (2014); Harrell (2015)"

    def choose(self, fit: HasCovariates) -> Refit[HasCovariates] | None:
        rows, found = fit.rows, fit.curvature
        if found is None or not (found.curved or found.products):
            return None
        arms = rows.layout.variable("treatment") if "treatment" in rows.layout.roles else None
        rows_a_fit = (min(arms.counts) if arms and arms.levels else rows.n) / found.design_effect
        larger = with_curves(rows, found.curved, rows_a_fit, found.products, found.for_balance)
        return None if larger is rows else Refit(fit.on(larger), _described(found, larger.layout))

    def check(self, answer: Answer[HasCovariates]) -> Finding | None:
        found, layout = answer.fit.curvature, answer.fit.rows.layout
        if found is None:
            return None
        fitted = any(
            layout.stated_width(role) < layout.width(role) for role in layout.roles if role.endswith("covariates")
        )
        if names := _described(found, layout) if found.curved or found.products else "":
            verdict = f"The data show {names}, which the model {'has' if fitted else 'lacks'}."
        else:
            verdict = f"No covariate shows a curve ({p_equals(found.p_value)})."
        return Finding(Diagnostic("linearity", found.statistic, found.p_value, verdict, bool(names) and not fitted))


def _described(found: Curvature, layout: Layout) -> str:
    screened = sum(part.name == SCREENED for part in layout.owners(*layout.roles))
    further = f", and {plural(screened, 'further term')} found by screening" if screened else ""
    return f"a curve in {in_words(found.names(layout))}{further}"
