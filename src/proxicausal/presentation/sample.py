"""The rows and columns that a result used, in sentences."""

from ..data import SampleSummary
from ..results.wording import in_words, plural

# A sentence names this many columns; the JSON holds them all.
COLUMNS_SHOWN = 20


def sample_lines(sample: SampleSummary) -> list[str]:
    used = f"{plural(sample.n_rows, 'row')} used"
    used += "" if sample.n_clusters is None else f", in {plural(sample.n_clusters, 'cluster')}"
    lost = in_words([f"{name} {count:,}" for name, count in sample.missing.items()], most=COLUMNS_SHOWN)
    incomplete = sample.n_dropped - sample.n_no_person_time
    losses = [f"{incomplete:,} dropped for missing cells ({lost})"] * bool(incomplete)
    losses += [f"{sample.n_no_person_time:,} dropped for no person-time and no events"] * bool(sample.n_no_person_time)
    return [
        f"{used}; {'; '.join(losses) or 'none dropped'}.",
        *_imputed(sample),
        *_reading_lines(sample),
        *sample.notes,
    ]


def _imputed(sample: SampleSummary) -> list[str]:
    cells = [name if count is None else f"{name} {count:,}" for name, count in sample.imputed.items()]
    filled = in_words(cells, most=COLUMNS_SHOWN) or "none"
    return [f"{sample.imputations} imputed tables are pooled; cells imputed: {filled}."] if sample.imputations else []


def _reading_lines(sample: SampleSummary) -> list[str]:
    names: dict[str, list[str]] = {"number": [], "date": [], "category": []}
    for name, column in sample.read_as.items():
        names[column.kind].append(name if column.levels is None else f"{name} ({plural(column.levels, 'level')})")
    headings = {"number": "numbers", "date": "dates", "category": "categories"}
    return [
        f"Read as {headings[kind]}: {in_words(found, most=COLUMNS_SHOWN)}." for kind, found in names.items() if found
    ]
