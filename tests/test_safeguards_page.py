"""Every safeguard has a source, a design that needs it, and a row in the manual."""

import pkgutil
from importlib import import_module

import proxicausal as pc
from validation.ablations import safeguards
from validation.pages import DOCS, families


def test_every_safeguard_is_measured_and_described():
    for module in pkgutil.walk_packages(pc.__path__, "proxicausal."):
        if module.name.split(".")[1] in ("studies", "safeguards"):
            import_module(module.name)
    rules, page = safeguards(), (DOCS / "safeguards.md").read_text(encoding="utf-8")
    removed = {each.safeguard for family in families("validation").values() for each in family.ABLATIONS}
    assert removed == set(rules)
    assert [name for name, rule in rules.items() if not rule.source or f"| `{name}` |" not in page] == []
