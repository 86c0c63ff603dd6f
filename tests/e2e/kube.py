"""A real kube-apiserver and etcd on loopback. Tests play the kubelet and the controllers."""

import http.client
import json
import re
import socket
import ssl
import subprocess

from harness import DEADLINE_SECONDS, SOURCE, wait_until

JANITOR = "/apis/janitor.dgxc.nvidia.com/v1alpha1/rebootnodes"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
TOKENS = "admin-token,admin,1,system:masters\nfirst-token,lattice,2\nsecond-token,lattice,2\n"
CERTIFICATES = """
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
openssl req -x509 $key -keyout server.key -out server.pem -subj /CN=kube \
    -addext subjectAltName=IP:127.0.0.1
openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=clients
openssl req $key -keyout client.key -subj /CN=lattice |
    openssl x509 -req -CA ca.pem -CAkey ca.key -out client.pem
"""


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def documented_role():
    manual = (SOURCE / "doc/other-schedulers.md").read_text()
    return re.search(r"```yaml\n(apiVersion: rbac.*?)```", manual, re.DOTALL)[1]


class Kube:
    def __init__(self, program, directory, stack):
        self.dir, self.stack, self.daemons = directory, stack, []
        subprocess.run(["sh", "-ec", CERTIFICATES], cwd=directory, check=True, capture_output=True)
        (directory / "tokens").write_text(TOKENS)
        self.tls = ssl.create_default_context(cafile=directory / "server.pem")
        self.port, client_port, peer_port = free_ports(3)
        etcd = f"http://127.0.0.1:{client_port}"
        self.start(
            "etcd",
            f"""--data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls=http://127.0.0.1:{peer_port}""",
        )
        self.start(
            program,
            f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={self.port} --endpoint-reconciler-type=none --authorization-mode=RBAC
            --tls-cert-file=server.pem --tls-private-key-file=server.key --client-ca-file=ca.pem
            --token-auth-file=tokens --service-account-key-file=server.pem
            --service-account-signing-key-file=server.key --service-account-issuer=https://localhost
            --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount""",
        )
        wait_until(self.is_ready)
        self.call("POST", f"{RBAC}/clusterroles", documented_role(), "application/yaml")
        binding = {
            "metadata": {"name": "lattice"},
            "roleRef": {"kind": "ClusterRole", "name": "lattice"},
            "subjects": [{"kind": "User", "name": "lattice"}],
        }
        self.call("POST", f"{RBAC}/clusterrolebindings", binding)

    def start(self, program, options):
        with (self.dir / "log").open("a") as log:
            daemon = subprocess.Popen(
                [program, *options.split()], cwd=self.dir, env={"PATH": "/usr/bin"}, stderr=log
            )
        self.daemons.append(daemon)
        self.stack.callback(daemon.wait)
        self.stack.callback(daemon.kill)

    def is_ready(self):
        assert all(each.poll() is None for each in self.daemons), (self.dir / "log").read_text()
        try:
            return all(self.attempt("GET", path)[0] == 200 for path in ("/readyz", self.space))
        except OSError:
            return False

    space = "/api/v1/namespaces/default"

    def attempt(self, method, path, body=None, kind=None):
        usual = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin-token", "Content-Type": kind or usual}
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=self.tls, timeout=DEADLINE_SECONDS
        )
        try:
            connection.request(method, path, text, headers)
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def call(self, *request):
        code, body = self.attempt(*request)
        assert code in (200, 201), body
        return json.loads(body)

    def add_node(self, name, **spec):
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        node = {"metadata": {"name": name}, "spec": spec, "status": status}
        self.call("POST", "/api/v1/nodes", node)

    def node(self, name):
        return self.call("GET", f"/api/v1/nodes/{name}")

    def cordon(self, name, is_cordoned=True):
        patch = {"spec": {"unschedulable": is_cordoned}}
        self.call("PATCH", f"/api/v1/nodes/{name}?fieldManager=kubectl", patch)

    def is_cordoned(self, name):
        return self.node(name)["spec"].get("unschedulable", False)

    def taints(self, name):
        return {taint["key"] for taint in self.node(name)["spec"].get("taints", [])}

    def conditions(self, name):
        return {each["type"]: each for each in self.node(name)["status"]["conditions"]}

    def add_pod(self, name, node, phase="Running", space=space, **metadata):
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
        self.call("POST", f"{space}/pods", {"metadata": {"name": name} | metadata, "spec": spec})
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}
        self.call("PATCH", f"{space}/pods/{name}/status", {"status": status})

    def pods(self, node):
        """Maps each name to whether the pod has been told to go."""
        pods = self.call("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")["items"]
        return {pod["metadata"]["name"]: "deletionTimestamp" in pod["metadata"] for pod in pods}

    def finish_pod(self, name):
        self.call("DELETE", f"{self.space}/pods/{name}?gracePeriodSeconds=0")

    def add_janitors_resource(self):
        spec = {
            "type": "object",
            "required": ["force", "nodeName"],
            "properties": {"force": {"type": "boolean"}, "nodeName": {"type": "string"}},
        }
        status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        schema = {"type": "object", "properties": {"spec": spec, "status": status}}
        version = {"name": "v1alpha1", "served": True, "storage": True}
        version |= {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
        definition = {
            "metadata": {"name": "rebootnodes.janitor.dgxc.nvidia.com"},
            "spec": {
                "group": "janitor.dgxc.nvidia.com",
                "scope": "Cluster",
                "names": {"plural": "rebootnodes", "kind": "RebootNode"},
                "versions": [version],
            },
        }
        self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        wait_until(lambda: self.attempt("GET", JANITOR)[0] == 200)

    def reboots(self, node):
        items = self.call("GET", JANITOR)["items"]
        return [each["metadata"]["name"] for each in items if each["spec"]["nodeName"] == node]

    def end_reboot(self, name, is_ready, message=""):
        ready = {"type": "NodeReady", "status": str(is_ready), "message": message}
        conditions = [{"type": "SignalSent", "status": "True"}, ready]
        status = {"completionTime": "2026-01-01T00:00:00Z", "conditions": conditions}
        self.call("PATCH", f"{JANITOR}/{name}/status", {"status": status})
