from proxicausal.datasets import faint_proxies

from ..case import Case

TITLE = "Many proxies"
COLUMNS = 20


def simulate(rows, widen=1):
    study = faint_proxies(rows, columns=COLUMNS * widen, loading=0.3)
    named = {role: list(study.data.filter(regex=f"^{name[0]}")) for role, name in study.roles.items() if "*" in name}
    return type(study)(study.data, {**study.roles, **named}, study.effect)


CASES = [Case("g-formula, summarised proxies", simulate)]
