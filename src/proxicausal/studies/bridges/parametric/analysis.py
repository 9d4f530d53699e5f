"""From a choice of bridges to checked mean outcomes: the steps that one treatment and a sequence share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from ....data import Block, level_text, listing
from ....equations.m_estimation import Features
from ....errors import DataError
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....results import Diagnostic, Diagnostics, Effect
from ....results.estimand import Estimand
from .assessment import Assessment, Model, for_comparison
from .balance import Weighting
from .factors import Factors
from .sequence import Fitted
from .space import Space
from .terms import Selection, Terms

# For the outcome bridge and for the treatment bridge, the names to leave out; `None` for no such bridge.
Omissions = tuple[Sequence[str] | None, Sequence[str] | None]


def select(
    space: Space, omissions: Omissions, choose: Callable[[Sequence[str]], list[Selection]]
) -> list[list[Selection] | None]:
    """Each bridge's selection at each visit, from `choose`, which takes the names to leave out."""
    optional = space.layout.names(*(role for role in space.roles if role.endswith(("proxies", "covariates"))))
    chosen = {}
    for names in omissions:
        if names is not None and names not in chosen:
            if unknown := [name for name in names if name not in optional]:
                raise DataError(f"Cannot omit {listing(unknown)} from a bridge; choose from {listing(optional)}.")
            chosen[names] = choose(names)
    if not any(each.factors for selections in chosen.values() for each in selections):
        raise DataError("The proxies are omitted from both bridges; keep them in at least one.")
    return [None if names is None else chosen[names] for names in omissions]


def _terms(selections: Sequence[Selection], distrusted: int | None = None) -> list[Terms]:
    """Each visit's terms, added to the earlier ones."""
    return list(accumulate(each.terms().distrusting(distrusted) for each in selections))


@dataclass(frozen=True)
class MeanOutcomes:
    """The mean outcome under each of the `comparison`'s values, from bridges.

    Attributes:
        selections: The outcome bridge's columns at each visit, and the treatment bridge's.
        fit: From the terms of the two at each visit, the fitted model.
        groups: The indicator of the rows that had each value, one a column.
        shifts: A possible correction to each mean, in standard units, which the sets allow for.
    """

    space: Space
    selections: Sequence[Sequence[Selection] | None]
    fit: Callable[[Sequence[Terms] | None, Sequence[Terms] | None], Fitted]
    comparison: Estimand
    pairs: Sequence[tuple[int, int]]
    groups: Array
    shifts: Array | None = None

    def _fit(self, distrusted: int | None = None) -> Fitted:
        return self.fit(*(None if each is None else _terms(each, distrusted) for each in self.selections))

    def _distrusting(self, position: int) -> Model:
        return self._fit(position).model

    @cached_property
    def fitted(self) -> Fitted:
        return self._fit()

    @cached_property
    def _factors(self) -> list[Factors]:
        return [each.factors for visits in self.selections for each in visits or () if each.factors]

    @cached_property
    def _with_more_factors(self) -> Model:
        """With one more wherever the data hint at it or, if they nowhere do, wherever there is room."""
        hinted = any(each.hinted for each in self._factors)

        def enlarged(each: Selection) -> Selection:
            wanted = each.factors and (each.factors.hinted or not hinted)
            return replace(each, factors=each.factors.one_more()) if each.factors and wanted else each

        return (
            replace(self, selections=[visits and [*map(enlarged, visits)] for visits in self.selections])._fit().model
        )

    @cached_property
    def assessment(self) -> Assessment:
        space = self.space
        found = Assessment.of(space, self.fitted.model).with_scarcity(space, *self._leverages(), means=True)
        if self.shifts is not None:
            found = found.holding(replace(found.estimates, values=found.estimates.values + self.shifts, rivals=()))
        if any(each.hinted for each in self._factors):  # weights that cannot allow for it are refused
            found = found.holding(Assessment.of(space, self._with_more_factors).estimates)
        suspects = [i for role in space.roles if role.endswith("treatment_proxies") for i in space.positions[role]]
        rivals = (partial(self._distrusting, position) for position in suspects)
        found = found.guarded(space, rivals, any(each.unmet for each in self._factors))
        if self.weighting is None or not self.weighting.uneven:
            return found
        with_proxies = next(visits for visits in self.selections if visits and any(each.factors for each in visits))
        return found.beside(space, [lambda: self.fit(_terms(with_proxies), None).model])

    def _leverages(self) -> tuple[Features, Array]:
        """Features and forms that give each row's weight in each mean."""
        features, groups, weights = self.space.features, self.groups, self.fitted.weights
        if weights is None or self.weighting is None:
            return features, groups / (self.space.gram[0] @ groups)

        def weighted(block: Block) -> Array:
            matrix = features(block)
            return np.asarray((matrix @ groups) * weights(block, matrix)[:, None])

        return weighted, np.diag(self.space.rows.n / self.weighting.totals)

    @cached_property
    def weighting(self) -> Weighting | None:
        if self.fitted.weights is None:
            return None
        names = [f"{self.comparison.treatment}={level_text(value)}" for value in self.comparison.values]
        return Weighting.of(self.space, names, self.groups, self.fitted.weights)

    @cached_property
    def _rows(self) -> list[Effect]:
        return self._effects(self.assessment)

    def _effects(self, assessment: Assessment) -> list[Effect]:
        own, crude = map(self._in_own_units, (assessment.estimates, assessment.crude))
        return [self.comparison.effect(own, crude, pair) for pair in self.pairs] + self.comparison.means(own, crude)

    def _in_own_units(self, means: Estimates) -> Estimates:
        outcome = self.space.layout.variable("outcome")
        return means.linear(outcome.scale * np.eye(len(means.values)), outcome.centre)

    def fields(self, *checks: Diagnostic) -> dict[str, Any]:
        """The fields of a `Result`, but for its title, method and assumptions."""
        one_more: Inference | None = None
        if any(each.count < each.most for each in self._factors):
            one_more = for_comparison(self.space, lambda: self._with_more_factors, self._effects)
        factors = max(self._factors, key=lambda each: (each.unmet, each.hinted, each.count < each.most, each.count))
        reference, compared = np.eye(len(self.comparison.values))[list(self.pairs[0])]
        alpha, sample = self.comparison.alpha, self.space.rows.summary
        diagnostics = self.assessment.diagnostics(self.space, self._rows[0], compared - reference, alpha)
        diagnostics += [factors.verdict(one_more), *([self.weighting.verdict()] if self.weighting else [])]
        if self.fitted.unbalanced:
            sample = sample.noting(f"Absent from one arm, and so not balanced: {listing(self.fitted.unbalanced)}.")
        return {
            "effects": tuple(self._rows),
            "diagnostics": Diagnostics([*diagnostics, *checks]),
            "sample": sample,
            "alpha": alpha,
            "seed": self.space.layout.seed,
            "details": {
                "n_confounders": factors.count,
                "strength": self.assessment.estimates.strength,
                "with_one_more_confounder": one_more,
            },
        }
