"""Multiple imputation by chained equations (van Buuren 2007), with room for what a bridge estimates.

Each incomplete column is regressed on all the others, within each treatment arm. Every regression
has Bayesian bootstrap weights (Rubin 1981), one a cluster, so the tables differ by the doubt in
its coefficients too.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import special

from ..errors import DataError
from ..io.chunks import Chunk, Coded, Column, is_missing
from ..numerics.arrays import Array, row_products
from .draws import draw_levels, draw_numbers
from .filters import outside
from .outcome_model import OutcomeModel
from .profile import FEW_VALUES, SamplingColumns
from .stacks import Imputation, Stack, numbers_of, order_by, require_room, sort_key
from .variables import MAGNITUDES

# Rounds over the columns before the first table, and between tables. Only the other columns' imputed
# cells carry over from a round, and chains like this forget their start within ten (van Buuren 2018).
FIRST_ROUNDS, FURTHER_ROUNDS = 10, 3
# A regression takes products and bends while it has this many rows a coefficient.
ROWS_A_COEFFICIENT = 10
# A number bends at 2 knots up to 1,700 rows, and at 8 from 33,000. A dose's curve is the answer, so it gets more.
KNOTS, CUBE_ROOTS_A_KNOT, DOSE_KNOTS = (2, 8), 4, 3
# This many columns have about a hundred products, which is as many as a round can afford.
MOST_PAIRED = 15
# A product's factors are cut at this standard score, or two incomplete columns could drive each other ever further.
FACTOR_REACH = 2
# The rows that a regression needs beyond its coefficients, and that an arm needs to have a mean of its own.
SPARE_ROWS = 5
# A column is drawn with a model of the outcome when that shows a curve in it at this level, as a fit would ask.
CURVE_LEVEL = 0.01


@dataclass(eq=False)
class _Variable:
    """A column, with its latest draws in the `missing` cells. A category's values are positions in `levels`."""

    name: str
    values: Array
    missing: Array
    levels: Array | None
    centre: float = 0.0
    scale: float = 1.0
    ends: tuple[float, float] = (0.0, 1.0)  # no draw acts as a predictor beyond the values seen
    knots: Array | tuple[()] = ()
    curved: bool = False  # the outcome bends in it, or it modifies another column's slope

    @classmethod
    def of(cls, name: str, column: Column, role: str | None) -> "_Variable":
        values = numbers_of(column).astype(float)
        # A cell that cannot be used is refused later; here it must not overflow.
        missing = is_missing(column) | (np.abs(values) > MAGNITUDES[1])
        if missing.all():
            raise DataError(f"Column {name!r} has no value from which to impute the others. Leave it out.")
        ranks = sort_key(column)
        distinct, first = np.unique(ranks[~missing], return_index=True)
        seen = values[~missing]
        if role == "event" or isinstance(column, Coded) or len(distinct) <= 2:
            return cls(name, np.searchsorted(distinct, np.where(missing, distinct[0], ranks)), missing, seen[first])
        count = int(np.clip(np.cbrt(len(seen)) / CUBE_ROOTS_A_KNOT, *KNOTS)) + DOSE_KNOTS * (role == "treatment")
        knots = np.setdiff1d(np.quantile(seen, np.arange(1, 1 + count) / (1 + count)), distinct[[0, -1]])
        centre, scale = seen.mean(), seen.std()
        return cls(name, values, missing, None, centre, scale, (distinct[0], distinct[-1]), (knots - centre) / scale)

    @property
    def encoded(self) -> Array:
        if self.levels is None:
            return self._scores(self.values)
        return (self.values[:, None] == np.arange(1, len(self.levels))) * 1.0

    def _scores(self, values: Array) -> Array:
        return ((values.clip(*self.ends) - self.centre) / self.scale)[:, None]

    def with_bends(self, values: Array) -> Array:
        scores = self._scores(values)
        return np.hstack([scores, scores**2, np.maximum(scores - self.knots, 0)])

    @property
    def raw(self) -> Array:
        return self.values if self.levels is None else self.levels[self.values]


@dataclass(frozen=True)
class _Chain:
    """`groups` numbers each row's cluster, and its level of any category that has too many for indicators."""

    variables: Mapping[str, _Variable]
    roles: Mapping[str, Sequence[str]]
    weight: Array
    clusters: Array
    groups: Sequence[Array]
    rng: np.random.Generator

    @classmethod
    def of(cls, table: Chunk, roles: Mapping[str, Sequence[str]], sampling: SamplingColumns, seed: int) -> "_Chain":
        named = {name: role for role, names in roles.items() for name in names}
        columns = dict(sorted(table.columns.items()))
        groups = {
            name: np.unique(sort_key(column), return_inverse=True)[1]
            for name, column in columns.items()
            if isinstance(column, Coded) and (name not in named or len(np.unique(column.codes)) > FEW_VALUES)
        }
        predictors = {name: each for name, each in columns.items() if name in named and name not in groups}
        if "event" in roles:
            predictors |= {
                name: _cumulative_hazard(predictors[name]) for name in roles["outcome"] if name in predictors
            }
        weight = np.nan_to_num(np.asarray(columns[sampling.weights])) if sampling.weights else np.ones(len(table))
        if not weight.any():
            raise DataError("The table has no usable rows from which to impute.")
        weight = weight / weight.mean()
        if sampling.weights:
            predictors[sampling.weights] = np.log(weight.clip(weight[weight > 0].min()))
        if sampling.time:
            predictors[sampling.time] = columns[sampling.time]
        variables = {name: _Variable.of(name, column, named.get(name)) for name, column in predictors.items()}
        clusters = min((groups[name] for name in sampling.cluster), key=np.max, default=np.arange(len(table)))
        if sampling.strata and sampling.cluster:  # labels repeat across strata
            pairs = groups[sampling.strata] * (clusters.max() + 1) + clusters
            clusters = groups[sampling.cluster[0]] = np.unique(pairs, return_inverse=True)[1]
        return cls(variables, roles, weight, clusters, list(groups.values()), np.random.default_rng(seed))

    def tables(self, count: int) -> Iterator[int]:
        """Stops whenever the variables hold a new table."""
        incomplete = [each for each in self.variables.values() if each.missing.any()]
        for each in incomplete:
            each.values[each.missing] = self.rng.choice(each.values[~each.missing], each.missing.sum())
        encoded = {name: each.encoded for name, each in self.variables.items()}

        def advance(rounds: int) -> None:
            chained = len(incomplete) > 1 or self.groups or incomplete[0].curved
            for each in incomplete * (rounds if chained else 1):
                weight = self.weight * self.rng.exponential(size=self.clusters.max() + 1)[self.clusters]
                (self._redraw_by_outcome if each.curved else self._redraw)(each, encoded, weight)
                self._keep_shared(each)
                encoded[each.name] = each.encoded

        advance(FIRST_ROUNDS)
        # Curves are sought in a whole table, since the complete rows show false ones if the outcome selects them.
        for each in incomplete:
            tests = [model.curvature() for _, model in self._outcome_models(each, encoded)]
            each.curved = bool(tests) and special.chdtrc(*np.sum(tests, axis=0)[::-1]) < CURVE_LEVEL
        if any(each.curved for each in incomplete):
            advance(FIRST_ROUNDS)
        for table in range(count):
            if table:
                advance(FURTHER_ROUNDS)
            yield table

    def _outcome_models(self, target: _Variable, encoded: Mapping[str, Array]) -> Iterator[tuple[Array, OutcomeModel]]:
        """With its rows, one for each arm that can bear it. A bridge needs only the proxies' covariances."""
        outcome, given = self._of_role("outcome"), [*self.roles.get("covariates", ()), *self.roles.get("treatment", ())]
        if outcome is None or target.levels is not None or target.name not in given or "event" in self.roles:
            return
        lines, *further = self._predictors(target, encoded, outcome)
        plain = lines[
            :, : sum(each.shape[1] for name, each in encoded.items() if name not in (target.name, outcome.name))
        ]
        for rows in (np.flatnonzero(arm & (self.weight > 0)) for arm in self._arms(target)):
            if len(rows) >= 2 * lines.shape[1] + ROWS_A_COEFFICIENT * (2 + len(target.knots)):
                partners = plain[rows, : None if len(rows) >= 2 * ROWS_A_COEFFICIENT * plain.shape[1] else 0]
                others = np.hstack([each[rows] for each in _affordable(lines, further, len(rows))])
                values = encoded[outcome.name][rows, 0]
                yield rows, OutcomeModel(values, others, partners, target.values[rows], target.with_bends)

    def _redraw_by_outcome(self, target: _Variable, encoded: Mapping[str, Array], weight: Array) -> None:
        models = list(self._outcome_models(target, encoded))
        if len(models) < len(self._arms(target)):
            self._redraw(target, encoded, weight)
        for rows, model in models:
            if (wanted := target.missing[rows]).any() and np.ptp(model.outcome):
                target.values[rows[wanted]] = model.draw(wanted, weight[rows], self.rng)

    def _redraw(self, target: _Variable, encoded: Mapping[str, Array], weight: Array) -> None:
        lines, *further = self._predictors(target, encoded)
        seen, size = ~target.missing & (self.weight > 0), lines.shape[1]
        if seen.sum() < size + SPARE_ROWS:
            raise DataError(
                f"Column {target.name!r} has {seen.sum():,} values, too few to impute the rest from {size:,} other "
                "columns. Leave it out, or use fewer covariates."
            )
        for arm in self._arms(target):
            if not (wanted := arm & target.missing).any():
                continue
            if (arm & seen).sum() < SPARE_ROWS:
                raise DataError(
                    f"Column {target.name!r} is missing in all of one treatment arm, or nearly, so imputing it there "
                    "would assume the answer. Leave out that column, or that arm."
                )
            known = arm & seen if (arm & seen).sum() >= 2 * size + SPARE_ROWS else seen
            terms = _affordable(lines, further, known.sum())
            old, new = (np.hstack([each[rows] for each in terms]) for rows in (known, wanted))
            draw = draw_numbers if target.levels is None else draw_levels
            target.values[wanted] = draw(old, target.values[known], weight[known], new, self.rng)

    def _arms(self, target: _Variable) -> list[Array]:
        treatment = self._of_role("treatment")
        if treatment is None or treatment is target or treatment.levels is None:
            return [np.ones(len(target.values), dtype=bool)]
        return [treatment.values == arm for arm in range(len(treatment.levels))]

    def _of_role(self, role: str) -> _Variable | None:
        return next((self.variables[name] for name in self.roles.get(role, ()) if name in self.variables), None)

    def _predictors(
        self, target: _Variable, encoded: Mapping[str, Array], omitted: _Variable | None = None
    ) -> list[Array]:
        """Lines; a dose's bends; products that stand in for a fit by arm; other bends; and all pairs' products."""
        others = [each for each in self.variables.values() if each not in (target, omitted)]
        nothing = np.empty((len(target.values), 0))
        plain = np.hstack([nothing, *(encoded[each.name] for each in others)])
        lines = [plain, *(_mean_of_others(np.hstack([plain, encoded[target.name]]), each) for each in self.groups)]
        treatment, outcome, event = map(self._of_role, ("treatment", "outcome", "event"))
        if event is not None and outcome is not None and target is not event and target is not outcome:
            lines.append(encoded[event.name] * encoded[outcome.name])
        dose = treatment if treatment in others and treatment and treatment.levels is None else None
        partner = outcome if target is treatment else dose
        products = [] if partner is None or partner is omitted else [plain * encoded[partner.name][:, :1]]
        bends = {each: np.maximum(encoded[each.name] - each.knots, 0) for each in others if each.levels is None}
        paired = combinations(others if plain.shape[1] <= MOST_PAIRED else (), 2)
        tamed = {each: encoded[each.name].clip(-FACTOR_REACH, FACTOR_REACH) for each in others}
        pairs = [row_products(tamed[i], tamed[j]) for i, j in paired if treatment not in (i, j)]
        of_dose = [bends.pop(dose)] if dose else []
        return [np.hstack([nothing, *each]) for each in (lines, of_dose, products, bends.values(), pairs)]

    def _keep_shared(self, target: _Variable) -> None:
        """A column that describes whole clusters has one value in each: the one seen, or else the first drawn."""
        for group in self.groups:
            order = np.lexsort([target.missing, group])
            first = order[np.searchsorted(group[order], group)]
            repeated = ~target.missing & (first != np.arange(len(group)))
            if repeated.sum() >= SPARE_ROWS and (target.values[first] == target.values)[repeated].all():
                target.values[:] = target.values[first]


def _affordable(lines: Array, further: Sequence[Array], rows: int) -> list[Array]:
    terms = [lines]
    for more in further:
        if ROWS_A_COEFFICIENT * sum(each.shape[1] for each in [*terms, more]) <= rows:
            terms.append(more)
    return terms


def impute(
    whole: Chunk, roles: Mapping[str, Sequence[str]], sampling: SamplingColumns, how: Imputation, seed: int
) -> Stack:
    """Fill the missing cells `how.count` times. `roles` names the columns that play each part."""
    whole = _written_out(whole, sampling.counts)
    order = order_by(whole, list(whole.columns))
    analysed = order[~outside(sampling.subset, whole)[order]] if sampling.subset else order
    chain = _Chain.of(whole[analysed], roles, sampling, seed)
    spared = [*how.spared, *["outcome"] * ("event" in roles)]
    filled = [name for role, names in roles.items() if role not in spared for name in names if name in chain.variables]
    gaps = {name: gap for name in filled if (gap := is_missing(whole.columns[name][analysed])).any()}
    require_room(len(whole) * (len(whole.columns) + len(gaps) * how.count))
    varying = {name: whole.columns[name][np.tile(np.arange(len(whole)), how.count)] for name in gaps}
    for table in chain.tables(how.count) if gaps else ():
        for name, gap in gaps.items():
            numbers_of(varying[name])[table * len(whole) + analysed[gap]] = chain.variables[name].raw[gap]
    imputed = {name: int(gap.sum()) for name, gap in gaps.items()}
    return Stack(whole, varying, how.count, np.argsort(order), sampling.counts, imputed)


def _written_out(whole: Chunk, counts: str | None) -> Chunk:
    """Each occurrence of a row is imputed apart."""
    if counts is None:
        return whole
    times = np.rint(np.asarray(whole.columns[counts], dtype=float))
    require_room(np.nansum(times) * len(whole.columns))
    ones = np.where(np.isnan(times), np.nan, 1.0)
    rows = np.repeat(np.arange(len(whole)), np.nan_to_num(times, nan=1).astype(int))
    return replace(whole, columns={**whole.columns, counts: ones})[rows]


def _cumulative_hazard(times: Column) -> Column:
    """Nelson and Aalen's, of leaving for any reason. The time itself predicts badly (White and Royston 2009)."""
    if isinstance(times, Coded):
        return times
    _, position, leaving = np.unique(times[~np.isnan(times)], return_inverse=True, return_counts=True)
    hazards = np.full(len(times), np.nan)
    hazards[~np.isnan(times)] = np.cumsum(leaving / np.cumsum(leaving[::-1])[::-1])[position]
    return hazards


def _mean_of_others(columns: Array, group: Array) -> Array:
    """With these as predictors, a regression is that of a random intercept (Resche-Rigon and White 2018)."""
    centred = columns - columns.mean(axis=0)
    totals = np.zeros((group.max() + 1, columns.shape[1]))
    np.add.at(totals, group, centred)
    return np.asarray((totals[group] - centred) / np.bincount(group)[group, None])
