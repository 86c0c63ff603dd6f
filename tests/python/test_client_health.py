# ruff: noqa: F811
"""Health, conformance and mail through the client, on a real cluster."""

import dataclasses
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from client_fixtures import client, local  # noqa: F401
from harness import wait_until
from lattice_sdk import Executor, LatticeInvalidError, LatticeStateError, LocalCluster
from lattice_sdk.health import Event

XID = Event(
    "SysLogsXIDError", node="n1", agent="mine", fatal=True, codes="79", entities={"PCI": "0:3b"}
)


def test_an_event_holds_a_node_until_a_healthy_one_comes(client):
    assert not client.list_health() and len(client.list_health(all=True)) == 2
    assert client.report_health(XID).count == 1
    (node,) = client.list_health()
    assert (node.node, node.stage, node.faults[0].effect) == ("n1", "Waiting", "holds")
    stored = Event.from_dict(client.get_health("n1").faults[0].event.to_dict())
    assert dataclasses.replace(stored, time=None) == XID
    assert isinstance(client.get_node("n1").health.since, datetime)

    client.report_health({"node": "n1", "agent": "mine", "check": XID.check, "healthy": True})
    assert client.get_health("n1").stage == "InService"
    wait_until(lambda: len(client.list_health_history(node="n1", limit=3)) == 3)
    with pytest.raises(LatticeStateError):
        client.ack_health("n1")
    assert client.get_breaker().window == timedelta(minutes=5) and not client.list_actuators()


def test_policies_are_tried_and_loaded(client):
    text = "policies: [{name: lax, match: 'true', response: warn}]"
    assert client.test_health_policies(XID).grace == timedelta(minutes=5)
    assert client.test_health_policies(XID, text=text).policy == "lax"
    client.set_health_policies(text=text)
    assert client.get_health_policies().policies[0].response == "warn"
    assert not client.set_health_policies(clear=True).policies


def test_a_baseline_is_set_from_a_node_and_a_job_requires_conformance(local, client):
    wait_until(lambda: all(each.fingerprint for each in client.list_conformance(all=True)))
    assert isinstance(client.get_node("n1").conformance.changed_time, datetime)
    assert client.set_baseline(from_="n1").from_node == "n1"
    wait_until(lambda: client.get_conformance("n2").conformity == "conforming")
    assert client.list_conformance_groups()[0].count == client.refresh_fingerprints().count == 2
    with Executor(local, require_conformance=True) as executor:
        future = executor.submit(abs, -1)
        assert future.result() == 1
    assert client.status(future.job_id).spec.resources.constraints.require_conformance
    client.remove_baseline()
    assert not client.list_baselines()


def test_a_job_asks_for_mail(client):
    mail = {"mail_type": ["end", "fail"], "mail_user": ["a@example.org", "b"]}
    spec = client.status(client.submit(entrypoint="true", hold=True, **mail)).spec
    assert (spec.mail_type, spec.mail_user) == ("END,FAIL", "a@example.org,b")
    with pytest.raises(LatticeInvalidError, match="no event to send mail for"):
        client.submit(entrypoint="true", mail_type="done")


def test_a_receiver_of_alerts_is_tested_and_listed(tmp_path):
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.handle_request, daemon=True).start()
        file = tmp_path / "alerts.yaml"
        url = f"http://127.0.0.1:{hook.server_port}/"
        file.write_text(f"receivers:\n  hook: {{type: webhook, url: '{url}'}}\n")
        with LocalCluster(1, settings={"alerts.file": file}) as cluster:
            assert cluster.client().test_alert_receiver("hook", severity="warning").delivered
            (receiver,) = cluster.client().list_alert_receivers()
    assert (receiver.name, receiver.type) == ("hook", "webhook")
