"""The two linear methods."""

from dataclasses import dataclass

from ....data import Rows
from ....equations.iv import ChiSquare, rank_tests
from ....errors import DataError, NotIdentifiedError
from ....results import Result
from ....results.wording import plural
from ..question import BridgeMethod, Question
from . import verdicts
from .analysis import Analysis
from .averages import Averages, populations_for
from .curvature import Curvature
from .design import Design, LinearBridge

# A hidden factor seen at this level widens the interval to allow for it.
POSSIBLE_FACTOR_LEVEL = 0.01
# It enters the estimate only at this one: a bridge with a spurious factor has errors with no
# variance, so even one such fit in a thousand would dominate the mean squared error.
CERTAIN_FACTOR_LEVEL = 1e-6
# A bias of this many standard errors costs a 95% interval one point of coverage.
HARMLESS_SHIFT = 0.3
# The search for factors multiplies the two kinds of proxy, column by column.
MAX_PROXY_COLUMNS = 100


@dataclass(frozen=True)
class GFormula(BridgeMethod):
    """The proximal g-formula, with a linear bridge that interacts with the treatment.

    The bridge h = b' (1, W, X) ⊗ (1, A) is fitted by two-stage least squares with instruments
    (1, Z, X) ⊗ (1, A), and E[Y(a)] is its mean over the rows with A set to a. Only the leading
    canonical directions of W enter, one for each hidden factor. Intervals are Fieller's sets.
    """

    name = "g-formula"
    honours = ("estimand", "by", "contrast", "scale", "n_confounders")

    def fit(self, rows: Rows, question: Question) -> Result:
        analysis = self.analyse(rows, question)
        shape = "in each arm" if rows.layout.variable("treatment").levels else "at each dose, and linear in the dose"
        assumption = (
            f"The confounder has {plural(analysis.factors, 'part')}, and the outcome and the outcome proxies are "
            f"linear in it {shape}."
        )
        return analysis.result("Proximal g-formula", self.name, assumption)

    def analyse(self, rows: Rows, question: Question) -> Analysis:
        analysis = self._with_counted_factors(rows, question)
        curvature = Curvature.of(rows, LinearBridge.of(analysis.averages.design, analysis.fit))
        if curvature is None:
            return analysis
        if not curvature.curved:
            return analysis.noting(verdicts.linearity(curvature, None, widened=False))
        try:
            curved = self._with_counted_factors(curvature.added_to(rows), question)
        except (DataError, NotIdentifiedError):
            return analysis.allowing(None).noting(verdicts.linearity(curvature, None, widened=True))
        own, other = (each.averages.effects(each.estimates) for each in (analysis, curved))
        matters = any(
            abs(first.inference.estimate - second.inference.estimate) > HARMLESS_SHIFT * first.inference.std_error
            for first, second in zip(own, other, strict=True)
        )
        verdict = verdicts.linearity(curvature, other[0].inference, matters)
        return (analysis.allowing(curved.estimates) if matters else analysis).noting(verdict)

    def _with_counted_factors(self, rows: Rows, question: Question) -> Analysis:
        given = question.n_confounders
        most = min(rows.layout.width("treatment_proxies"), rows.layout.width("outcome_proxies"))
        if given is not None and given > most:
            raise DataError(
                f"n_confounders is {given}, but that needs as many proxies of each kind, and there are {most}."
            )
        averages = _averages(rows, question, interact=True)
        left, right = averages.design.factor_variates()
        tests = rank_tests(rows, averages.design.features, left, right)
        possible, certain = (_count_factors(tests, level) for level in (POSSIBLE_FACTOR_LEVEL, CERTAIN_FACTOR_LEVEL))
        factors = given or min(max(certain, possible - 1), most)
        directions = averages.design.outcome_proxy_directions(right)
        larger = directions[:, : factors + 1] if factors < most else None
        analysis = Analysis.of(rows, averages, directions[:, :factors], larger)
        widen = given is None and possible > factors
        test = tests[factors - 1] if factors <= len(tests) else None
        verdict = verdicts.hidden_factors(factors, given is not None, test, analysis.one_more_effect, widen)
        return (analysis.allowing(analysis.one_more) if widen else analysis).noting(verdict)


@dataclass(frozen=True)
class TwoStageLeastSquares(BridgeMethod):
    """Proximal two-stage least squares, with every proxy and a constant effect.

    Y is regressed on (1, A, W, X) with instruments (1, A, Z, X), and the effect is the coefficient
    of A. The standard error is HC0, or clustered; the interval is Fieller's set.
    """

    name = "2sls"
    honours = ("contrast", "scale")

    def fit(self, rows: Rows, question: Question) -> Result:
        assumption = (
            "The effect is the same for everyone, and the outcome and the outcome proxies are linear "
            "in the confounder and the covariates."
        )
        return self.analyse(rows, question).result("Proximal two-stage least squares", self.name, assumption)

    def analyse(self, rows: Rows, question: Question) -> Analysis:
        k, m = rows.layout.width("treatment_proxies"), rows.layout.width("outcome_proxies")
        if k < m:
            raise DataError(
                f"2sls needs a treatment proxy for each outcome proxy, but has {k} for {m}. Drop an outcome "
                "proxy, or use method='g-formula', which combines them."
            )
        averages = _averages(rows, question, interact=False)
        return Analysis.of(rows, averages, averages.design.plain("outcome_proxies"))


def _averages(rows: Rows, question: Question, interact: bool) -> Averages:
    for role in ("treatment_proxies", "outcome_proxies"):
        if rows.layout.width(role) > MAX_PROXY_COLUMNS:
            raise DataError(f"{role} make {rows.layout.width(role):,} columns, and the limit is {MAX_PROXY_COLUMNS}.")
    populations = populations_for(rows.layout, question)
    return Averages(Design.of(rows, interact, populations), populations, question)


def _count_factors(tests: list[ChiSquare], level: float) -> int:
    return next((j for j, test in enumerate(tests, 1) if test.p_value > level), len(tests) + 1)
