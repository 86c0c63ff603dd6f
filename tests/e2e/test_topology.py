"""The network's groups, and how they steer placement."""

import pytest

RACKS = "SwitchName=a Nodes=n1,n3\nSwitchName=b Nodes=n2,n4\nSwitchName=top Switches=a,b\n"


@pytest.fixture
def racks(new_cluster):
    return new_cluster.up("--nodes", 4, "--topology", new_cluster.write("topology.conf", RACKS))


def groups_of(cluster):
    return [node["attributes"]["group"] for node in cluster.json("nodes")]


def test_a_topology_outranks_what_the_agents_report_until_it_is_cleared(racks):
    racks.up(settings={"group": "own"})
    assert groups_of(racks) == ["a", "b", "a", "b"]
    assert racks.placed("--nodes=2") in (["n1", "n3"], ["n2", "n4"])
    shown = racks.admin("topology show -o yaml")
    before = racks.json("admin", "topology", "show")

    racks.admin("topology clear")
    assert groups_of(racks) == ["own"] * 4
    racks.run("admin", "topology", "load", "-", stdin=shown)
    assert racks.rest("GET", "/v1/topology") == (200, before)
    assert [group["parent"] for group in before["groups"]] == ["top", "top", ""]


def test_a_tight_job_waits_for_one_group_while_another_job_spans_two(racks):
    first = racks.occupy("--nodelist=n1")
    racks.occupy("--nodelist=n2")
    assert racks.placed("--nodes=2") == ["n3", "n4"]
    tight = racks.submit_sh("true", "--nodes=2", "--topology=tight")
    assert "--topology" in " ".join(each["text"] for each in racks.why(tight, "topology")["advice"])
    racks.run("cancel", first)
    assert racks.finish(tight)["nodes"] == ["n1", "n3"]


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ("- {name: a, nodes: n1, adjacent: d}\n- {name: d, nodes: n4}", ["n1", "n4"]),
        ("- {name: a, nodes: n1, parent: s}\n- {name: d, nodes: n4, parent: s}", ["n1", "n4"]),
    ],
)
def test_a_job_that_needs_two_groups_gets_near_ones(four, links, expected):
    others = "groups:\n- {name: s}\n- {name: b, nodes: n2}\n- {name: c, nodes: n3}\n"
    four.admin("topology load", four.write("network.yaml", others + links))
    assert four.placed("--nodes=2", "--nodelist=n1") == expected


def test_a_bad_file_changes_nothing_and_a_partial_one_is_warned_of(racks):
    racks.write("bad.conf", "SwitchName=a Nodes=n1\r\nSwitchName=top Swiches=a\r\n")
    error = racks.refused("admin", "topology", "load", "bad.conf")
    assert "bad.conf:2" in error and '"Switches"' in error
    assert "missing.conf" in racks.refused("cluster", "up", "--topology=missing.conf")
    user = racks.with_token(racks.run("token"))
    user.refused("admin", "topology", "clear")
    assert groups_of(racks) == ["a", "b", "a", "b"]

    result = racks.attempt("admin", "topology", "load", "-", stdin="BlockName=x Nodes=n[1-2],n9")
    assert (result.returncode, result.stderr) == (0, "Warning: the file leaves out n[3-4]\n")
