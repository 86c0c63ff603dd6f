"""Host lists and networks."""

import pytest
from lattice_sdk import LatticeInvalidError, LatticeLimitError, hostlist
from lattice_sdk.topology import Group, Topology
from leaks import assert_no_leak

YAML = """
groups:
  - {name: spine}
  - {name: a, nodes: "n[1-2]", parent: spine, adjacent: [b]}
  - {name: b, nodes: n3, parent: spine}
"""


def test_a_host_list_goes_there_and_back():
    names = ["n08", "n09", "n10", "login1", "n08"]
    assert hostlist.compress(iter(names)) == "n[08-10],login1,n08"
    assert hostlist.expand("n[08-10],login1,n08") == names
    assert hostlist.compress("n1,n2") == "n[1-2]"
    assert hostlist.count("r[1-1000]n[1-1000]") == 1_000_000
    assert (hostlist.expand(""), hostlist.compress([])) == ([], "")


@pytest.mark.parametrize(
    ("function", "argument", "error"),
    [
        (hostlist.expand, "n[1-", LatticeInvalidError),
        (hostlist.expand, "n1\0n2", LatticeInvalidError),
        (hostlist.expand, "n[0-99999999]", LatticeLimitError),
        (hostlist.expand, None, TypeError),
        (hostlist.compress, ["a,b"], LatticeInvalidError),
        (hostlist.compress, ["a", None], TypeError),
    ],
)
def test_a_bad_host_list_is_refused(function, argument, error):
    with pytest.raises(error):
        function(argument)


def test_yaml_gives_groups():
    topology = Topology(YAML)
    assert topology.groups[:2] == [Group("spine"), Group("a", "spine", ("b",), "n[1-2]")]
    assert [topology.group_of(node) for node in ("n2", "n3", "n4")] == ["a", "b", None]
    assert [group["name"] for group in topology.to_request()["groups"]] == ["spine", "a", "b"]
    assert topology.warnings == ()
    assert ">n[1-2]</td>" in topology._repr_html_()


def test_slurms_file_is_folded_into_a_tree_with_a_warning(tmp_path):
    file = tmp_path / "topology.conf"
    file.write_bytes(b"SwitchName=a Nodes=n[1-2]\r\nSwitchName=b Nodes=n[2-3]\r\n")
    topology = Topology.read(file)
    assert [group.nodes for group in topology.groups] == ["n[1-2]", "n3"]
    assert topology.warnings

    file.write_text("SwitchName=a Nodes=n1\nSwitchName=b Nods=n2\n")
    with pytest.raises(LatticeInvalidError, match=r"topology\.conf.*2"):
        Topology.read(file)


def test_nothing_leaks():
    assert_no_leak(lambda: (Topology(YAML), hostlist.compress(hostlist.expand("n[1-9]"))))
