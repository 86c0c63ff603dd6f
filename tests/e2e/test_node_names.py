"""In a local cluster, each node has its own host name, and all their names resolve."""

import os
import signal
import socket
from pathlib import Path

import pytest
from harness import Cluster, as_user, is_alive, needs_root, wait_until

CONNECT = """
import os, socket
first = os.environ["LATTICE_NODELIST"].split(",")[0]
with socket.create_server(("", 0)) as server:
    socket.create_connection((first, server.getsockname()[1])).close()
print(socket.gethostname(), socket.getfqdn("n2"), socket.gethostbyname("localhost"))
"""


@pytest.fixture(params=["caller", pytest.param("nobody", marks=needs_root)])
def owned(request, shell):
    """Not started yet."""
    user = as_user("nobody") if request.param == "nobody" else {}
    cluster = Cluster(shell.env, shell.work, **user)
    as_root = os.geteuid() == 0 and not user
    if cluster.execute("unshare", "-mu" if as_root else "-Urmu", "true").returncode:
        pytest.skip("the kernel gives this user no namespaces")
    yield cluster
    cluster.down()


def test_a_job_reaches_its_nodes_by_name_and_the_machine_is_unchanged(owned):
    before = Path("/etc/hosts").read_text(), socket.gethostname()
    owned.up("--nodes", 2).write("connect.py", CONNECT)
    assert owned.output_of("/usr/bin/python3 connect.py", "--nodes=2") == "n1 n2 127.0.0.1\n"
    assert (Path("/etc/hosts").read_text(), socket.gethostname()) == before

    # A node that comes later is known to the others, and shares memory with them.
    owned.up("--nodes", 3)
    assert owned.output_of("getent hosts n3").split() == ["127.77.0.3", "n3"]
    assert len({os.readlink(f"/proc/{owned.pid(name)}/ns/user") for name in ("n1", "n3")}) == 1


def test_the_names_can_be_turned_off(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings={"local_host_names": "false"})
    assert cluster.output_of("uname -n") == socket.gethostname() + "\n"


@needs_root
def test_a_cluster_that_gets_no_namespaces_says_so_and_works(new_cluster):
    up = ["lattice", "cluster", "up", "--dir", new_cluster.dir, "--nodes", 2]
    result = new_cluster.execute("setpriv", "--bounding-set=-sys_admin", *up)
    assert result.returncode == 0
    assert result.stderr.count("names such as n1 will not resolve in jobs") == 1
    assert new_cluster.up().output_of("uname -n") == socket.gethostname() + "\n"


@pytest.mark.parametrize("supervisor_dies", ["before", "after"])
def test_a_new_agent_clears_up_after_a_job_of_the_old_one(owned, supervisor_dies):
    owned.up("--nodes", 1, settings={"cgroup": "off"})
    job_id = owned.submit_sh("echo $PPID $$; exec sleep 1000", "--requeue=never")
    supervisor, job = map(int, owned.wait_for_output(job_id, "\n").split())
    owned.kill("n1")
    if supervisor_dies == "after":
        owned.up()
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not is_alive(supervisor))
    assert owned.up().finish(job_id)["reason"] == "node_failure"
    assert not is_alive(job)
