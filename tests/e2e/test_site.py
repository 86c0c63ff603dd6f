"""Who is who on a site with certificates, and where its daemons listen."""

import json
import os
import pwd
import shutil
import sys
from pathlib import Path

from harness import wait_until
from quorum import leader_of, wait_for_voters
from testbed import API_PORT, QUORUM_PORT

FETCH = """
import grpc, pathlib, sys
files = [pathlib.Path(path).read_bytes() for path in sys.argv[2:]]
channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials(*files))
for method in ("FetchKeys", "FetchHistory"):
    print(channel.unary_unary(f"/lattice.v1.MemberService/{method}").future(b"").code().name)
"""


def test_a_user_on_the_login_node_needs_no_token_and_is_never_an_admin(new_site):
    site = new_site.up(settings={"auth.admin_groups": ["daemon"]})
    door = f"unix:{site.login.socket}"
    user, other, root = (
        site.login.shell(name, endpoint=door) for name in ("daemon", "bin", "root")
    )
    assert user.output_of("id -un") == "daemon\n"
    assert "belongs to another user" in other.refused("cancel", 1)

    for server in site.servers.values():
        assert server.local("daemon").json("whoami")["role"] == "admin"
    assert user.json("whoami").items() >= {"name": "daemon", "role": "user"}.items()
    assert "not enough" in user.refused("node", "drain", "n1")
    user.refused("token", "--role", "admin")
    assert "may not vouch for root" in root.refused("submit", "--", "true")
    assert site.node_names() == {"n1", "n2"}

    site.servers[1].kill()
    assert user.output_of("id -un") == "daemon\n"
    assert "not enough" in user.refused("node", "drain", "n1")


def test_a_follower_passes_on_who_is_calling(site):
    follower = site.servers[leader_of(site.admin) % 3 + 1]
    user = follower.local("daemon")
    assert user.output_of("id -un") == "daemon\n"
    assert "belongs to another user" in follower.local("bin").refused("logs", 1)
    assert "not enough" in user.refused("node", "drain", "n1")
    bearer = ["-H", f"Authorization: Bearer {user.run('token').strip()}"]
    for server in site.servers.values():
        assert site.curl(server, "/v1/allocations/1", *bearer, tls={})[0] == 200


def test_a_job_calls_lattice_through_its_agents_socket(site):
    user = site.login.local("daemon")
    script = """
        echo $LATTICE_ENDPOINT
        lattice -o json whoami >whoami
        lattice submit --parsable --wait -- id -un
        lattice node drain n1 2>/dev/null || echo refused
    """
    endpoint, child, verdict = user.output_of(script).split()
    assert endpoint == f"unix:{site.nodes[user.job(1)['nodes'][0]].socket}"
    assert json.loads(user.read("whoami")).items() >= {"name": "daemon", "role": "job"}.items()
    assert (user.run("logs", child), verdict) == ("daemon\n", "refused")


def test_one_nodes_certificate_cannot_speak_for_another(site):
    site.nodes["n2"].stop()
    impostor = site.nodes["n1"].stop()
    for name in ("n2", "n9"):
        assert impostor.start("--set", f"name={name}").wait_for_exit() == 1
        assert f"the certificate of node n1 cannot speak for {name}" in impostor.log()
    assert site.node_names() == {"n1", "n2"}
    assert "n2 has joined" not in impostor.log()


def test_only_a_members_certificate_fetches_the_keys_and_no_hosts_is_a_persons(site):
    def grpc_statuses(server, tls):
        files = [tls[key] for key in ("ca", "key", "cert")]
        target = server.url.removeprefix("https://")
        return site.admin.execute(sys.executable, "-c", FETCH, target, *files).stdout.split()

    node, member = site.nodes["n1"].config["tls"], site.servers[3].config["tls"]
    for server in (site.servers[1], site.servers[2]):
        assert grpc_statuses(server, member) == ["OK", "INVALID_ARGUMENT"]
        for tls in (node, site.admin_tls):
            assert grpc_statuses(server, tls) == ["PERMISSION_DENIED"] * 2
        for tls in (node, member):
            shell = site.nodes["n1"].shell(endpoint=server.url, tls=tls)
            for words in (["nodes"], ["token"], ["submit", "--", "true"]):
                assert "is not enough" in shell.refused(*words)


def test_a_nodes_certificate_does_not_make_a_server(site):
    server = site.add_server({"tls": site.nodes["n1"].config["tls"]})
    assert server.start().wait_for_exit() == 1
    assert "is not a member's certificate" in server.log()


def test_certificates_of_another_ca_are_refused_by_both_sides(site):
    other = site.work / "other-pki"
    site.tools.run("admin", "pki", "init", other)
    server, foreign = site.servers[1], site.issue("admin", "root", pki=other)
    assert "one CA" in site.login.shell(endpoint=server.url, tls=foreign).refused("nodes")
    assert site.curl(server, "/v1/nodes", tls=foreign) == (0, None)
    distrustful = site.admin_tls | {"ca": str(other / "ca.crt")}
    assert "certificate" in site.login.shell(endpoint=server.url, tls=distrustful).refused("nodes")

    agent = site.add_agent("n3", tls=site.issue("node", "n3", pki=other))
    agent.start().wait_for_log("trying again")
    assert site.node_names() == {"n1", "n2"}


def test_a_persons_certificate_gives_its_role_to_lattice_and_to_curl(site):
    follower = site.servers[2]
    user, operator = site.issue("user", "daemon"), site.issue("operator", "bin")
    for tls, name, role in [
        (user, "daemon", "user"),
        (operator, "bin", "operator"),
        (site.admin_tls, "root", "admin"),
    ]:
        wanted = {"name": name, "role": role, "uid": pwd.getpwnam(name).pw_uid}
        shell = site.login.shell(endpoint=follower.url, tls=tls)
        assert shell.json("whoami").items() >= wanted.items()
        assert shell.output_of("id -un") == f"{name}\n"
        for version in ("--http1.1", "--http2"):
            assert site.curl(follower, "/v1/caller", version, tls=tls)[1].items() >= wanted.items()
        code, _ = site.curl(follower, "/v1/tenants", "-d", json.dumps({"name": name}), tls=tls)
        assert code == (200 if role == "admin" else 403)
    assert site.curl(follower, "/v1/nodes", tls={})[0] == 401
    assert site.curl(follower, "/v1/nodes", tls=site.issue("user", "no-such-user"))[0] == 401


def test_renewed_certificates_are_used_without_a_restart(new_site):
    site = new_site.up(nodes=0)
    server = site.servers[2]

    def shown_certificate():
        words = ["curl", "-s", "--cacert", site.pki / "ca.crt", "-o", os.devnull, "-w", "%{certs}"]
        return site.admin.execute(*words, server.url).stdout

    certificate = Path(server.config["tls"]["cert"])
    assert certificate.read_text() in shown_certificate()
    site.issue("member", 2, "--host", server.address)
    assert certificate.read_text() in shown_certificate()

    node = site.add_agent("n1")
    stranger = site.work / "other-pki"
    site.tools.run("admin", "pki", "init", stranger)
    refused = site.issue("node", "n1", pki=stranger)
    for key in ("cert", "key"):
        shutil.copy(refused[key], node.config["tls"][key])
    node.start().wait_for_log("trying again")
    assert not site.node_names()
    site.issue("node", "n1")
    wait_until(site.node_names)
    assert site.admin.output_of("echo renewed") == "renewed\n"


def test_servers_that_listen_everywhere_keep_to_their_interface_and_advertise(new_site):
    site = new_site
    for _ in range(3):
        server = site.add_server({"interface": "eth0", "quorum.listen": f"0.0.0.0:{QUORUM_PORT}"})
        server.config["api"]["tls_listen"] = f"0.0.0.0:{API_PORT}"
        server.config["advertise"] = server.address
    site.up(nodes=0)
    members = wait_for_voters(site.admin, [1, 2, 3])
    for id, server in site.servers.items():
        assert members[id]["address"] == server.quorum_address
        assert members[id]["api_endpoint"] == server.url
    on_loopback = server.shell(endpoint=f"https://127.0.0.1:{API_PORT}", tls=site.admin_tls)
    assert "refused" in on_loopback.refused("nodes")

    # It knows only a follower, which names the leader.
    site.add_agent("n1", servers=[server.url], interface="eth0").start()
    wait_until(site.node_names)
    assert server.local().output_of("echo found") == "found\n"

    astray = site.add_agent("n2", interface="eth7")
    assert astray.start().wait_for_exit() == 1
    assert "eth7" in astray.log()
