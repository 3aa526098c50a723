"""Edge lists and designs as networkx, pandas, R and people write them, and the agents that they name."""

import itertools

import networkx
import numpy as np
import pandas as pd
import pytest

import rsa_jax
from rsa_jax.errors import InputError
from rsa_jax.experiment.building import build_society


def load(**keys):
    return rsa_jax.load("community", episodes=2, **keys)


def agents_of(experiment):
    return list(build_society(experiment).agents)


def pairs_of(experiment):
    return [edge[:2] for edge in experiment.edges]


def communities_of(experiment):
    society = build_society(experiment)
    return {
        agent: society.communities[at] for agent, at in zip(society.agents, society.membership, strict=True)
    }


@pytest.fixture
def file(tmp_path):
    def write(text, name="network.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def frame_of(graph):
    return networkx.to_pandas_edgelist(graph)


WRITERS = {
    "networkx": networkx.write_edgelist,
    "networkx without data": lambda graph, path: networkx.write_edgelist(graph, path, data=False),
    "networkx with commas": lambda graph, path: networkx.write_edgelist(graph, path, delimiter=","),
    "networkx with tabs": lambda graph, path: networkx.write_edgelist(graph, path, delimiter="\t"),
    "networkx weighted": networkx.write_weighted_edgelist,
    "pandas": lambda graph, path: frame_of(graph).to_csv(path),
    "pandas without index": lambda graph, path: frame_of(graph).to_csv(path, index=False),
    "pandas reordered": lambda graph, path: frame_of(graph)[["weight", "source", "kind", "target"]].to_csv(
        path
    ),
    "pandas without names": lambda graph, path: pd.DataFrame(list(graph.edges)).to_csv(path),
    "workbook": lambda graph, path: frame_of(graph).to_excel(path),
}


@pytest.mark.parametrize(
    "nodes", [[0, 1, 2, 3], list("abcd"), ["#1", "#2", "#3", "#4"], ["v1", "v2", "v3", "v4"]]
)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_graph_comes_back_from_its_file(tmp_path, writer, nodes):
    graph = networkx.path_graph(nodes)
    networkx.set_edge_attributes(graph, 7, "weight")
    networkx.set_edge_attributes(graph, 'a "tie", of sorts', "kind")
    networkx.set_edge_attributes(graph, np.float64(0.5), "length")
    path = tmp_path / ("edges.xlsx" if writer == "workbook" else "edges.txt")
    WRITERS[writer](graph, path)
    experiment = load(edges=path)
    weight = () if "without data" in writer or "without names" in writer else (7,)
    assert experiment.edges == tuple(pair + weight for pair in itertools.pairwise(map(str, nodes)))
    assert agents_of(experiment) == list(map(str, nodes))


@pytest.mark.parametrize(
    "text",
    [
        "from,to\n1,2.0\n2,3.0\n3,1.0\n",
        '"","V1","V2"\n"1",1,2\n"2",2,3\n"3",3,1\n',
        '"V1","V2"\n1,2\n2,3\n3,1\n',
        '"from" "to" "weight"\n"1" "1" "2" 0.5\n"2" "2" "3" 1\n"3" "3" "1" 1\n',
        '"from"\t"to"\n"7"\t1\t2\n"8"\t2\t3\n"9"\t3\t1\n',
        "V1,V2,V3\n1,2,1\n2,3,1\n3,1,1\n",
        "V1 V2\n1 1 2\n2 2 3\n3 3 1\n",
        "Pilot\n\nFrom;To;Weight;\n1;2;0,5;\n2;3;2;\n3;1;1;\n",
        "# A triangle, by hand\n1  2\n# the rest\n2  3 \n3  1\n",
        "1 2 {'weight': 2, 'kind': 'x'}\n2 3 {}\n3 1 {'weight': 1}\n",
        "1.000000000000000000e+00 2.000000000000000000e+00\n2e+00 3\n3 1\n",
        "1,2,0.5\n2,3,1.5\n3,1,1\n",
    ],
)
def test_triangles(file, text):
    experiment = load(edges=file(text))
    assert (experiment.agents, pairs_of(experiment)) == (3, [("1", "2"), ("2", "3"), ("3", "1")])


@pytest.mark.parametrize(
    "edges",
    [
        [("v1", "v3"), ("v3", "v4"), ("v1", "v2"), ("v2", "v4"), ("v4", "v5")],
        [("#1", "a"), ("a", "b")],
        [("Ann Lee", "Bo"), ("Bo", "Cy Young")],
    ],
)
def test_no_edge_is_taken_for_a_header_or_a_comment(file, edges):
    assert list(load(edges=file("".join(f"{one},{other}\n" for one, other in edges))).edges) == edges


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "agent1,agent2\nagent2,agent3\nagent3,agent1\n",
            "could be a header or an edge; start the file with",
        ),
        ("v1,v2\nv3,v4\n", "could be a header or an edge"),
        ("v1,v2,friend\nv2,v3,foe\n", "could be a header or an edge"),
        ("ego,alter\na,b\n", "could be a header or an edge"),
        ("0,1\na,b\nb,c\n", "could be a header or an edge"),
        ("ego,alter,weight\n1,2,3\n", "line 1: cannot tell which"),
        ("0,a,b\n1,b,c\n", "line 1: cannot tell which"),
        ("0,5,6\n1,6,7\n", "could be row numbers"),
        ("0 1 3\n1 3 4\n2 4 2\n", "could be row numbers"),
        ("10,1,3\n12,3,4\n", "could be row numbers"),
        ('"1" 5 6\n"2" 6 7\n', "could be row numbers"),
        ("Ann Lee Bo {}\nBo Cy {}\n", "line 1: cannot tell which"),
        ("(0, 0) (0, 1)\n(0, 1) (1, 1)\n", "line 1"),
        ("0 1 2\n1 2\n2\n", "line 3: an edge needs two agents"),
        ("a,b\nfrom,to\nb,c\n", "line 2: a header"),
        ("from,to\na,b\nfrom,to\nb,c\n", "line 3: a header"),
        ("from,to\na,b,c\n", "line 2: more cells"),
        ("from,to\na,b;c\n", "line 2: 'b;c' does not look like one agent"),
        ('"from","to"\n"a","b"\n"c",NA\n', "line 3: NA marks a gap"),
        ("from,to\na,b\n#a,b\n", "'a' and '#a' may be one agent"),
        ("a b\nb c\n#second part\nc d\n", "line 3: this could be a comment"),
        ("from,to\n1,2\n02,3\n", "'2' and '02' may be one agent"),
        ("from,to\n1,2\n#REF!,2\n", "line 3: #REF! marks a gap"),
        ("from,to\n1,1.0\n", "line 2: agent '1' cannot meet itself"),
        ("from,to\n", "has no edges"),
        ("from;to;weight\na;b;0,5\nb;c;1.200\n", "line 3: weight: the point in '1.200' is ambiguous"),
        ("from,to,weight\na,b,2\nb,c,\n", "line 3: weight: expected a number"),
    ],
)
def test_edge_lists_in_doubt_are_refused(file, text, cause):
    with pytest.raises(InputError, match=cause):
        load(edges=file(text))


def test_a_quoted_or_listed_name_is_taken_as_it_is(file):
    assert agents_of(load(edges=file('from,to\n"NA",b\n'))) == ["b", "NA"]
    assert load(edges=file("from,to\nNA,2.0\n"), agents=["NA", "2.0"]).edges == (("NA", "2.0"),)


def test_the_order_of_rows_does_not_change_the_communities(file):
    expected = {"p1": "c1", "p2": "c1", "p9": "c2", "p10": "c2"}
    for edges in itertools.permutations([("p10", "p2"), ("p2", "p1"), ("p9", "p10")]):
        text = "from,to\n" + "".join(f"{one},{other}\n" for one, other in edges)
        for source in (file(text), list(edges), networkx.Graph(edges), pd.DataFrame(edges)):
            assert communities_of(load(edges=source, communities=2)) == expected
        rows = "".join(f"{episode},{one},{other}\n" for episode, (one, other) in enumerate(edges, 1))
        design = file("episode,speaker,listener\n" + rows)
        assert communities_of(rsa_jax.load("community", design=design, communities=2)) == expected


@pytest.mark.parametrize(
    "keys", [{"communities": ["x", "x", "y"]}, {"vary": {"alpha": {"agents": [1, 2, 3]}}}]
)
def test_a_list_of_values_needs_a_certain_order(file, keys):
    path = file("from,to\nc,a\na,b\n")
    with pytest.raises(InputError, match=r"order is in doubt.*list agents"):
        load(edges=path, **keys)
    with pytest.raises(InputError, match="order is in doubt"):
        rsa_jax.load(file('edges = "network.csv"\nepisodes = 2\n', "mine.toml"), **keys)
    assert agents_of(load(edges=path, agents=["c", "b", "a"], **keys)) == ["c", "b", "a"]
    assert agents_of(load(topology=networkx.Graph([("c", "a"), ("a", "b")]), **keys)) == ["c", "a", "b"]
    assert agents_of(load(edges=file("from,to\na,b\nb,c\n"), **keys)) == ["a", "b", "c"]
    assert agents_of(load(edges=file("from,to\n10,2\n2,3\n"), **keys)) == ["2", "3", "10"]


def test_new_edges_leave_agents_in_their_communities(file):
    experiment = load(agents=["c", "b", "a"], communities=["x", "x", "y"])
    for edges in (file("from,to\na,b\nb,c\n"), [("a", "b")]):
        assert communities_of(rsa_jax.load(experiment, edges=edges)) == {"c": "x", "b": "x", "a": "y"}


@pytest.mark.parametrize(
    "edges",
    [
        [(0, 1), (1, 2)],
        np.array([[0.0, 1.0], [1.0, 2.0]]),
        [(0, 1, 0.5), (1, 2, 2)],
        networkx.path_graph(3).edges(data=True),
        pd.DataFrame({"weight": [3, 4], "source": [0, 1], "target": [1.0, 2.0]}),
    ],
)
def test_edges_in_python_name_their_agents(edges):
    experiment = load(edges=edges)
    assert (experiment.agents, pairs_of(experiment)) == (("0", "1", "2"), [("0", "1"), ("1", "2")])


def test_pairs_may_leave_out_some_of_the_experiments_agents():
    assert load(edges=[(1, 2)]).agents == 4


@pytest.mark.parametrize(
    "edges", [5, ["ab"], [("a", "b", "c")], [("a", None)], [(1, np.nan)], pd.DataFrame([[1, 2, 3]])]
)
def test_other_edges_are_refused(edges):
    with pytest.raises(InputError, match=r"^edges"):
        load(edges=edges)


def test_a_design_from_a_file_a_workbook_or_python(tmp_path):
    frame = pd.DataFrame({"episode": [1.0, 2.0, 3.0], "speaker": [5, 6, 7], "listener": [6.0, 7.0, 5.0]})
    frame.to_csv(tmp_path / "design.csv")
    frame.to_excel(tmp_path / "design.xlsx")
    for design in (
        tmp_path / "design.csv",
        tmp_path / "design.xlsx",
        frame,
        frame.astype({"episode": int, "speaker": float}).to_dict("records"),
    ):
        experiment = rsa_jax.load("community", design=design)
        assert experiment.agents == ("5", "6", "7")
        assert [(row.episode, row.listener) for row in experiment.design] == [(1, "6"), (2, "7"), (3, "5")]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,a,b;c;d", "listener = 'b;c;d' looks like several agents"),
        ('2,a,"c, d"', "several agents"),
        ("2,c,a and b", "several agents"),
        ("2,1,2 3", "several agents"),
        ("2,a,NA", "NA marks a gap"),
        ("9" * 5000 + ",a,b", "at most 15 digits"),
    ],
    ids=lambda text: text[:20],
)
def test_design_rows_in_doubt_are_refused(file, row, cause):
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        rsa_jax.load("community", design=file(f"episode,speaker,listener\n1,a,b\n{row}\n"))


def test_rs_na_leaves_a_designs_cell_open(file):
    design = file("episode,block,speaker,listener,target,context,condition\n1,1,a,b,NA,NA,NA\n")
    (row,) = rsa_jax.load("community", design=design).design
    assert (row.target, row.context, row.condition) == (None, None, None)


def test_a_grid_may_be_a_workbook(tmp_path):
    settings = pd.DataFrame({"alpha": [1.0, 2.5], "blocks": [1.0, 2.0], "feedback": [True, False]})
    settings.to_excel(tmp_path / "grid.xlsx", index=False)
    summary = rsa_jax.sweep("arbitrariness", tmp_path / "grid.xlsx", runs=2).summary
    assert summary[list(settings)].drop_duplicates().to_numpy().tolist() == [[1, 1, True], [2.5, 2, False]]
