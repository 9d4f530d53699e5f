"""What may change the discrete method's answer, each rule beside its verdict."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from scipy import special

from ....errors import NotIdentifiedError
from ....inference.rank import RankPolicy
from ....results import Diagnostic
from ....results.wording import in_words, p_equals, plural
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard
from ..fit import unbounded
from . import alignment
from .fit import ClassesFit
from .table import MAX_HIDDEN_LEVELS


@dataclass(frozen=True)
class FurtherLevels(Safeguard[ClassesFit]):
    """Levels that leave links among the outcomes unexplained are given one more; if that fails too, nothing is bounded.

    The rank tests can miss a level that lies between two others, and cannot see that the levels cut up a continuum.
    """

    name = "further-levels"
    source = "Chernoff and Lehmann (1954); Bock (1972) for the continuous confounder"

    def choose(self, fit: ClassesFit) -> Refit[ClassesFit] | None:
        larger = replace(fit, count=fit.count + 1)
        possible = larger.count <= MAX_HIDDEN_LEVELS and fit.table.has_room_for(larger.count)
        if possible and not fit.question.hidden_levels and fit.classes.contradicted:
            with suppress(NotIdentifiedError):
                _, alike_across_arms = alignment.agreement(larger.classes, larger.order)
                if not larger.classes.contradicted and alike_across_arms > alignment.ORDER_Z:
                    return Refit(larger, f"{fit.count} hidden levels do not fit")
        return None

    def check(self, answer: Answer[ClassesFit]) -> Finding:
        classes, misfit = answer.fit.classes, answer.fit.classes.misfit
        if misfit is None:
            verdict = (
                "Not testable: the model can fit any such table, so further hidden levels or a direct link between two "
                "outcomes would go unseen. Another outcome would allow the test."
            )
            return Finding(Diagnostic("fit", math.nan, math.nan, verdict, concern=True))
        figures, poor = f"{misfit.evidence}; {p_equals(misfit.p_value)}", misfit.p_value < RankPolicy.possible
        verdict = f"The hidden levels {'do not ' * poor}explain the links among the outcomes ({figures})."
        if classes.continuous:
            verdict += " A continuous confounder explains them clearly better, and levels would leave much of its bias."
        elif poor:
            verdict += " The confounder has more levels, or some outcomes are linked directly."
        diagnostic = Diagnostic("fit", misfit.statistic, misfit.p_value, verdict, classes.contradicted)
        trigger = "a continuous confounder fits better" if classes.continuous else figures
        return unbounded(diagnostic, trigger) if classes.contradicted else Finding(diagnostic)


@dataclass(frozen=True)
class ManySlopes(Safeguard[ClassesFit]):
    """Noise in the covariates' slopes passes for information about the hidden levels, so the variances are raised.

    As with many weak instruments, the factor is 1 + `cost` · q / F, for q columns and the weakest rank test's F.
    """

    name = "many-slopes"
    source = "Simulated with 1 to 20 covariates, where any cost from 4 to 8 restores the coverage"

    cost: float = 6.0

    def choose(self, fit: ClassesFit) -> Refit[ClassesFit] | None:
        if not fit.classes.slopes:
            return None
        strength = float(special.chdtri(1, fit.table.rank_evidence(fit.count)[0]))
        widening = 1 + self.cost * fit.classes.slopes / max(strength, 1)
        return Refit(replace(fit, widening=widening), f"{plural(fit.classes.slopes, 'covariate')}, F = {strength:.1f}")


@dataclass(frozen=True)
class LevelMatching(Safeguard[ClassesFit]):
    """Where the hidden levels can be matched across arms in more than one way, refuse until a rule is chosen."""

    name = "level-matching"
    source = "Simulated with two outcomes' order reversed among the treated"

    def check(self, answer: Answer[ClassesFit]) -> Finding:
        fit, classes = answer.fit, answer.fit.classes
        each, together = alignment.agreement(classes, fit.order)
        reversed_ = [name for name, z in zip(classes.outcomes, each, strict=True) if z < -alignment.ORDER_Z]
        if fit.anchor is not None and not alignment.anchor_is_clear(classes, classes.outcomes.index(fit.anchor)):
            problem = f"{fit.anchor} does not order the hidden levels clearly in every arm, so it cannot be the anchor."
            refused = True
        elif reversed_ or together <= alignment.ORDER_Z:
            doubt = f"their order on {in_words(reversed_)} is reversed" if reversed_ else "they look too unlike"
            problem = f"The hidden levels can be matched across arms in more than one way, as {doubt} between arms."
            refused = fit.anchor is None and not fit.matching
        else:
            verdict = "No outcome contradicts the way in which the hidden levels are matched across arms."
            return Finding(Diagnostic("alignment", together, math.nan, verdict))
        verdict = f"{problem} {_choices(fit)}"
        cure = "Choose with method=pc.parallel.Discrete(...), or --set on the command line."
        refusal = Refuse(f"The effects are not identified. {verdict} {cure}")
        return Finding(Diagnostic("alignment", together, math.nan, verdict, True), refusal if refused else None)


def _choices(fit: ClassesFit) -> str:
    """Each way of matching that some rule gives, with its effects."""
    rules = {"matching=True": replace(fit, anchor=None)}
    for name in fit.rows.layout.names("outcomes"):
        if alignment.anchor_is_clear(fit.classes, fit.classes.outcomes.index(name)):
            rules[f"anchor={name!r}"] = replace(fit, anchor=name)
    alike: dict[bytes, list[str]] = {}
    for rule, other in rules.items():
        alike.setdefault(other.order.tobytes(), []).append(rule)
    return " ".join(
        f"With {' or '.join(same[:4])}, the effects are {fit.report.in_brief(rules[same[0]].distributions)}."
        for same in alike.values()
    )
