"""The first of two stages: predict each outcome proxy from the treatment, the covariates and the treatment proxies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, Rows, Variable, as_names, listing
from ....equations.m_estimation import Predictor, Solution, solve_linear
from ....errors import DataError
from ....numerics.arrays import Array, independent_columns, row_products
from ....results.wording import in_words
from ..linear.design import MAX_FEATURES
from .link_slopes import LinkSlopes
from .links import IDENTITY, LOG, LOGIT, Link, Response
from .space import Space, View


def first_stage_space(rows: Rows, interactions: bool) -> Space:
    """The roles' features and, if asked for, the treatment's products with the covariates and its proxies."""
    if not interactions:
        return Space.of(rows)
    width = rows.layout.width("treatment") * rows.layout.width("covariates", "treatment_proxies")
    if width > MAX_FEATURES:
        raise DataError(f"interactions make {width:,} columns, and the limit is {MAX_FEATURES:,}. Leave them out.")

    def products(block: Block) -> Array:
        return row_products(block["treatment"], block.matrix("covariates", "treatment_proxies")[:, 1:])

    return Space.of(rows, further=products, width=width)


@dataclass(frozen=True)
class ProxyRegressions:
    """Each outcome proxy's model, and its linear predictor.

    Attributes:
        held: The 0/1 outcome proxies that a logistic analysis conditions on, by position.
        instruments: How many of the regressors the second stage leaves out.
    """

    responses: Sequence[Response]
    solutions: Sequence[Solution]
    predictions: Sequence[Predictor]
    loadings: View | LinkSlopes
    held: Sequence[int]
    instruments: int

    @classmethod
    def fit(cls, space: Space, view: View, counts: Sequence[str], logistic: bool) -> "ProxyRegressions":
        """In a `logistic` analysis each model also holds the outcome and the other 0/1 proxies, and predicts at 0."""
        adjusted = np.hstack([space.constant, space.forms("covariates")])
        treatment, treatment_proxies = space.forms("treatment"), space.forms("treatment_proxies")
        shared = np.hstack([adjusted, treatment, treatment_proxies, space.further])
        if space.further.size:
            shared = shared[:, independent_columns(shared.T @ space.gram @ shared)]
        positions = space.positions["outcome_proxies"].tolist()
        space.rows.require(shared.shape[1] + len(positions))
        held = [i for i in positions if logistic and i in space.indicators]
        conditions = [*space.positions["outcome"].tolist(), *held] if logistic else []
        responses, solutions = [], []
        for i in positions:
            response = Response.of(space, i, LOGIT if i in held else LOG if space.owners[i] in counts else IDENTITY)
            siblings = [space.indicators[j] for j in held if j != i and space.owners[j] == response.name]
            if siblings:  # a level is compared with the reference level alone
                inside = space.constant[:, 0] - np.sum(siblings, axis=0)
                response = replace(response, exposure=lambda _, features, form=inside: features @ form)  # type: ignore[misc]
            others = [space.indicators[j] for j in conditions if space.owners[j] != response.name]
            responses.append(response)
            solutions.append(response.fit(space, np.column_stack([shared, *others])))
        predictions = [each.part(slice(shared.shape[1])) for each in solutions]
        linear = all(each.link is IDENTITY for each in responses)
        loadings = view if linear else LinkSlopes(space, predictions, adjusted, treatment, treatment_proxies)
        instruments = shared.shape[1] - adjusted.shape[1] - treatment.shape[1]
        return cls(responses, solutions, predictions, loadings, held, instruments)

    def scores(self, rank: int) -> list[Predictor]:
        """The stand-ins for the hidden factors."""
        return [Predictor.combination(self.predictions, direction) for direction in self.loadings.leading(rank).T]

    def score_units(self, space: Space, rank: int, predicted: bool) -> list[tuple[str, float, float]]:
        """Each score's label, with the centre and the scale that put it in its proxy's own units."""
        prefix, positions = "predicted " * predicted, space.positions["outcome_proxies"]
        if rank < len(self.responses):
            return [(f"{prefix}factor {j + 1}", 0.0, 1.0) for j in range(rank)]
        units = [(each.centre, each.scale) for each in self.responses] if predicted else space.units[positions].tolist()
        return [(prefix + space.labels[i], *own) for i, own in zip(positions, units, strict=True)]

    @property
    def assumption(self) -> str:
        names: dict[Link, list[str]] = {}
        for link, name in dict.fromkeys((each.link, each.name) for each in self.responses):
            names.setdefault(link, []).append(name)
        models = in_words([f"{link.name} for {in_words(found)}" for link, found in names.items()])
        return (
            "The treatment, the covariates and the treatment proxies shift the confounder's mean linearly, and "
            f"leave its spread alone. The outcome proxies' model in the confounder is {models}."
        )

    def better_as_lines(self, space: Space) -> list[str]:
        """The proxies with a log link that a straight line fits better.

        Squared errors are divided by the fitted mean plus the overall mean, so that a count's tail does not decide.
        """
        pairs = [pair for pair in zip(self.responses, self.solutions, strict=True) if pair[0].link is LOG]
        if not pairs:
            return []
        lines = [solve_linear(space.gram, fit.regressors, fit.regressors, Predictor(each.form)) for each, fit in pairs]
        forms = np.array(
            [[each.form, line.fitted.form, fit.fitted.form] for (each, fit), line in zip(pairs, lines, strict=True)]
        )
        features = space.features

        def gains(block: Block) -> Array:
            observed, straight, predictor = (forms @ features(block).T).swapaxes(0, 1)
            curved = np.exp(predictor)
            return np.asarray(((observed - curved) ** 2 - (observed - straight) ** 2) / (curved + 1)).T

        return [response.name for (response, _), gain in zip(pairs, space.rows.mean(gains), strict=True) if gain > 0]


def count_proxies(rows: Rows, named: Sequence[str] | None) -> list[str]:
    """The outcome proxies that get a log link: as named, or those with over two values, whole and not negative."""
    proxies = {name: rows.layout.variables[name] for name in rows.layout.names("outcome_proxies")}
    if named is None:
        return [name for name, variable in proxies.items() if _holds_counts(rows, variable)]
    for name in as_names(named, "count_proxies"):
        if name not in proxies:
            raise DataError(f"count_proxies names {name!r}, but the outcome proxies are {listing(list(proxies))}.")
        if proxies[name].low < 0:
            raise DataError(f"count_proxies names {name!r}, which reaches {proxies[name].low:g}; leave it out.")
    return as_names(named, "count_proxies")


def _holds_counts(rows: Rows, variable: Variable) -> bool:
    if variable.levels or variable.two_valued or variable.low < 0 or variable.low % 1 or variable.high % 1:
        return False
    if variable.values:
        return not any(value % 1 for value in variable.values)
    return not rows.reduce(lambda block: np.count_nonzero(block.column(variable.name) % 1))
