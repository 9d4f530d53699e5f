import contextlib

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import proxicausal as pc
from proxicausal.studies.graphs.dagitty import Sketch, parse, write

EXPORTED = """dag {
bb="-3.2,-2.5,3.1,2.4"
"Flu jab" [exposure,pos="-1.000,1.000"]
"Health-seeking" [latent,pos="0.000,-1.500"]
Age [adjusted,pos="0.000,2.000"]
Death [outcome,pos="1.000,1.000"]
check.up [pos="-2.000,0.000"]
injury_1 [pos="2.000,0.000"]
"Flu jab" -> Death [pos="0.100,0.900"]
"Health-seeking" -> "Flu jab"
"Health-seeking" -> Death
"Health-seeking" -> check.up
"Health-seeking" -> injury_1
Age -> "Flu jab"
Age -> Death
Death <-> injury_1
check.up -> "Flu jab"
}
"""
BARE = st.text("abdgXY019_.é", min_size=1, max_size=4)
NAMES = st.one_of(
    BARE, st.text(min_size=1, max_size=6), st.sampled_from(["dag", "graph", "a -> b", 'x"y', "\\", "{", "#"])
)
VALUES = st.one_of(st.just(True), st.text(max_size=5))


@st.composite
def sketches(draw):
    names = draw(st.lists(NAMES, min_size=2, max_size=6, unique=True))
    sketch = Sketch({name: draw(st.dictionaries(BARE, VALUES, max_size=2)) for name in names})
    for left, right, *_ in draw(st.lists(st.permutations(names), max_size=8)):
        sketch.join(left, draw(st.sampled_from(["->", "<-", "<->"])), right)
    return sketch


@settings(max_examples=150)
@given(sketches())
def test_what_is_written_is_read_back(sketch):
    assert parse(write(sketch)) == sketch


@settings(max_examples=150)
@given(st.data())
def test_a_chain_of_groups_means_every_edge_between_neighbours(data):
    names = iter(data.draw(st.lists(BARE, min_size=12, max_size=12, unique=True)))
    groups = [
        [next(names) for _ in range(size)] for size in data.draw(st.lists(st.integers(1, 3), min_size=2, max_size=4))
    ]
    space, between = st.sampled_from(["", " ", "\n", "\t ", "\r\n"]), st.sampled_from([" ", ";", ", ", "\n"])
    texts = [group[0] if len(group) == 1 else "{" + data.draw(between).join(group) + "}" for group in groups]
    text, expected = texts[0], Sketch({name: {} for group in groups for name in group})
    for before, after, written in zip(groups, groups[1:], texts[1:], strict=False):
        arrow = data.draw(st.sampled_from(["->", "<-", "<->"]))
        text += data.draw(space) + arrow + data.draw(space) + written
        pairs = [(left, right) for left in before for right in after]
        expected.directed |= {"->": set(pairs), "<-": {pair[::-1] for pair in pairs}, "<->": set()}[arrow]
        expected.bidirected |= {tuple(sorted(pair)) for pair in pairs if arrow == "<->"}
    assert parse("dag" + data.draw(space) + "{" + text + "}") == expected


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'{}[]=,;"\\@-<> \nAY', "dag", "->", "<->", "latent", "pos", "strict"]), max_size=14))
def test_any_text_gives_a_plan_or_a_data_error(pieces):
    with contextlib.suppress(pc.DataError):
        assert str(pc.identify("".join(pieces) + " A -> Y", treatment="A", outcome="Y"))


def test_an_export_of_the_web_editor_carries_its_roles_and_places():
    plan = pc.identify(EXPORTED)
    [bridge] = plan.bridges
    assert (bridge.node, bridge.hidden, bridge.strata) == ("Flu jab", ("Health-seeking",), ("Age",))
    assert (bridge.treatment_proxies, bridge.outcome_proxies) == (("check.up",), ("injury_1",))
    heights = {text.get_text(): text.get_position()[1] for text in plan.plot().texts}
    assert heights["Health-seeking"] > heights["Death"] > heights["Age"]
    assert str(pc.identify(plan.to_dagitty())) == str(plan)


@pytest.mark.parametrize(
    "text",
    [
        "dag { A -> B -> C; A -> C }",
        "dag{A->{B->C}}",
        'dag { graph [bb="0,0,1,1"] A -> {B -> C} }',
        "dag G { C <- B <- A [beta=-.3] A -> C [beta = 1e-3] }",
        'strict digraph "my graph" { {A B} -> C, A -> B }  # a comment',
        "A -> {B C}\nB -> C",
        "\ufeffdag {\r\nA -> {B C}\r\nB -> C\r\n}\r\n",
        "library(dagitty)\ng <- dagitty('dag {\n\"A\" -> {B C} B -> C }')\nplot(g)",
        'dagitty("dag {\\n\\"A\\" -> {B C}\\nB -> C }")',
    ],
)
def test_spellings_of_one_graph(text):
    assert parse(text) == Sketch({name: {} for name in "ABC"}, {("A", "B"), ("B", "C"), ("A", "C")})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_its_text(tmp_path, encoding):
    path = tmp_path / "my graph.txt"
    path.write_text(EXPORTED, encoding=encoding)
    assert str(pc.identify(path)) == str(pc.identify(str(path))) == str(pc.identify(EXPORTED))


@pytest.mark.parametrize("mark", ["latent", "unobserved", "l", "u"])
def test_every_spelling_of_latent_hides_a_node(mark):
    assert not pc.identify(f"dag {{ U [{mark}] A [e] Y [o] U -> {{A -> Y}} }}").found


@pytest.mark.parametrize(("value", "found"), [('"no"', False), ("false", False), ('"yes"', True)])
def test_text_may_say_whether_a_node_is_observed(value, found):
    assert pc.identify(f"dag {{ U [observed={value}] A [e] Y [o] U -> {{A -> Y}} }}").found == found


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("x_1.b", "x_1.b"),
        ("Größe", '"Größe"'),
        ("年齢", '"年齢"'),
        (r"a\b", r'"a\b"'),
        (r"a\\b", r'"a\\b"'),
        (r"a\"b", r'"a\\"b"'),
        ("a\\", '"a\\\\\n"'),
    ],
)
def test_names_are_written_as_dagitty_reads_them(name, written):
    text = pc.identify(nx.DiGraph([(name, "Y")]), treatment=name, outcome="Y").to_dagitty()
    assert text == f"dag {{\n{written} [exposure]\nY [outcome]\n{written} -> Y\n}}"
    assert parse(text).directed == {(name, "Y")}


def test_names_that_dagitty_cannot_hold_stay_apart():
    names = ["a b", "a\tb", "a\nb", "node", "node_", "graph"]
    plan = pc.identify(nx.DiGraph([(name, "Y") for name in names]), treatment="node", outcome="Y")
    tails = {"a b", "a b_", "a b__", "node__", "node_", "graph_"}
    assert parse(plan.to_dagitty()).directed == {(name, "Y") for name in tails}
    assert set(parse(plan.to_dict()["graph"]).nodes) == {*names, "Y"}


@pytest.mark.parametrize(
    ("keywords", "adjusted"),
    [({}, ["X"]), ({"covariates": "V"}, ["V"]), ({"covariates": []}, []), ({"treatment": ["A", "V"]}, ["X"])],
)
def test_adjusted_nodes_keep_their_mark(keywords, adjusted):
    text = pc.identify("A [e] Y [o] X [adjusted] {X V} -> {A -> Y}", **keywords).to_dagitty()
    assert [name for name, marks in parse(text).nodes.items() if "adjusted" in marks] == adjusted


def test_places_are_written_without_exponents():
    assert 'pos="0.00001,2000000"' in pc.identify('A [e,pos="1e-5,2e6"] Y [o,pos="1,1"] A -> Y').to_dagitty()


def test_networkx_nodes_may_be_numbers_and_carry_marks():
    graph = nx.DiGraph([(0, 1), (0, 2), (1, 2)])
    assert str(pc.identify(graph, treatment=1, outcome=2)) == "p(2 | do(1)) = sum over 0 of p(0) p(2 | 0, 1)"
    assert not pc.identify(graph, treatment=1, outcome=2, hidden={0}).found
    for marks, found in (({"latent": True}, False), ({"observed": "no"}, False), ({"latent": False}, True)):
        marked = graph.copy()
        marked.nodes[0].update(marks)
        assert pc.identify(marked, treatment=1, outcome=2).found == found


@pytest.mark.parametrize(
    ("graph", "keywords", "message"),
    [
        ("dag { A -> Y\n A -- B }", {}, "line 2.*direction.*'--'"),
        ("dag { A -> Y", {}, "end of the text"),
        ("dag { A -> }", {}, "a node's name"),
        ('dag { A -> "Y }', {}, "found '\"'"),
        ("dag { pre-test -> A -> Y }", {}, "quotes around a name"),
        ("pdag { A -> Y }", {}, "only a 'dag'"),
        ("dag { A -> Y -> B -> A }", {}, "cycle: .*Y -> B"),
        ("dag { A -> A -> Y }", {}, "itself"),
        ("dag { A -> Y -> S; S [selected] }", {}, "'S' as selected"),
        ("{" * 500, {}, "nested"),
        ("graphs/missing.txt", {}, "neither a file"),
        (nx.Graph([("A", "Y")]), {}, "is a Graph"),
        ("dag { A -> B }", {}, "outcome names 'Y', which is not in the graph"),
        ("dag { A -> Y }", {"hidden": "U"}, "hidden names 'U'"),
        ("dag { A -> Y }", {"hidden": "A"}, "'A', which is hidden"),
        ("dag { A -> Y }", {"treatment": None}, "No treatment"),
        ("dag { A -> Y }", {"treatment": "Y"}, "Name it once"),
        ("dag { A -> Y -> B }", {"outcome": ["Y", "B"]}, "several outcomes"),
        ("dag { A -> Y }", {"levels": {"A": 1}}, r"levels\['A'\] is 1"),
        ("dag { A -> Y }", {"levels": {"B": 3}}, "levels names 'B'"),
        ("dag { A -> Y }", {"levels": 3}, "by name"),
        ("dag { A -> Y }", {"weights": "w"}, "Without data"),
        ("dag { Z -> A -> Y }", {"treatment_proxies": "Z"}, "give both"),
    ],
)
def test_bad_input_is_refused_with_its_cause(graph, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        pc.identify(graph, **{"treatment": "A", "outcome": "Y"} | keywords)
