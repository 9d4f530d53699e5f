"""Natural direct and indirect effects, from one outcome bridge inside another.

Dukes, Shpitser and Tchetgen Tchetgen (2023).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Unpack

import numpy as np

from ...data import Block, Columns, Data, Role, Rows, TableKeywords
from ...equations.m_estimation import Predictor, Quantities, solve_linear, summed
from ...errors import DataError
from ...features.curvature import Curvature
from ...features.splines import fit_splines
from ...inference.estimates import Estimates
from ...inference.intervals import Inference
from ...numerics.arrays import NEW_SHARE, Array, forms_beyond, independent_columns, residual_forms, row_products
from ...results import Diagnostic, Effect, Result
from ...results.estimand import Contrast
from ...results.wording import in_words, with_interval
from ...safeguards import Answer, Finding, Refit, Safeguard, SafeguardNames, Unbounded, Union
from ...safeguards.curved_covariates import CurvedCovariates
from ...safeguards.small_samples import LeverageCorrection
from ..calls import study
from .api import read_rows
from .factors import SIDES
from .imputed import pooled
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
COLUMNS = (*ROLES, "mediator")
# With 1,500 rows an arm, these shares of the untreated lie beyond all the treated when their mediators are 1.7 and
# 2.6 standard deviations apart. Past the first the weights miss a curve, and past the second only a model speaks.
SOME_UNMATCHED, MANY_UNMATCHED = 0.05, 0.25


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
    missing: str = "drop",
    imputations: int | None = None,
    imputation: str | None = None,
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
        missing: "drop" the rows with missing cells, or "impute" the cells.
        imputations: How many tables to impute; 20 if not given.
        imputation: The column that numbers the tables of a stack that is imputed already.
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
    question = replace(question, missing=missing, imputations=imputations, imputation=imputation)
    columns = outcome, treatment, treatment_proxies, outcome_proxies, covariates
    rows = read_rows(data, method, question, *columns, treatment_type=treatment_type, categorical=categorical, **table)
    fit = partial(method.fit, question=question)
    return pooled(fit, rows) if rows.imputations > 1 else fit(rows)


@dataclass(frozen=True, eq=False)
class Pathways(Regimes):
    """Two arms. The further features are M times W, Z and the covariates' indices; M's bends; and the weight ω."""

    @cached_property
    def space(self) -> Space:
        rows = self.rows
        gram, given = rows.role_gram(*COLUMNS), 1 + rows.layout.width("covariates")
        at, unit = rows.layout.positions(*COLUMNS), np.eye(len(gram))
        predicted = np.concatenate([at["outcome"], at["treatment"], at["mediator"]])
        predictions = unit[:, :given] @ np.linalg.solve(gram[:given, :given], gram[:given, predicted])
        partners = np.hstack([unit[:, at[role]] for role in SIDES] + [forms_beyond(gram, predictions, unit[:, :1])])
        splines, (treated, score) = fit_splines(rows, lambda block: block["mediator"], PROXY_KNOTS), self._log_tilt
        largest = np.log(rows.effective_n * gram[0] @ treated) / 2  # no weight passes √n

        def further(block: Block) -> Array:
            mediator, matrix = block["mediator"], block.matrix(*COLUMNS)
            tilt = np.exp(np.minimum(matrix @ score, largest)) * (matrix @ treated)
            return np.vstack([row_products(matrix @ partners, mediator).T, splines.bends(mediator).T, tilt]).T

        return Space.of(rows, COLUMNS, further, (partners.shape[1] - 1) * splines.width + splines.size + 1)

    @cached_property
    def _log_tilt(self) -> tuple[Array, Array]:
        """The forms of the treated, and of log ω: the weights that give them the other arm's mediators, if normal."""
        gram, at = self.rows.role_gram(*COLUMNS), self.rows.layout.positions(*COLUMNS)
        x, w, z, a, m = (np.eye(len(gram))[:, at[role]] for role in ("covariates", *SIDES, "treatment", "mediator"))
        constant, (reference, treated) = np.eye(len(gram), 1), self.wanted
        arms = np.hstack([constant - a.sum(axis=1, keepdims=True), a])
        # The treatment does not move W, so W judges the shift. The weights may depend only on the instruments.
        adjusted, noise = np.hstack([arms, x, w]), residual_forms(gram, m, np.hstack([arms, x, z]))
        slopes = np.linalg.solve(adjusted.T @ gram @ adjusted, adjusted.T @ gram @ m)
        shift = slopes[reference] - slopes[treated]
        direction = np.linalg.solve(noise.T @ gram @ noise, shift)
        score = noise @ direction - constant[:, 0] * (shift @ direction) / 2
        return arms[:, treated], score + arms[:, reference] * (shift @ direction)

    @cached_property
    def unmatched(self) -> float:
        """Two passes: the share of the reference arm whose mediators lie beyond those of all the treated."""
        (treated, score), reference = self._log_tilt, self.wanted[0]

        def largest(block: Block) -> list[float]:
            matrix = block.matrix(*COLUMNS)
            return [np.max(matrix @ score, where=matrix @ treated > 0.5, initial=-np.inf)]

        edge = max(self.rows.reduce(largest))
        beyond = self.rows.mean(
            lambda block: (block.values("treatment") == reference) & (block.matrix(*COLUMNS) @ score > edge)
        )
        return float(beyond * self.rows.n / self.sizes[0])

    @property
    def tilt(self) -> Array:
        return self.space.further[:, -1:]

    def mediator_terms(self, line: Terms) -> Terms:
        """The mediator's bends, and its products with the covariates, the `line`'s proxies and their instruments."""
        space, copies = self.space, np.eye(self.rows.layout.width("mediator"))
        w, z = (space.forms(role) for role in SIDES)
        with_w, with_z, rest = np.hsplit(space.further[:, :-1], len(copies) * np.cumsum([w.shape[1], z.shape[1]]))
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
    """Both bridges have the terms of the g-formula's. The inner one has the mediator's as well.

    Attributes:
        tilted: ψ(1, 0) gains the inner bridge's mean residual under the weights ω.
    """

    problem: Pathways
    tilted: bool = False

    @cached_property
    def stack(self) -> Stack:
        outer, terms = self.outcome_bridges, self.outcome_bridges.terms[0]
        if self.rung:
            terms += self.problem.mediator_terms(self.base.outcome_bridges.terms[0].padded(len(self.space.gram)))
        found, inner = _nested_means(outer, terms)
        if self.tilted:
            predictors, chains = inner.chains
            residual = Predictor.combination([self.problem.outcome, predictors[chains[1, 0]]], [1, -1])
            misfit = solve_linear(self.space.gram, self.problem.tilt, self.space.constant, residual).linear(
                np.eye(2, 1)
            )
            gradient = summed([found[1].gradient, misfit.gradient])
            found[1] = replace(found[1], values=found[1].values + misfit.values, gradient=gradient)
        denominators = [*outer.denominators, *inner.own[0, self.problem.followed[1, 0]].denominators(self.space)]
        return Stack(found, denominators, inner.size, outer.terms[0].excess, inner.spare)

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        return [FurtherTerms("products and bends of the mediator", [(self.space.constant[:, :0],) * 3]), *offered]

    def regression(self, problem: Regimes, on_proxies: bool) -> list[Quantities]:
        if ("regression", on_proxies) not in problem.solved:
            terms = Terms.of(problem.views[0])
            terms = terms.adjusting_for_proxies() if on_proxies else terms.without_proxies()
            problem.solved["regression", on_proxies] = _nested_means(OutcomeBridges(problem, [terms]), terms)[0]
        return list(problem.solved["regression", on_proxies])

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
        """The mean with the other arm's mediator rests on both arms, or on the treated who resemble the others."""
        if self.line:
            return self.line.leverage
        sizes, features = self.problem.sizes, self.space.features
        forms = (self.problem.followers[0] * self.rows.n / sizes)[:, [0, 1, int(sizes.argmin()), 1]]
        tilt = self.problem.tilt[:, 0] / self.space.mean(self.problem.tilt[:, 0])
        if self.tilted and tilt @ self.space.gram @ tilt > self.rows.n / sizes.min():
            forms[:, 2] = tilt
        return LeverageCorrection.of(self.space.rows, features, forms, np.eye(forms.shape[1]))


def _nested_means(outer: OutcomeBridges, terms: Terms) -> tuple[list[Quantities], OutcomeBridges]:
    """The estimates, and the inner bridges, which have the mediator and the `terms`."""
    mediator = outer.regimes.space.forms("mediator")
    inner = OutcomeBridges(outer.regimes, [terms + Terms(mediator, mediator[:, :0], mediator[:, :0])])
    predictors, chains = inner.chains
    return [outer.standardised(), replace(outer, target=predictors[chains[1, 0]]).standardised()], inner


@dataclass(frozen=True)
class MediatorWeights(Safeguard[MediationFit]):
    """The inner bridge is fitted to the treated but used at the others' mediators, so its misfit there is added back.

    The further the treatment moves the mediator, the fewer rows show that misfit, and the wider the sets become.
    """

    name = "mediator-weights"
    source = "Tchetgen Tchetgen and Shpitser (2012); Ionides (2008) for the largest weight"

    def choose(self, fit: MediationFit) -> Refit[MediationFit]:
        gram, tilt = fit.space.gram, fit.problem.tilt[:, 0]
        rows = fit.rows.effective_n * (gram[0] @ tilt) ** 2 / (tilt @ gram @ tilt)
        return Refit(
            fit.variant(tilted=True), f"weighted to the other arm's mediators, the treated count as {rows:,.0f}"
        )

    def check(self, answer: Answer[MediationFit]) -> Finding:
        fit, share = answer.fit, answer.fit.base.problem.unmatched
        trigger = f"{share:.0%} of the reference arm have mediators beyond those of all the treated"
        diagnostic = Diagnostic("mediator_overlap", share, math.nan, f"{trigger}.", share > SOME_UNMATCHED)
        if share > MANY_UNMATCHED:
            return Finding(
                diagnostic, Unbounded(), trigger, "So the paths cannot be told apart; proximal gives their total."
            )
        union = Union(lambda: [fit.base, *fit.base.rungs()[:1]]) if diagnostic.concern else None
        return Finding(diagnostic, union, trigger, "The intervals hold the answers of a line and of a curve.")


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
    safeguards = tuple(
        MediatorWeights() if each.name == OwnSlopes.name else each for each in offered(CurvedCovariates(), False, False)
    )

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
            **answer.fit.result_fields(answer, mediator=mediators),
        )
