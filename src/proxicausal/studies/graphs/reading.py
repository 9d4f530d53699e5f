"""From dagitty text, a file or a networkx graph to a checked `Dag`, and back."""

import contextlib
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...data import listing, natural_order
from ...errors import DataError
from ..calls import require_whole
from . import dagitty
from .dag import Dag
from .dagitty import Sketch

# A networkx DiGraph, dagitty text, or the path of a file that holds such text.
Graph: TypeAlias = Any

# Graphs that people draw and can defend have a few dozen nodes at most.
MAX_NODES = 60
# Ten times the text of a complete graph at that limit; a longer file is something else, such as the data.
MAX_CHARACTERS = 1_000_000
MAX_LEVELS = 1000

# The attributes that give a node each part, in dagitty's long and short spellings.
MARKS = {
    "treatment": ("exposure", "source", "e"),
    "outcome": ("outcome", "target", "o"),
    "hidden": ("latent", "unobserved", "hidden", "l", "u"),
    "covariates": ("adjusted", "a"),
    "selected": ("selected", "s"),
}


def read_sketch(graph: Graph) -> Sketch:
    if isinstance(graph, str | os.PathLike):
        sketch = dagitty.parse(_text(graph))
    elif hasattr(graph, "is_directed") and graph.is_directed():
        sketch = _from_networkx(graph)
    else:
        raise DataError(f"graph is a {type(graph).__name__}; give a networkx DiGraph, dagitty text or a file's path.")
    _check_size(len(sketch.nodes))
    for attributes in sketch.nodes.values():
        if not _is_set(attributes.get("observed", True)):  # as DoWhy marks a hidden node
            attributes["latent"] = True
    if selected := marked(sketch, "selected"):
        raise DataError(
            f"The graph marks {listing(selected)} as selected, and plans here assume that the rows were not "
            "selected on any node. Remove the mark only if the data stand for the whole population."
        )
    return sketch


def marked(sketch: Sketch, part: str) -> list[str]:
    """The nodes whose attributes give them a part."""
    return [name for name, given in sketch.nodes.items() if any(_is_set(given.get(key)) for key in MARKS[part])]


def build_dag(sketch: Sketch, hidden: Collection[str], levels: Mapping[str, int] | None) -> Dag:
    """`hidden` adds to the nodes that the sketch marks as such."""
    pairs = sorted(sketch.bidirected)
    names = [*(f"{left} <-> {right}" for left, right in pairs), *_causes_first(sketch)]
    position = {name: i for i, name in enumerate(names)}
    parents = [0] * len(names)
    for tail, head in sketch.directed:
        parents[position[head]] |= 1 << position[tail]
    for cause, pair in enumerate(pairs):
        for name in pair:
            parents[position[name]] |= 1 << cause
    dag = Dag(tuple(names), tuple(parents), 0, (1 << len(pairs)) - 1, places=_places(sketch))
    unmeasured = dag.named_as([*hidden, *marked(sketch, "hidden")], "hidden")
    return replace(dag, hidden=unmeasured, levels=_checked_levels(dag, levels))


def sketch_of(dag: Dag) -> Sketch:
    sketch = Sketch({name: {} for name in dag.names_of(dag.named)})
    for name in dag.names_of(dag.hidden):
        sketch.nodes[name]["latent"] = True
    for name, (x, y) in dag.places.items():
        # dagitty misreads an exponent.
        sketch.nodes[name]["pos"] = ",".join(
            np.format_float_positional(v, 6, fractional=False, trim="-") for v in (x, -y)
        )
    for node, name in enumerate(dag.names):
        children = dag.names_of(dag.children[node])
        if dag.unnamed >> node & 1:
            sketch.join(children[0], "<->", children[1])
        else:
            sketch.directed.update((name, child) for child in children)
    return sketch


def _text(graph: str | os.PathLike[str]) -> str:
    if isinstance(graph, str) and any(sign in graph for sign in ("{", "->", "<-")) and not os.path.isfile(graph):
        text = graph
    else:
        from charset_normalizer import from_bytes

        try:
            with Path(graph).expanduser().open("rb") as file:
                raw = file.read(MAX_CHARACTERS + 1)
        except (OSError, ValueError) as error:
            raise DataError(
                f"The graph {os.fspath(graph)[:200]!r} is neither a file that can be read nor dagitty text, such as "
                "'dag { U -> A -> Y; U -> Y }'."
            ) from error
        if (found := from_bytes(raw, cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()) is None:
            raise DataError(f"The file {os.fspath(graph)!r} is not UTF-8 text. Save the graph as such.")
        text = str(found)
    if len(text) > MAX_CHARACTERS:
        raise DataError(f"The graph's text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    return text


def _from_networkx(graph: Any) -> Sketch:
    _check_size(len(graph))
    sketch = Sketch({str(name): dict(attributes) for name, attributes in graph.nodes(data=True)})
    if len(sketch.nodes) < len(graph):
        raise DataError("Two nodes of the graph have the same name as text, such as 1 and '1'. Rename one.")
    for tail, head in graph.edges():
        sketch.join(str(tail), "->", str(head))
    return sketch


def _is_set(value: Any) -> bool:
    return str(value).lower() not in ("none", "false", "no", "0")


def _check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise DataError(
            f"The graph has {nodes:,} nodes, and the limit is {MAX_NODES}. Merge nodes that play the same part, or "
            "leave out those that are neither proxies nor causes of the treatment or the outcome."
        )


def _causes_first(sketch: Sketch) -> list[str]:
    """Ties go by name, so that a plan does not depend on the order in which the graph was typed."""
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(sketch.nodes, ()))
    for tail, head in sorted(sketch.directed):
        sorter.add(head, tail)
    try:
        sorter.prepare()
    except CycleError as error:
        raise DataError(
            f"The graph has a cycle: {' -> '.join(error.args[1])}. Remove an edge, or give each time its own node."
        ) from error
    order = []
    while ready := sorter.get_ready():
        order += sorted(ready, key=natural_order)
        sorter.done(*ready)
    return order


def _places(sketch: Sketch) -> dict[str, tuple[float, float]]:
    """Every node's `pos`, or none if any is missing. In dagitty's text, y points down."""
    places = {}
    for name, attributes in sketch.nodes.items():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            place = attributes["pos"]
            x, y = map(float, place.split(",") if isinstance(place, str) else place)
            if math.isfinite(x + y):
                places[name] = x, -y if isinstance(place, str) else y
    return places if len(set(places.values())) == len(sketch.nodes) else {}


def _checked_levels(dag: Dag, levels: Mapping[str, int] | None) -> dict[str, int]:
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        raise DataError(f"levels is {levels!r}; give the number for each node by name, as in {{'U': 3}}.")
    dag.named_as([str(name) for name in levels], "levels")
    for name, count in levels.items():
        require_whole(f"levels[{name!r}]", count, 2, MAX_LEVELS)
    return {str(name): int(count) for name, count in levels.items()}
