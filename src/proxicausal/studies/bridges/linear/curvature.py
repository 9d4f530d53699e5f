"""Covariates that act on a curve, which a bridge linear in them would leave as confounding."""

from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, Polynomial, Role, Rows, Variable, without_copies
from ....inference.intervals import chi2_tail
from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.wording import in_words, p_equals
from ....safeguards import Answer, Finding, Safeguard, Union
from .design import LinearBridge
from .fit import LinearFit

# A covariate is given a curve when it needs one at this level, allowing for how many were tried.
CURVATURE_LEVEL = 0.01
# A bias of this many standard errors costs a 95% interval one point of coverage.
HARMLESS_SHIFT = 0.3


@dataclass(frozen=True)
class Curvature:
    """Score tests that the bridge's residual is unrelated to each covariate's square and cube.

    Attributes:
        statistic, p_value: The largest χ² of any covariate, and its Bonferroni p-value.
        curved: The covariates that fail.
    """

    statistic: float
    p_value: float
    curved: tuple[Polynomial, ...]

    @classmethod
    def of(cls, rows: Rows, bridge: LinearBridge) -> "Curvature | None":
        """`None` where no covariate is a plain number with more than two values."""
        parts = [part for part, _ in rows.layout.parts["covariates"] if isinstance(part, Variable)]
        candidates = [Polynomial(part) for part in parts if not part.levels and not part.two_valued]
        if not candidates:
            return None

        def scores(block: Block) -> Array:
            columns = {each.variable.name: block.column(each.variable.name) for each in candidates}
            out = np.empty((len(candidates), 2, len(block)))
            for each, pair in zip(candidates, out, strict=True):
                each.encode(columns, pair, (0, 1))
            out *= block.values("outcome") - bridge(block)
            return out.reshape(-1, len(block)).T

        sandwich = rows.sandwich(scores, width=2 * len(candidates))
        variances = np.maximum(np.diag(sandwich.covariance), np.finfo(float).tiny)
        statistics = (sandwich.mean**2 / variances).reshape(-1, 2).max(axis=1).tolist()
        p_values = [min(1.0, 2 * len(candidates) * chi2_tail(statistic, 1)) for statistic in statistics]
        curved = tuple(each for each, p in zip(candidates, p_values, strict=True) if p < CURVATURE_LEVEL)
        return cls(max(statistics), min(p_values), curved)

    def added_to(self, rows: Rows) -> Rows:
        roles = {**rows.layout.roles, "covariates": rows.layout.roles["covariates"] + self.curved}
        return without_copies(
            replace(rows, layout=replace(rows.layout, roles=roles)), {"covariates": Role.covariates(None)}
        )


@dataclass(frozen=True)
class CurvedCovariates(Safeguard[LinearFit]):
    """Where a cubic in some covariates moves an estimate, the sets also hold the answer with it."""

    name = "curved-covariates"
    source = "Ramsey (1969)"

    def check(self, answer: Answer[LinearFit]) -> Finding | None:
        fit = answer.fit
        found = Curvature.of(fit.rows, LinearBridge.of(fit.design, fit.model))
        if found is None:
            return None
        names, trigger = in_words([each.variable.name for each in found.curved]), p_equals(found.p_value)
        verdict = (
            f"The outcome is not linear in {names}" if names else "No covariate shows a curve that the bridge misses"
        )
        diagnostic = Diagnostic("linearity", found.statistic, found.p_value, f"{verdict} ({trigger}).")
        if not names:
            return Finding(diagnostic)

        def curved() -> list[LinearFit]:
            question = replace(fit.question, safeguards=f"no-{self.name}")
            other = fit.method.answer(found.added_to(fit.rows), question)  # type: ignore[attr-defined]
            own, others = (fit.estimand.effects(each.averages.means(each.estimates)) for each in (fit, other.fit))
            matters = any(
                abs(first.inference.estimate - second.inference.estimate) > HARMLESS_SHIFT * first.inference.std_error
                for first, second in zip(own, others, strict=True)
            )
            return [other.fit, *other.rivals] if matters else []

        return Finding(replace(diagnostic, concern=True), Union(curved), trigger, "The intervals allow for a cubic.")
