"""A picture of a graph, with each node coloured by its role."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text

from ..numerics.arrays import Array
from ..studies.graphs.dag import Dag, each
from ..studies.graphs.query import Query
from ..studies.graphs.reading import sketch_of
from . import plots

# Light tints of the common palette, on which black text stays readable.
COLOURS = {
    "treatment": "#F0C266",
    "outcome": "#8CC4E8",
    "treatment proxy": "#FBEBC8",
    "outcome proxy": "#DCEEF9",
    "also in the plan": "#BFE6DA",
    "not used": "#EEEEEE",
    "hidden": "white",
}
EDGE_COLOUR = "#444444"
NAME_CHARACTERS = 14
# Room around the nodes, for their labels and for bent edges.
MARGIN = 0.13
# An edge takes the first of these bends that keeps it this far from other nodes, in a picture of side 1.
BENDS, CLEARANCE = (0.0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45), 0.075
# A few sweeps settle the order of nodes within their columns.
SWEEPS = 4


def draw(query: Query, ax: Axes | None = None) -> Axes:
    dag, roles, sketch = query.dag, _roles(query), sketch_of(query.dag)
    places = _scaled(dag.places or _layered(dag))
    ax = plots.axes(ax, height=max(plots.FIGURE_INCHES[1], np.sqrt(len(places))))
    size = 11 if len(places) <= 12 else 8
    labels = {
        name: ax.text(x, y, plots.plain(name, NAME_CHARACTERS), ha="center", va="center", fontsize=size, zorder=3)
        for name, (x, y) in places.items()
    }
    for name, label in labels.items():
        label.set_bbox({"boxstyle": "round,pad=0.45", **_style(roles[name])})
    violations = query.proxy_check.violations if query.proxy_check is not None else ()
    broken = {frozenset(pair) for violation in violations for pair in pairwise(violation.nodes)}
    for edges, both_ways in ((sketch.directed, False), (sketch.bidirected, True)):
        for tail, head in sorted(edges):
            bend = _bend(places, tail, head, BENDS[3:] if both_ways else BENDS)
            _arrow(ax, labels[tail], labels[head], bend, both_ways, {tail, head} in broken)
    ax.set(xlim=(-MARGIN, 1 + MARGIN), ylim=(-MARGIN, 1 + MARGIN))
    ax.set_axis_off()
    keys: list[Patch | Line2D] = [Patch(label=role, **_style(role)) for role in COLOURS if role in roles.values()]
    if broken:
        keys.append(Line2D([], [], color=plots.CRUDE, linewidth=2.2, label="path that breaks the choice"))
    ax.legend(handles=keys, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=9)
    return ax


def _style(role: str) -> dict:
    return {"facecolor": COLOURS[role], "edgecolor": EDGE_COLOUR, "linestyle": "--" if role == "hidden" else "-"}


def _roles(query: Query) -> dict[str, str]:
    """The proxies that the user chose, or else those of the plan."""
    dag = query.dag
    roles = dict.fromkeys(dag.names_of(dag.observed), "not used") | dict.fromkeys(dag.names_of(dag.hidden), "hidden")
    roles |= dict.fromkeys(getattr(query.answer, "columns", ()), "also in the plan")
    for choice in [query] if query.treatment_proxies else query.bridges:
        roles |= dict.fromkeys(choice.treatment_proxies, "treatment proxy")
        roles |= dict.fromkeys(choice.outcome_proxies, "outcome proxy")
    return roles | dict.fromkeys(query.treatments, "treatment") | {query.outcome: "outcome"}


def _layered(dag: Dag) -> dict[str, tuple[float, float]]:
    """Causes to the left of their effects, each node near the height of its neighbours."""
    depths: dict[int, int] = {}
    for node in each(dag.named):
        depths[node] = max((depths[parent] + 1 for parent in each(dag.parents[node] & dag.named)), default=0)
    columns = defaultdict(list)
    for node, depth in depths.items():
        columns[depth].append(node)
    heights = dict.fromkeys(depths, 0.0)

    def pull(node: int) -> float:
        neighbours = (dag.parents[node] | dag.children[node]) & dag.named
        return float(np.mean([heights[other] for other in each(neighbours | 1 << node)]))

    for _ in range(SWEEPS):
        for depth, column in columns.items():
            column.sort(key=pull)
            # Columns are staggered along an arc, so that a chain of nodes does not hide the edges that skip one.
            shift = 2 * (2 * depth / max(len(columns) - 1, 1) - 1) ** 2
            heights |= {node: i - (len(column) - 1) / 2 + shift for i, node in enumerate(column)}
    return {dag.names[node]: (depths[node], heights[node]) for node in depths}


def _scaled(places: Mapping[str, tuple[float, float]]) -> dict[str, Array]:
    points = np.array(list(places.values()), dtype=float)
    centre, span = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    return dict(zip(places, 0.5 + (points - centre) / np.where(span > 0, span, 1), strict=True))


def _bend(places: Mapping[str, Array], tail: str, head: str, bends: tuple[float, ...]) -> float:
    start, step = places[tail], places[head] - places[tail]
    others = np.array([place for name, place in places.items() if name not in (tail, head)]).reshape(-1, 1, 2)
    along = np.linspace(0, 1, 21)[:, None]

    def clearance(bend: float) -> float:
        curve = start + along * step + 2 * along * (1 - along) * bend * np.array([step[1], -step[0]])
        inside = np.abs(curve - 0.5).max() < 0.5 + MARGIN
        return float(np.linalg.norm(others - curve, axis=-1).min(initial=CLEARANCE)) if inside else 0.0

    return max(bends, key=clearance)


def _arrow(ax: Axes, tail: Text, head: Text, bend: float, both_ways: bool, broken: bool) -> None:
    style = {
        "arrowstyle": "<|-|>" if both_ways else "-|>",
        "connectionstyle": f"arc3,rad={bend}",
        "patchA": tail.get_bbox_patch(),
        "patchB": head.get_bbox_patch(),
        "color": plots.CRUDE if broken else EDGE_COLOUR,
        "linewidth": 2.2 if broken else 1.0,
        "linestyle": "--" if both_ways else "-",
    }
    # Arrows are drawn after the labels, whose boxes have no size until then.
    arrow = ax.annotate("", head.get_position(), tail.get_position(), arrowprops=style, zorder=head.get_zorder() + 1)
    arrow.set_in_layout(False)
