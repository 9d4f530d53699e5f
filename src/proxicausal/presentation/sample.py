"""The rows and columns that a result used, in sentences."""

from ..data import SampleSummary
from ..results.wording import in_words, plural


def sample_lines(sample: SampleSummary) -> list[str]:
    used = f"{plural(sample.n_rows, 'row')} used"
    used += "" if sample.n_clusters is None else f", in {plural(sample.n_clusters, 'cluster')}"
    lost = in_words([f"{name} {count:,}" for name, count in sample.missing.items()], most=20)
    used += f"; {sample.n_dropped:,} dropped for missing cells ({lost})." if sample.n_dropped else "; none dropped."
    return [used, *sample.notes]
