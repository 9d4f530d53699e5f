"""Natural direct and indirect effects, from one outcome bridge inside another.

Dukes, Shpitser and Tchetgen Tchetgen (2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from ...data import Block, Columns, Data, Role, Rows, TableKeywords
from ...equations.m_estimation import Quantities
from ...errors import DataError
from ...features.curves import Curvature
from ...features.splines import fit_splines
from ...inference.estimates import Estimates
from ...inference.intervals import Inference
from ...numerics.arrays import NEW_SHARE, Array, forms_beyond, independent_columns, row_products
from ...results import Effect, Result
from ...results.estimand import Contrast
from ...results.wording import in_words, with_interval
from ...safeguards import SafeguardNames
from ...safeguards.curved_covariates import CurvedCovariates
from ...safeguards.small_samples import LeverageCorrection
from ..calls import study
from .api import read_rows
from .parametric.fit import Stack, stated_rank
from .parametric.rungs import FurtherTerms
from .parametric.space import ROLES, Space, View
from .parametric.terms import Terms
from .question import BridgeMethod, Question, proxy_assumptions
from .sieve import PROXY_KNOTS
from .weighting.fit import RegimeFit
from .weighting.outcome_bridges import OutcomeBridges
from .weighting.regimes import Regimes
from .weighting.rules import OwnSlopes, offered

# The estimates are each arm's mean outcome, then the treated outcome's mean with each arm's mediator.
PAIRS = {"direct": (0, 2), "indirect": (2, 3), "total": (0, 3)}
PROXIES = "outcome_proxies", "treatment_proxies"


@study
def proximal_mediation(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    mediator: Columns,
    treatment_proxies: Columns,
    outcome_proxies: Columns,
    covariates: Columns | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    n_confounders: int | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Result:
    """How much of an effect goes through a mediator, when a hidden confounder touches all three.

    In arm a, h₁ solves E[Y − h₁(W, M, X) | Z, M, X] = 0. In arm a*, h₀ solves E[h₁ − h₀(W, X) | Z, X] = 0, and
    ψ(a, a*) = E[h₀] is the mean of Y(a, M(a*)). The direct effect compares ψ(1, 0) with ψ(0, 0), and the
    indirect effect ψ(1, 1) with ψ(1, 0) (Dukes, Shpitser and Tchetgen Tchetgen 2023).

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome.
        treatment: The treatment: two values, or categories of which contrast chooses two.
        mediator: A number or a category; several act as one joint mediator.
        treatment_proxies: Signs of the confounder that affect neither the mediator nor the outcome.
        outcome_proxies: Signs of the confounder that neither the treatment nor the mediator affects.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        contrast: The two treatment values compared, the reference first.
        scale: "difference", "ratio" or "odds-ratio".
        treatment_type: "binary" or "categorical", to override how it is read.
        categorical: Numeric columns to read as categories.
        n_confounders: The number of continuous hidden factors; estimated if not given.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    method = Mediation(mediator)
    method.guards(safeguards)  # a wrong name is refused before the table is read
    question = Question("ate", (), contrast, scale, n_confounders, None, alpha, seed, safeguards)
    columns = outcome, treatment, treatment_proxies, outcome_proxies, covariates
    rows = read_rows(data, method, question, *columns, treatment_type=treatment_type, categorical=categorical, **table)
    return method.fit(rows, question)


@dataclass(frozen=True, eq=False)
class Pathways(Regimes):
    """Two arms. The further features are the mediator times W, Z and the covariates' indices; then its bends."""

    @cached_property
    def space(self) -> Space:
        rows = self.rows
        gram, given = rows.role_gram(*ROLES, "mediator"), 1 + rows.layout.width("covariates")
        at, unit = rows.layout.positions(*ROLES, "mediator"), np.eye(len(gram))
        predicted = np.concatenate([at["outcome"], at["treatment"], at["mediator"]])
        predictions = unit[:, :given] @ np.linalg.solve(gram[:given, :given], gram[:given, predicted])
        partners = np.hstack([unit[:, at[role]] for role in PROXIES] + [forms_beyond(gram, predictions, unit[:, :1])])
        splines = fit_splines(rows, lambda block: block["mediator"], PROXY_KNOTS)

        def further(block: Block) -> Array:
            mediator = block["mediator"]
            products = row_products(block.matrix(*ROLES, "mediator") @ partners, mediator)
            return np.vstack([products.T, splines.bends(mediator).T]).T

        return Space.of(rows, (*ROLES, "mediator"), further, (partners.shape[1] - 1) * splines.width + splines.size)

    def mediator_terms(self, line: Terms) -> Terms:
        """The mediator's bends, and its products with the covariates, the `line`'s proxies and their instruments."""
        space, copies = self.space, np.eye(self.rows.layout.width("mediator"))
        w, z = (space.forms(role) for role in PROXIES)
        with_w, with_z, rest = np.hsplit(space.further, len(copies) * np.cumsum([w.shape[1], z.shape[1]]))
        plain = np.hstack([self.visits[0].indicators, line.covariates, space.forms("mediator"), rest])
        new = independent_columns(plain.T @ space.gram @ plain, NEW_SHARE)[plain.shape[1] - rest.shape[1] :]
        proxies = w.T @ line.outcome_proxies, z.T @ line.instruments(space, self.visits[0].indicators)
        return Terms(rest[:, new], with_w @ np.kron(proxies[0], copies), with_z @ np.kron(proxies[1], copies))

    @cached_property
    def loadings(self) -> Sequence[View]:
        """W is independent of the mediator too, which shows a factor that confounds it alone."""
        view = self.views[0]
        return [replace(view, roles={**view.roles, "treatment": ["treatment", "mediator"]})]


@dataclass(frozen=True, eq=False)
class MediationFit(RegimeFit):
    """Both bridges have the terms of the g-formula's. The inner one has the mediator's as well."""

    problem: Pathways

    @cached_property
    def stack(self) -> Stack:
        outer, terms = self.outcome_bridges, self.outcome_bridges.terms[0]
        if self.rung:
            terms += self.problem.mediator_terms(self.base.outcome_bridges.terms[0].padded(len(self.space.gram)))
        found, inner = _nested_means(outer, terms)
        denominators = [*outer.denominators, *inner.own[0, self.problem.followed[1, 0]].denominators(self.space)]
        return Stack(found, denominators, inner.size, outer.terms[0].excess, inner.spare)

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        return [FurtherTerms("products and bends of the mediator", [(self.space.constant[:, :0],) * 3]), *offered]

    def regression(self, problem: Regimes, on_proxies: bool) -> list[Quantities]:
        terms = Terms.of(problem.views[0])
        terms = terms.adjusting_for_proxies() if on_proxies else terms.without_proxies()
        return _nested_means(OutcomeBridges(problem, [terms]), terms)[0]

    @property
    def curvature(self) -> Curvature | None:
        return self.as_given.loadings[0].factors.curvature

    def effects(self, *estimates: Estimates) -> list[Effect]:
        every, found = [self._in_own_units(each) for each in estimates], []
        through = in_words(self.rows.layout.names("mediator"), most=3)
        labels = {"direct": "direct", "indirect": f"indirect, through {through}", "total": "total"}
        for term, pair in PAIRS.items():
            own, crude, *adjusted = (each.take(np.array(pair)) for each in every)
            effect = self.estimand.effect(own, crude, (0, 1), None, *adjusted)
            kind = "ate" if term == "total" else f"natural {term}"
            found.append(replace(effect, term=term, estimand=kind, label=labels[term]))
        return found

    def main_effect(self, estimates: Estimates) -> Inference:
        return super().main_effect(estimates.take(self.main_positions))

    @property
    def main_positions(self) -> Array:
        return np.array(PAIRS["direct"])

    @cached_property
    def leverage(self) -> LeverageCorrection:
        """The mean with the other arm's mediator rests on both arms, and so on the smaller."""
        if self.line:
            return self.line.leverage
        sizes, features = self.problem.sizes, self.space.features
        forms = (self.problem.followers[0] * self.rows.n / sizes)[:, [0, 1, sizes.argmin(), 1]]
        return LeverageCorrection.of(self.rows, features, forms, np.eye(forms.shape[1]))


def _nested_means(outer: OutcomeBridges, terms: Terms) -> tuple[list[Quantities], OutcomeBridges]:
    """The estimates, and the inner bridges, which have the mediator and the `terms`."""
    mediator = outer.regimes.space.forms("mediator")
    inner = OutcomeBridges(outer.regimes, [terms + Terms(mediator, mediator[:, :0], mediator[:, :0])])
    predictors, chains = inner.chains
    return [outer.standardised(), replace(outer, target=predictors[chains[1, 0]]).standardised()], inner


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MediationResult(Result):
    """The rows of `tidy()` are the `direct`, `indirect` and `total` effects."""

    def headline(self) -> str:
        _, indirect, total = (with_interval(each.inference) for each in self.effects)
        through = in_words(self.details["mediator"])
        return f"{super().headline()} The effect through {through} is {indirect}, and the total effect {total}."


@dataclass(frozen=True)
class Mediation(BridgeMethod):
    mediator: Columns

    name = "g-formula"
    safeguards = tuple(each for each in offered(CurvedCovariates(), False, False) if each.name != OwnSlopes.name)

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        return roles | {"mediator": Role(self.mediator)}

    def fit(self, rows: Rows, question: Question) -> Result:
        layout, estimand = rows.layout, question.estimand_in(rows.layout)
        treatment, mediators = layout.variable("treatment"), layout.names("mediator")
        if not treatment.levels or len(estimand.pairs) > 1:
            cure = "Choose them with contrast" if treatment.levels else "Cut the dose into arms"
            raise DataError(f"Mediation compares two arms, and {treatment.name!r} has more values. {cure}.")
        problem = Pathways(rows, estimand.among(estimand.pairs[0]), np.array(estimand.pairs[0]), apart=True)
        rank = stated_rank(problem, question.n_confounders)
        problem.require(problem.sizes, layout.width("covariates", "mediator") + rank)
        stated = MediationFit(self, rows, question, problem, rank, weighted=False)
        answer = self.guards(question.safeguards).apply(stated.variant())
        fields: dict[str, Any] = answer.fit.result_fields(answer)
        through = in_words(mediators)
        return MediationResult(
            title="Proximal mediation",
            assumptions=(
                *proxy_assumptions(layout),
                f"The same causes account for all confounding of {through} with {treatment.name} and with "
                f"{estimand.outcome}, and {treatment.name} affects none of them.",
                f"The treatment proxies do not affect {through}, and {through} affects no proxy.",
                f"In each arm, bridges with {answer.fit.form} follow the confounder's effect on the outcome.",
            ),
            sample=rows.summary,
            **fields | {"details": fields["details"] | {"mediator": mediators}},
        )
