"""What may change the linear method's answer, each rule beside its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy import special

from ....inference.intervals import Inference
from ....inference.rank import RankPolicy
from ....results import Diagnostic
from ....results.wording import in_words, number, p_equals
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard, Union
from ....safeguards.overidentification import DOUBT_LEVEL, MISFIT_LEVEL
from ..fit import EVIDENCE_LEVEL, unbounded
from .fit import SkewnessFit
from .moments import EXACT_SHARE
from .slopes import OTHERS_LOADING, Slope


@dataclass(frozen=True)
class CurvedConfounder(Safeguard[SkewnessFit]):
    """The loadings come from the characteristic function, since third moments take the slope of any curve in its tail.

    A curve too slight to be seen can still bias them, by about as much as they move between two frequencies. So the
    sets also hold the answer carried on by that much. Where they clearly change with the frequency, nothing is bounded.
    """

    name = "curved-confounder"
    source = "Feuerverger and Mureika (1977); the frequency is derived for a gamma confounder"

    def choose(self, fit: SkewnessFit) -> Refit[SkewnessFit]:
        return Refit(replace(fit, source="characteristic"), "a slight curve cannot be ruled out")

    def check(self, answer: Answer[SkewnessFit]) -> Finding:
        fit, test = answer.fit, answer.fit.moments.linearity
        curved, trigger = test.p_value < RankPolicy.possible, p_equals(test.p_value)
        verdict = f"The confounder {'acts' if curved else 'is not seen to act'} on a curve"
        diagnostic = Diagnostic("confounder_linearity", test.statistic, test.p_value, f"{verdict} ({trigger}).", curved)
        if curved:
            return unbounded(diagnostic, trigger)
        union = Union(lambda: [replace(fit, source="extrapolated")])
        return Finding(diagnostic, union, "an unseen curve could bias it", "The intervals allow for a slight one.")


@dataclass(frozen=True)
class SkewedConfounder(Safeguard[SkewnessFit]):
    """An effect is refused unless the other outcomes clearly show a skewed confounder; without one it is noise."""

    name = "skewed-confounder"
    source = "The condition of Zhou, Tang, Kong and Wang (2024); simulated with a symmetric confounder"

    def choose(self, fit: SkewnessFit) -> Refit[SkewnessFit] | None:
        def reason(name: str, slope: Slope) -> str | None:
            touched = abs(slope.parts.values[OTHERS_LOADING]) > EXACT_SHARE**2
            if touched and (fit.moments.exact or slope.strength.p_value < EVIDENCE_LEVEL):
                return None
            return (
                f"The confounder does not touch {in_words([fit.names[k] for k in slope.instruments])}, or too weakly "
                f"for an instrument (F = {slope.strength.statistic / slope.strength.df:.1f})."
            )

        return fit.withholding(reason)

    def check(self, answer: Answer[SkewnessFit]) -> Finding:
        moments, sampling = answer.fit.moments, answer.fit.rows.sampling
        test, trigger = moments.any_skewness, p_equals(moments.any_skewness.p_value)
        if test.p_value < EVIDENCE_LEVEL:
            verdict = f"The residuals are skewed, as the method needs ({trigger})."
        elif moments.exact:
            verdict = "The third moments fit exactly, but the rows are few; give a sample's size by counts."
        else:
            verdict = (
                f"The residuals show too little skewness ({trigger}, and p<{EVIDENCE_LEVEL} is needed). The confounder "
                f"is symmetric, or too weak to be seen in {sampling.units:,.0f} {sampling.unit}s. With three or more "
                "outcomes of which most are unaffected, method='factor' needs no skewness."
            )
        diagnostic = Diagnostic("skewness", test.statistic, test.p_value, verdict, test.p_value >= EVIDENCE_LEVEL)
        if not diagnostic.concern:
            return Finding(diagnostic)
        refusal = Refuse(f"The effects are not identified. {verdict}")
        return unbounded(diagnostic, trigger) if moments.exact else Finding(diagnostic, refusal, trigger)


@dataclass(frozen=True)
class OneSkewedSource(Safeguard[SkewnessFit]):
    """A second source of skewness biases the loadings, so a possible one bounds nothing and a certain one refuses."""

    name = "one-skewed-source"
    source = "A rank test of the third moments; simulated with a skewed error in the treatment"

    def check(self, answer: Answer[SkewnessFit]) -> Finding:
        test = answer.fit.moments.one_source
        doubt, trigger = test.p_value < DOUBT_LEVEL, p_equals(test.p_value)
        verdict = f"{'Something else seems' if doubt else 'Nothing else is seen'} to be skewed ({trigger})."
        diagnostic = Diagnostic("one_skewed_source", test.statistic, test.p_value, verdict, doubt)
        if test.p_value < RankPolicy.certain:
            reason = (
                f"The effects are not identified: the skewness has more than one source ({trigger}). "
                "An error is skewed too, there is a second confounder, or some relation is not linear. "
                "Transforming a column, or a spline in a covariate, may cure it."
            )
            return Finding(diagnostic, Refuse(reason), trigger)
        return unbounded(diagnostic, trigger) if doubt else Finding(diagnostic)


@dataclass(frozen=True)
class DependentErrors(Safeguard[SkewnessFit]):
    """An effect is refused where the skewed confounder cannot explain the outcome's links with its instruments."""

    name = "dependent-errors"
    source = "Hansen (1982), and the bound that a covariance puts on the loadings"

    def choose(self, fit: SkewnessFit) -> Refit[SkewnessFit] | None:
        def reason(name: str, slope: Slope) -> str | None:
            if slope.agreement is not None and slope.agreement.p_value < RankPolicy.possible / len(fit.names):
                return (
                    f"The other outcomes give different answers ({p_equals(slope.agreement.p_value)}), "
                    f"{fit.names[slope.outlier]} most of all. If two outcomes' errors are dependent, name them in "
                    "dependent_pairs."
                )
            # Third moments see it best where the errors' tails are light, and the characteristic function elsewhere.
            link = max(each.unexplained_link() for each in (slope, replace(fit, source="cubic").slope(name)))
            if special.ndtr(-link) < MISFIT_LEVEL:
                return (
                    f"It is tied to {in_words([fit.names[k] for k in slope.instruments])} by something that is not "
                    "skewed: a symmetric confounder, or dependent errors."
                )
            return None

        return fit.withholding(reason)

    def check(self, answer: Answer[SkewnessFit]) -> Finding:
        """The least p-value of the outcomes' own tests, with Bonferroni's correction."""
        fit = answer.fit
        tests = {name: test for name in fit.names if (test := fit.slope(name).agreement)}
        if not tests:
            verdict = "Not testable with one instrument each; sensitivity() shows what correlated errors would do."
            return Finding(Diagnostic.untested("agreement", verdict))
        name, test = min(tests.items(), key=lambda item: item[1].p_value)
        p_value = min(1.0, test.p_value * len(tests))
        found = f"different answers for {name}" if p_value < fit.alpha else "compatible answers"
        verdict = f"The outcomes that serve as instruments give {found} ({p_equals(p_value)})."
        return Finding(Diagnostic("agreement", test.statistic, p_value, verdict, p_value < fit.alpha))


def asymmetry(names: Sequence[str], skewness: Sequence[Inference], alpha: float) -> Diagnostic:
    """The check of each residual alone. It has too little power to decide anything."""
    least = max(skewness, key=lambda each: each.p_value)
    clear = sum(each.p_value < alpha for each in skewness)
    values = in_words([f"{name} {number(round(each.estimate, 2))}" for name, each in zip(names, skewness, strict=True)])
    verdict = (
        f"{clear} of {len(names)} residuals are clearly skewed when taken alone ({values}). "
        "The joint tests above decide, as they have far more power."
    )
    return Diagnostic("residual_asymmetry", least.statistic, least.p_value, verdict)
