"""The result of `proximal_pool`."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from ....results import Axes, Diagnostic, Diagnostics, Figures, Result
from ....results.estimand import Means
from ....results.wording import in_words, plural
from ....safeguards import Answer
from ..linear.averages import Averages
from ..linear.batch import Batch
from ..linear.design import Design, split_if_large
from .bridges import ScoreBridge
from .candidates import OUTCOME, TREATMENT
from .fit import PoolFit, widest

TRUSTED, ADJUSTED, UNRELATED, OMITTED = "trusted", "adjusted for", "unrelated, adjusted for", "left out"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PoolResult(Result):
    """The average effect, and what became of each candidate.

    Attributes:
        links: The rows of `agreement()`.
    """

    links: pd.DataFrame

    @classmethod
    def of(cls, answer: Answer[PoolFit]) -> "PoolResult":
        fit = widest(answer)
        search, trusted, named, (first, second) = fit.search, fit.trusted, fit.candidates.named, fit.bridges
        roles = {"trusted": named(trusted.members), "adjusted_for": named(fit.adjusted(trusted))}
        extra = {**roles, "n_sets": len(search.sets), "tolerance": search.tolerance}
        crude, adjusted = _comparators(fit)
        effects = fit.estimand.effects(fit.means, crude, adjusted, first.fit.averages.unanswerable)
        # Of the two bridges' verdicts on a matter, one that raises a concern is shown.
        verdicts = {each.name: each for each in first.diagnostics}
        verdicts |= {each.name: each for each in second.diagnostics if each.concern}
        record = replace(
            answer.record,
            safeguards=answer.record.safeguards + first.record.safeguards,
            adjustments=first.record.adjustments + answer.record.adjustments,
            unbounded_groups=first.record.unbounded_groups + second.record.unbounded_groups,
        )
        links = _links(fit)
        return cls(
            title="Proximal g-formula on a pool of candidates",
            method="pool",
            effects=tuple(replace(each, extra=extra) for each in effects),
            diagnostics=Diagnostics([_agreement(fit), *answer.diagnostics, *verdicts.values()]),
            assumptions=_assumptions(fit),
            sample=fit.rows.summary.noting(*first.fit.averages.notes()),
            alpha=fit.alpha,
            seed=fit.question.seed,
            record=record,
            tables={"Candidates": _candidate_table(fit)},
            details={
                **extra,
                "left_out": named(fit.omitted),
                "sets": [named(each.members) for each in search.sets],
                "min_valid": search.least,
                "n_confounders": search.confounders,
            },
            dose_response=fit.curve(),
            links=links,
        )

    def agreement(self) -> pd.DataFrame:
        """Each candidate's `link` to each `other` column beyond the confounding: about a partial correlation.

        Its `statistic` and `p_value` allow for the tolerance. It is NaN where too few others are left to test it.
        """
        return self.links.copy()

    def plot_agreement(self, ax: Axes | None = None) -> Axes:
        """The links of the candidates to the treatment, the outcome and one another; the trusted ones first."""
        from ....presentation.pool_plots import agreement

        return agreement(self, ax)

    def figures(self) -> Figures:
        return {**super().figures(), "Agreement of the candidates": self.plot_agreement}


def _comparators(fit: PoolFit) -> tuple[Means | None, ...]:
    """Regression on the covariates alone, and on every candidate too."""
    layout = fit.rows.layout
    roles = {**layout.roles, "outcome_proxies": layout.roles["candidates"], "treatment_proxies": ()}
    rows = split_if_large(replace(fit.rows, layout=replace(layout, roles=roles)))
    averages = Averages(Design.of(rows, True, fit.estimand.populations), fit.estimand)
    return Batch(rows, averages).comparators(guarded=bool(fit.bridges[0].record.safeguards))


def _uses(fit: PoolFit) -> dict[int, str]:
    """What became of each candidate: the trusted ones first, and otherwise as listed."""
    names, listed = fit.candidates.names, fit.rows.layout.names("candidates")
    uses = dict.fromkeys(range(len(names)), UNRELATED) | dict.fromkeys(fit.candidates.relevant, ADJUSTED)
    uses |= dict.fromkeys(fit.trusted.members, TRUSTED) | dict.fromkeys(fit.omitted, OMITTED)
    return {j: uses[j] for j in sorted(uses, key=lambda j: (uses[j] != TRUSTED, listed.index(names[j])))}


def _links(fit: PoolFit) -> pd.DataFrame:
    reference, uses = fit.trusted, _uses(fit)
    names = np.array([*fit.candidates.names, fit.estimand.treatment, fit.estimand.outcome], dtype=object)
    first, second = np.array([(j, other) for j in uses for other in (TREATMENT, OUTCOME, *uses) if j != other]).T
    sizes, z = (
        np.where(reference.checked, each, math.nan)[first, second]
        for each in (reference.sizes, fit.search.z_scores(reference))
    )
    p_values = 2 * special.stdtr(fit.rows.sampling.df, -np.abs(z))
    columns = {"candidate": names[first], "other": names[second], "link": sizes, "statistic": z, "p_value": p_values}
    return pd.DataFrame(columns)


def _candidate_table(fit: PoolFit) -> pd.DataFrame:
    uses, names, sizes = _uses(fit), fit.candidates.names, fit.trusted.sizes.round(3)
    among = np.abs(sizes * fit.trusted.checked * fit.trusted.inside * (1 - np.eye(len(sizes)))).max(axis=1)
    rows = [(names[j], use, sizes[j, TREATMENT], sizes[j, OUTCOME], among[j]) for j, use in uses.items()]
    return pd.DataFrame(
        rows, columns=["Candidate", "Use", "Link to treatment", "Link to outcome", "Largest to a trusted one"]
    )


def _agreement(fit: PoolFit) -> Diagnostic:
    search, count = fit.search, len(fit.trusted.members)
    verdict = f"{count} of the {len(fit.candidates.relevant)} related candidates agree, and {search.least} must."
    if len(search.sets) > 1:
        verdict += f" The search found {plural(len(search.sets) - 1, 'other set')} that agree."
    return Diagnostic("agreement", count, math.nan, verdict)


def _assumptions(fit: PoolFit) -> tuple[str, ...]:
    treatment, outcome = fit.estimand.treatment, fit.estimand.outcome
    adjusted = in_words(fit.candidates.named(fit.adjusted(fit.trusted)))
    return (
        f"At least {fit.search.least} candidates are valid: linked to {treatment}, {outcome} and the other valid ones "
        "only through the hidden confounding and the covariates. Candidates that all act in proportion to their "
        "loadings agree too.",
        f"Every hidden confounder of {treatment} and {outcome} moves at least three candidates.",
        *([f"The candidates adjusted for ({adjusted}) are not caused by {treatment} or {outcome}."] * bool(adjusted)),
        ScoreBridge().model_assumption(fit.bridges[0].fit),
    )
