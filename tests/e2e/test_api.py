"""gRPC and REST, from clients that know nothing of Lattice."""

import base64
import json
import os
import random
import select
import socket
from contextlib import ExitStack

import grpc
import pytest
from harness import DEADLINE_SECONDS, wait_until


@pytest.fixture(scope="session")
def messages(proto_module):
    return proto_module("allocations")


class Allocations:
    """What grpc's generator would write."""

    def __init__(self, channel, messages, token):
        self.channel, self.messages = channel, messages
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def __call__(self, name, **fields):
        method = self.messages.DESCRIPTOR.services_by_name["AllocationService"].methods_by_name[
            name
        ]
        request, reply = (
            getattr(self.messages, kind.name) for kind in (method.input_type, method.output_type)
        )
        kind = (
            self.channel.unary_stream if name in ("Watch", "GetLogs") else self.channel.unary_unary
        )
        call = kind(
            f"/lattice.v1.AllocationService/{name}", request.SerializeToString, reply.FromString
        )
        return call(request(**fields), metadata=self.metadata, timeout=DEADLINE_SECONDS)


def address_of(cluster):
    return cluster.env["LATTICE_ENDPOINT"].removeprefix("http://")


def open_channel(target):
    return grpc.insecure_channel(
        target, [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost")]
    )


def connect(cluster):
    host, port = address_of(cluster).split(":")
    return socket.create_connection((host, int(port)), timeout=DEADLINE_SECONDS)


def request_text(cluster, line, *headers):
    authorization = f"Authorization: Bearer {cluster.env['LATTICE_TOKEN']}"
    return "\r\n".join([line, authorization, *headers, "", ""]).encode()


@pytest.mark.parametrize("way_in", ["token", "socket"])
def test_a_stock_grpc_client_submits_a_job_and_reads_it_back(cluster, messages, way_in):
    target = address_of(cluster) if way_in == "token" else f"unix:{cluster.socket}"
    with open_channel(target) as channel:
        call = Allocations(channel, messages, way_in == "token" and cluster.env["LATTICE_TOKEN"])
        spec = {
            "entrypoint": "echo $WORD; exit 3",
            "env": {"WORD": "héllo"},
            "working_dir": str(cluster.work),
            "hold": True,
        }
        job_id = call("Submit", allocation=spec).id
        changes = call("Watch", id=job_id)
        assert next(changes).reason == "held"
        call("Release", id=job_id)
        states = [messages.AllocationState.Name(job.state) for job in changes]
        assert states == [f"ALLOCATION_STATE_{name}" for name in ("PENDING", "RUNNING", "FAILED")]
        assert call("GetAllocation", id=job_id).exit_code == 3
        assert b"".join(chunk.data for chunk in call("GetLogs", id=job_id)).decode() == "héllo\n"


def test_grpc_errors_have_the_usual_codes_and_a_hint(cluster, messages):
    with open_channel(address_of(cluster)) as channel:
        call = Allocations(channel, messages, cluster.env["LATTICE_TOKEN"])

        def raw(name, payload):
            method = channel.unary_unary(f"/lattice.v1.AllocationService/{name}")
            return method(payload, metadata=call.metadata, timeout=DEADLINE_SECONDS)

        for code, failing in [
            ("UNAUTHENTICATED", lambda: Allocations(channel, messages, "")("ListAllocations")),
            ("NOT_FOUND", lambda: call("GetAllocation", id=9)),
            ("INVALID_ARGUMENT", lambda: call("Submit")),
            ("INVALID_ARGUMENT", lambda: call("ListAllocations", state=[77])),
            ("INVALID_ARGUMENT", lambda: raw("Submit", b"\xff\xff")),
            ("INVALID_ARGUMENT", lambda: raw("Submit", b"\x12\x01\xff")),
            (
                "RESOURCE_EXHAUSTED",
                lambda: call("Submit", allocation={"raw_script": b"x" * (5 << 20)}),
            ),
            (
                "RESOURCE_EXHAUSTED",
                lambda: call("Submit", allocation={"raw_script": b"x" * (9 << 20)}),
            ),
            ("UNIMPLEMENTED", lambda: raw("Nothing", b"")),
            ("UNIMPLEMENTED", lambda: raw("GetAllocation", b"\xf8\x01\x01")),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                failing()
            assert raised.value.code().name == code, raised.value.details()
            assert "lattice-hint" in dict(raised.value.trailing_metadata())
        assert len(call("ListAllocations").allocations) == 0


@pytest.mark.parametrize(
    "version", ["--http1.0", "--http1.1", "--http2", "--http2-prior-knowledge"]
)
def test_curl_submits_a_job_and_reads_it_back(cluster, version):
    spec = {"entrypoint": "seq 3", "working_dir": str(cluster.work)}
    code, reply = cluster.curl("/v1/allocations", version, "-d", json.dumps(spec))
    assert (code, json.loads(reply)["id"]) == (200, 1)
    assert cluster.curl("/v1/allocations/1/logs?follow=true", version) == (200, "1\n2\n3\n")
    job = json.loads(cluster.curl("/api/v1/allocations/1", version)[1])
    assert job == cluster.job(1) and job["state"] == "Completed"


def test_curl_on_the_unix_socket_needs_no_token(cluster):
    code, reply = cluster.curl("/v1/caller", "--unix-socket", cluster.socket, token="")
    assert (code, json.loads(reply)["uid"]) == (200, os.geteuid())


def test_json_takes_the_friendly_spellings(cluster):
    spec = {
        "entrypoint": "true",
        "hold": True,
        "tags": {"run": "42"},
        "resources": {"nodes": {"min": 1, "max": 2}, "constraints": {"memory": "1G"}},
        "lifecycle": {
            "type": "bounded",
            "walltime": "72h",
            "preemptionClass": 2,
            "requeue": "never",
        },
    }
    assert cluster.rest("POST", "/v1/allocations", {"allocation": spec})[0] == 200
    stored = cluster.job(1)["spec"]
    assert (
        stored["resources"]["max_nodes"],
        stored["resources"]["constraints"]["memory_bytes"],
    ) == (2, 1 << 30)
    assert (
        stored["lifecycle"].items()
        >= {"walltime_seconds": 259200, "preemption_class": 2, "requeue": "never"}.items()
    )
    assert stored["tags"] == {"run": "42"}


def test_a_scripts_header_fills_what_the_request_leaves_unset(cluster):
    script = "#!/bin/sh\r\n#SBATCH -J header -N 2 --wckey=k\r\n"
    script += "echo $SLURM_JOB_NAME $SLURM_NNODES $1\r\n"
    spec = {
        "script": script,
        "name": "request",
        "command": ["word"],
        "working_dir": str(cluster.work),
    }
    _, reply = cluster.rest("POST", "/v1/allocations", spec)
    assert "--wckey" in reply["warnings"][0]
    cluster.run("wait", reply["id"])
    assert cluster.read("slurm-1.out") == "request 2 word\n"

    spec["script"] = "#!/bin/sh\n#SBATCH --test-only\ntrue\n"
    status, reply = cluster.rest("POST", "/v1/allocations", spec)
    assert status == 400 and "check_only" in reply["error"]["hint"]


def test_a_repeated_request_submits_once_even_across_a_restart(cluster):
    request = {"allocation": {"entrypoint": "true", "hold": True}, "request_id": "once"}
    first = cluster.rest("POST", "/v1/allocations", request)[1]["id"]
    cluster.kill("server-1")
    assert cluster.up().rest("POST", "/v1/allocations", request)[1]["id"] == first
    assert len(cluster.json("status", "--all")) == 1


def test_every_kind_of_change_has_a_route(cluster):
    assert cluster.rest("POST", "/v1/nodes/n[1-2]/drain", {"reason": "why"})[1]["count"] == 2
    cluster.rest("POST", "/v1/nodes/n%5B2%5D/undrain")
    cluster.rest("PATCH", "/v1/nodes/n2", {"set": {"features": ["ib"]}})
    assert [
        node["id"] for node in cluster.rest("GET", "/v1/nodes?state=drained&state=down")[1]["nodes"]
    ] == ["n1"]
    assert cluster.rest("GET", "/v1/nodes/n2")[1]["attributes"]["features"] == ["ib"]
    cluster.rest("POST", "/v1/tenants", {"name": "physics", "max_nodes": 1})
    assert cluster.rest("PUT", "/v1/tenants/physics", {"max_nodes": 2})[1]["max_nodes"] == 2
    assert cluster.rest("DELETE", "/v1/tenants/physics") == (200, {})
    job_id = cluster.submit_sh("true", "--hold")
    assert cluster.rest("DELETE", f"/v1/allocations/{job_id}")[1]["state"] == "Cancelled"


@pytest.mark.parametrize(
    ("path", "key", "names"),
    [
        ("allocations", "id", [1, 2, 3]),
        ("nodes", "id", ["n1", "n2"]),
        ("tenants", "name", ["default", "other"]),
    ],
)
def test_lists_come_in_pages(cluster, path, key, names):
    cluster.run("admin", "tenant", "create", "other")
    for _ in range(3):
        cluster.submit_sh("true", "--hold")
    token = ""
    for name in names:
        page = cluster.rest("GET", f"/v1/{path}?page_size=1&page_token={token}")[1]
        assert [item[key] for item in page[path]] == [name]
        token = page["next_page_token"]
    assert token == ""


def test_streams_come_as_server_sent_events(cluster):
    job_id = cluster.submit_sh("echo hello")

    def events(path):
        body = cluster.curl(f"/v1/allocations/{job_id}/{path}")[1]
        return [json.loads(event.removeprefix("data: ")) for event in body.split("\n\n")[:-1]]

    assert events("watch")[-1]["state"] == "Completed"
    assert (
        b"".join(base64.b64decode(chunk["data"]) for chunk in events("logs/stream")) == b"hello\n"
    )


def test_bad_requests_get_the_cause_and_a_hint(cluster):
    runs = {"entrypoint": "true"}
    for code, part, body in [
        (400, "not valid JSON at line 1", "{"),
        (400, 'Did you mean "entrypoint"', {"entrypiont": "true"}),
        (400, "resources: nodes: -1 is out of range", runs | {"resources": {"nodes": -1}}),
        (400, "It goes at lifecycle.walltime", runs | {"walltime": "1h"}),
        (400, "is a command line", {"command": "echo hi"}),
        (400, "is not a duration", runs | {"lifecycle": {"walltime": "soon"}}),
        (400, "more than one thing", runs | {"script": "true"}),
        (400, "is not absolute", runs | {"working_dir": "here"}),
        (400, "at most 10", runs | {"lifecycle": {"preemption_class": 11}}),
        (400, "cannot name a variable", runs | {"env": {"A=B": "c"}}),
        (422, "nested more than 64", "[" * 100000),
        (422, "larger than the limit", " " * (9 << 20)),
    ]:
        got, reply = cluster.rest("POST", "/v1/allocations", body)
        assert got == code and part in f"{reply['error']['message']} {reply['error']['hint']}", (
            reply
        )
    assert cluster.rest("PUT", "/v1/nodes")[1]["error"]["hint"] == "Did you mean GET /nodes?"
    assert cluster.rest("GET", "/v1/allocations/abc")[0] == 400
    assert cluster.json("status", "--all") == []


def test_pipelined_requests_are_answered_in_order(cluster):
    with connect(cluster) as connection:
        connection.sendall(
            request_text(cluster, "POST /v1/nodes/n1/drain HTTP/1.1")
            + request_text(cluster, "GET /v1/nodes/n1 HTTP/1.1", "Connection: close")
        )
        first, second = connection.makefile().read().split("HTTP/1.1 200")[1:]
    assert '"count":1' in first and '"state":"Drained"' in second


def test_garbled_requests_end_only_their_own_connections(cluster):
    generator = random.Random(1)
    body = b'{"resources": {"nodes": 9}, "command": ["true"]}'
    http1 = (
        request_text(cluster, "POST /v1/allocations?a=b HTTP/1.1", f"Content-Length: {len(body)}")
        + body
    )
    http2 = (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
        + b"\0\0\6\1\4\0\0\0\1\x83\x86\x84\x41\x01x"
    )
    for _ in range(1000):
        data = bytearray(generator.choice([http1, http2]))
        for _ in range(generator.randrange(4)):
            data[generator.randrange(len(data))] = generator.randrange(256)
        with connect(cluster) as connection:
            connection.sendall(
                data[: generator.choice([len(data), generator.randrange(len(data))])]
            )
    assert cluster.output_of("echo fine") == "fine\n"


def test_a_reader_that_stalls_holds_back_only_itself(cluster):
    job_id = cluster.submit_sh("truncate -s 40M out; echo end", "--wait", "--output-file=out")
    with connect(cluster) as stalled:
        stalled.sendall(request_text(cluster, f"GET /v1/allocations/{job_id}/logs HTTP/1.0"))
        assert stalled.recv(12) == b"HTTP/1.1 200"
        for _ in range(50):
            cluster.submit_sh("true", "--wait")
        # The server has not read ahead, so it finds the file's end as it is now.
        with open(cluster.work / "out", "r+b") as output:
            output.seek(-4, os.SEEK_END)
            output.write(b"new\n")
        body = stalled.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert len(body) == (40 << 20) + 4 and body.endswith(b"new\n")


def test_a_umask_given_as_text_is_octal(cluster):
    spec = {"entrypoint": "umask", "umask": "077", "working_dir": str(cluster.work)}
    job_id = cluster.rest("POST", "/v1/allocations", spec)[1]["id"]
    assert cluster.run("logs", "--follow", job_id) == "0077\n"


def test_a_client_that_leaves_with_input_unread_leaves_nothing_open(cluster):
    job_id = cluster.submit_sh("true", "--hold")

    def sockets():
        listing = cluster.execute("ls", "-l", f"/proc/{cluster.pid('server-1')}/fd").stdout
        return listing.count("socket:")

    before = sockets()
    for _ in range(10):
        with connect(cluster) as connection:
            connection.sendall(
                request_text(cluster, f"GET /v1/allocations/{job_id}/watch HTTP/1.1")
            )
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
            connection.sendall(b"x" * 100_000)
    wait_until(lambda: sockets() <= before)


def test_one_users_unfinished_requests_are_bounded(new_cluster):
    cluster = new_cluster.up("--nodes", 1, settings={"limits.message": "1M"})
    start = request_text(cluster, "POST /v1/allocations HTTP/1.1", "Content-Length: 1000000")
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(cluster)) for _ in range(10)]
        for connection in connections:
            connection.sendall(start + b" " * 999_999)
        answered, _, _ = select.select(connections, [], [], DEADLINE_SECONDS)
        assert b"your open requests" in answered[0].makefile("rb").read()
        assert cluster.node("n1")["state"] == "Ready"
    wait_until(lambda: cluster.rest("GET", "/v1/nodes", " " * 999_998 + "{}")[0] == 200)
