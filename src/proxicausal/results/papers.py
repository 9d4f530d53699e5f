"""What the maketables package reads, so that results stand beside other models in a paper's table."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..data import SampleSummary
from . import wording
from .effects import Effect

# maketables puts one label, unescaped, into LaTeX, Word and HTML alike. These characters act in at
# least one of them, or in its own syntax for interactions, so they are written in words.
_IN_WORDS = {
    **{"&": " and ", "%": " percent ", "$": " dollar ", "#": " no. ", "<": " under ", ">": " over "},
    **{"^": " to the ", "~": " about ", "\\": "/", "|": "/", ":": ",", "*": " x ", "`": "'"},
    **{"{": "(", "}": ")", "[": "(", "]": ")"},
}
# Control characters, and the others that Word's XML cannot hold.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _inert(name: str) -> str:
    """Underscores stay, so that the row still lines up with another package's; labels remove them."""
    words = _UNWRITABLE.sub(" ", name).translate(str.maketrans(_IN_WORDS))
    return " ".join(re.sub(r"(?<=C)\(", " (", words).split())


def inert_label(text: str) -> str:
    """For a table that is matched with no other, and so needs no underscores."""
    return _inert(text.replace("_", " ").replace("<=", " ≤ ").replace(">=", " ≥ "))


class PaperTable:
    """The plug-in attributes of maketables."""

    effects: tuple[Effect, ...]
    sample: SampleSummary
    alpha: float
    method: str

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        effects = [effect for effect in self.effects if not effect.is_level] or list(self.effects)
        interval = f"ci{100 * (1 - self.alpha):g}"
        rows = [
            (own.estimate, own.std_error, own.statistic, own.p_value, own.confidence_set.low, own.confidence_set.high)
            for own in (effect.inference for effect in effects)
        ]
        return pd.DataFrame(rows, _row_names(effects), ["b", "se", "t", "p", f"{interval}l", f"{interval}u"])

    @property
    def __maketables_depvar__(self) -> str:
        """A row with a label of its own, such as a restricted mean beside a risk, names its outcome there."""
        unlabelled = [effect for effect in self.effects if effect.label is None]
        outcomes = {effect.outcome for effect in unlabelled or self.effects}
        return _inert(str(self.effects[0].outcome)) if len(outcomes) == 1 else "Outcomes"

    @property
    def __maketables_var_labels__(self) -> dict[str, str]:
        names = [*self.__maketables_coef_table__.index, self.__maketables_depvar__]
        return {name: name.replace("_", " ") for name in names if "_" in name}

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return {"vcov_type": "hetero" if self.sample.n_clusters is None else "clustered", "clustervar": None}

    def __maketables_stat__(self, key: str) -> Any:
        """Keys read as labels, since maketables takes labels from the first model alone."""
        stats = {"N": self.sample.n_rows, "Clusters": self.sample.n_clusters, "Method": self.method}
        main = self.effects[0].inference
        return (stats | {"Confidence set": wording.interval(main.confidence_set, wording.digits_for(main))}).get(key)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        """The set is shown because, with weak proxies, the standard error alone would mislead."""
        return ["N", "Method", "Confidence set"]


def _row_names(effects: Sequence[Effect]) -> list[str]:
    """The bare term where it means what a regression's coefficient does, and otherwise the full label."""

    def name(effect: Effect) -> str:
        plain = effect.contrast in (None, "1 vs 0", "True vs False", "per unit") and effect.estimand != "att"
        text, scale = wording.label(effect), f"({effect.scale.replace('-', ' ')})"
        if plain and effect.group is None and effect.label is None and terms.count(effect.term) == 1:
            text = effect.term
        return _inert(text if effect.scale == "difference" or text.endswith(scale) else f"{text} {scale}")

    terms = [effect.term for effect in effects if effect.group is None]
    names = [name(effect) for effect in effects]
    repeated = pd.Index(names).duplicated(keep=False)
    return [f"{text} ({i + 1})" if again else text for i, (text, again) in enumerate(zip(names, repeated, strict=True))]
