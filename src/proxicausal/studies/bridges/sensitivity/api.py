"""The public function."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from ....data import Data, Rows, columns_of
from ....errors import DataError, NotIdentifiedError
from ....inference.intervals import Inference
from ....results import Effect, Result
from ....results.call import files_among
from .. import METHODS
from ..api import read_rows
from ..question import BridgeMethod, Question
from .e_value import e_values
from .result import TIPPING_POINTS, Sensitivity
from .tipping import Path
from .violations import ForbiddenEffect, from_zero, violations

# The scale on which a treatment proxy is taken to act on the outcome.
LINKS = {
    **dict.fromkeys(("g-formula", "2sls", "ipw", "doubly-robust"), "identity"),
    "log-linear": "log",
    "logistic": "logit",
}
# These would react to the trial violation itself, which the data may well contradict.
HELD_FIXED = ("hidden-factors", "overidentification", "overlap")
# With more choices of proxies than this, only those that leave one out are fitted.
MAX_CHOICES = 50


def sensitivity(fit: Result, data: Data = None) -> Sensitivity:
    """How large a violation of a proxy's exclusion would overturn a bridge's conclusion.

    Two violations are tried, one at a time: a treatment proxy that affects the outcome, and a
    treatment that affects an outcome proxy. The effect is also fitted again, on the same rows,
    with each choice of proxies. All of it is on the fit's scale. An E-value covers confounding
    that the proxies do not see.

    Args:
        fit: A result of `proximal` with a linear, weighted, doubly robust, log-linear or logistic bridge.
        data: The table that was fitted. A file is read again without being named.
    """
    call = fit.call if isinstance(fit, Result) else None
    if call is None or call.function != "proximal" or fit.method not in LINKS:
        raise DataError(f"sensitivity takes a result of proximal with one of the methods {', '.join(LINKS)}.")
    if fit.details.get("dropout"):
        raise DataError("sensitivity cannot allow for missing outcomes. Give it a fit without dropout.")
    if data is None and call.source is None:
        raise DataError("A result keeps none of its rows, so give the table too: sensitivity(fit, data).")
    data = call.source if data is None else data
    reading = {key: call.arguments.get(key) for key in ("sheet", "encoding")}
    arguments = {**call.arguments, "by": columns_of(data, "by", {"by": call.arguments.get("by")}, **reading)}
    method = METHODS.choose(arguments.pop("method", None) or fit.method)
    question = Question(**{each.name: arguments.pop(each.name) for each in fields(Question) if each.name in arguments})
    rows = read_rows(data, method, question, **arguments)
    found, before = (each.effects[0].inference for each in (method.fit(rows, question), fit))
    if not np.isclose(found.estimate, before.estimate, rtol=0, atol=1e-6 * before.std_error, equal_nan=True):
        raise DataError("These data give another estimate than the fit did. Give the table that was fitted.")

    question, main = replace(question, by=()), fit.effects[0]
    count = fit.details.get("n_confounders") if "n_confounders" in method.honours else None

    def refit(held: Sequence[str], changed: Rows) -> Effect:
        safeguards = [name for name in fit.record.safeguards if name not in held]
        # A path is moved to pass through the reported estimate, and must be smooth to be searched.
        changed = replace(changed, screens=False)
        return method.fit(changed, replace(question, n_confounders=count, safeguards=safeguards)).effects[0]

    def path(violation: ForbiddenEffect) -> Path:
        found = Path(violation, partial(refit, HELD_FIXED), main)
        # A large violation carries a curved bridge beyond its data, where it may turn back; a line does not.
        return Path(violation, partial(refit, (*HELD_FIXED, "ladder")), main) if math.isnan(found.cancelling) else found

    def as_ratio() -> Effect | None:
        if main.contrast == "per unit" or "scale" not in method.honours:
            return None
        ratio = method.fit(from_zero(rows), replace(question, scale="ratio")).effects[0]
        return None if ratio.reason else ratio

    compared = replace(question, scale=None).estimand_in(rows.layout)
    paths = list(map(path, violations(rows, compared, LINKS[fit.method])))
    return Sensitivity(
        title=f"Sensitivity of the {fit.title[0].lower()}{fit.title[1:]}",
        method=fit.method,
        effects=tuple(_choices(method, rows, question)),
        diagnostics=fit.diagnostics,
        assumptions=("Each violation is linear, and is the only one.", *fit.assumptions),
        sample=fit.sample,
        alpha=fit.alpha,
        tables={TIPPING_POINTS: pd.DataFrame([each.tipping_point() for each in paths])},
        details=dict(zip(("e_value", "e_value_interval"), e_values(main, rows.layout, as_ratio), strict=True)),
        record=fit.record,
        curves=pd.concat([each.curve() for each in paths], ignore_index=True),
        call=replace(call, then="sensitivity", inputs=call.inputs + files_among(data)),
    )


def _subsets(parts: Sequence[Any], smallest: int) -> list[tuple[Any, ...]]:
    return [chosen for size in range(len(parts), max(smallest, 1) - 1, -1) for chosen in combinations(parts, size)]


def _choices(method: BridgeMethod, rows: Rows, question: Question) -> Iterator[Effect]:
    roles = rows.layout.roles
    z, w = roles["treatment_proxies"], roles["outcome_proxies"]
    if (2 ** len(z) - 1) * (2 ** len(w) - 1) <= MAX_CHOICES:
        choices = list(product(_subsets(z, 1), _subsets(w, 1)))
    else:
        choices = [(some, w) for some in _subsets(z, len(z) - 1)] + [(z, some) for some in _subsets(w, len(w) - 1)[1:]]
    effect = None
    for some_z, some_w in choices:
        chosen = {"treatment_proxies": some_z, "outcome_proxies": some_w}
        layout = replace(rows.layout, roles={**roles, **chosen})
        k, m = (layout.width(role) for role in chosen)
        if method.name == "2sls" and k < m:
            continue
        asked = replace(question, n_confounders=question.n_confounders and min(question.n_confounders, k, m))
        try:
            effect = method.fit(replace(rows, layout=layout), asked).effects[0]
        except (DataError, NotIdentifiedError) as error:
            assert effect is not None  # the first choice is the fit's own
            effect = replace(effect, inference=Inference(math.nan), reason=str(error))
        names = {role: ", ".join(layout.names(role)) for role in chosen}
        yield replace(effect, label="proxies " + " | ".join(names.values()), extra=names)
