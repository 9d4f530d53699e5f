"""Several linear models on one design, whose variances come from one pass."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ....data import Rows
from ....equations.iv import IVInference, LinearIV
from ....errors import DataError
from ....inference.estimates import Estimates
from ....results.estimand import Means
from .averages import Averages


@dataclass(frozen=True, eq=False)
class Batch:
    """Solving a model costs no pass. The first call for inference serves every model that is waiting."""

    rows: Rows
    averages: Averages
    with_adjustment: bool = False
    _waiting: list[tuple[LinearIV, float]] = field(default_factory=list)
    _done: dict[int, tuple[LinearIV, IVInference]] = field(default_factory=dict)

    def add(self, model: LinearIV, inflation: float) -> LinearIV:
        """`inflation` is the model's small-sample factor."""
        self._waiting.append((model, inflation))
        return model

    def inference(self, model: LinearIV) -> IVInference:
        """The model's averages, and their change from the crude ones."""
        if id(model) not in self._done:
            models = [each for each, _ in self._waiting]
            inflations = [inflation for _, inflation in self._waiting]
            if self.adjusted is not None and id(self.adjusted) not in self._done:
                models, inflations = [*models, self.adjusted], [*inflations, inflations[0]]
            models, inflations = [*models, self.crude], [*inflations, inflations[0]]
            found = self.averages.iv_inference(self.rows, models, inflations)
            self._done.update({id(each): (each, own) for each, own in zip(models, found, strict=True)})
            self._waiting.clear()
        return self._done[id(model)][1]

    def estimates(self, model: LinearIV) -> Estimates:
        return self.inference(model).estimates

    def comparators(self, guarded: bool) -> tuple[Means | None, ...]:
        """Without the proxies, and with them as ordinary covariates. If `guarded`, their sets allow for few units."""
        leverage = self.averages.leverage(self.rows, self.crude) if guarded else None

        def means(model: LinearIV) -> Means:
            found = self.estimates(model) if guarded else self.estimates(model).plain()
            return self.averages.means(leverage.widen(found) if leverage else found)

        return tuple(None if model is None else means(model) for model in (self.crude, self.adjusted))

    @cached_property
    def crude(self) -> LinearIV:
        return self.averages.design.regression()

    @cached_property
    def adjusted(self) -> LinearIV | None:
        """Ordinary adjustment, where the rows are enough for it."""
        design, proxies = self.averages.design, ("outcome_proxies", "treatment_proxies")
        if not self.with_adjustment:
            return None
        with suppress(DataError):
            design.inflation(self.rows, design.layout.width(*proxies), spare=0)
            return design.regression(*proxies)
        return None
