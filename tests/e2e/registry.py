"""Debian's docker-registry on loopback, and images to put in it."""

import gzip
import hashlib
import io
import json
import platform
import shutil
import socket
import subprocess
import tarfile
import time
import urllib.request
from pathlib import Path

import pytest

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
NAMESPACE = "site/uenv"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def squashfs(path, files):
    """Makes the image `path` of {name: text or bytes}. What starts with "#!" is executable."""
    need("mksquashfs")
    tree = Path(f"{path}.tree")
    for name, given in files.items():
        content = given.encode() if isinstance(given, str) else given
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(content)
        (tree / name).chmod(0o755 if content.startswith(b"#!") else 0o644)
    options = ["-noappend", "-all-root", "-quiet", "-no-progress", "-processors", "1"]
    subprocess.run(["mksquashfs", tree, path, *options, "-mem", "64M"], check=True)
    shutil.rmtree(tree)
    return path


def entry(name, content=b"", **fields):
    """For `layer`. `fields` are those of a TarInfo."""
    info = tarfile.TarInfo(name)
    content = content.encode() if isinstance(content, str) else content
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def link(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def folder(name, mode=0o755):
    return entry(name, type=tarfile.DIRTYPE, mode=mode)


def layer(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), compresslevel=1, mtime=0)


def busybox_layer():
    need("busybox")
    program = shutil.which("busybox")
    listed = subprocess.run([program, "--list"], check=True, capture_output=True, text=True)
    return layer(
        *(folder(name) for name in ("bin", "dev", "etc", "proc", "sys", "tmp")),
        entry("bin/busybox", Path(program).read_bytes(), mode=0o755),
        *(link(f"bin/{name}", "busybox") for name in listed.stdout.split() if name != "busybox"),
    )


class Registry:
    """A context manager. `http` and `more` add to those parts of its configuration."""

    def __init__(self, directory, http=None, **more):
        need("docker-registry")
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        # Bound, and so not given to another while the registry is stopped.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.directory / "store")}},
            "http": {"addr": self.host, "secret": "tests", **(http or {})},
            **more,
        }
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.reservation.close()

    def start(self):
        (self.directory / "config.yml").write_text(json.dumps(self.config))
        with (self.directory / "log").open("a") as log:
            command = ["docker-registry", "serve", self.directory / "config.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        pytest.fail((self.directory / "log").read_text())

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def settings(self):
        """For an agent that pulls from it."""
        return {"images.registries": self.host, "images.uenv": f"{self.host}/{NAMESPACE}"}

    def request(self, method, url, body=None, media_type="application/octet-stream"):
        url = url if url.startswith("http") else f"http://{self.host}/v2/{url}"
        request = urllib.request.Request(url, body, {"Content-Type": media_type}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.headers

    def push_blob(self, name, content, media_type, **more):
        digest = digest_of(content)
        location = self.request("POST", f"{name}/blobs/uploads/")["Location"]
        self.request("PUT", f"{location}&digest={digest}", content)
        return {"mediaType": media_type, "digest": digest, "size": len(content), **more}

    def push_manifest(self, name, tag, media_type=MANIFEST, **fields):
        body = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        self.request("PUT", f"{name}/manifests/{tag}", body, media_type)
        return {"mediaType": media_type, "digest": digest_of(body), "size": len(body)}

    def push_uenv(self, label, path, meta=None):
        """`label` is NAME/VERSION:TAG. Gives the manifest's descriptor."""
        name, tag = f"{NAMESPACE}/{label}".split(":")
        files = {"store.squashfs": Path(path).read_bytes()}
        if meta:
            files["env.json"] = json.dumps(meta).encode()
        layers = [
            self.push_blob(
                name,
                content,
                "application/vnd.oci.image.layer.v1.tar",
                annotations={"org.opencontainers.image.title": title},
            )
            for title, content in files.items()
        ]
        config = self.push_blob(name, b"{}", "application/vnd.oci.empty.v1+json")
        return self.push_manifest(
            name, tag, artifactType="application/x-squashfs", config=config, layers=layers
        )

    def push_image(self, reference, layers, **config):
        """`reference` is NAME:TAG, and `config` has such as Env. Gives the descriptor."""
        name, tag = reference.split(":")
        document = {"architecture": ARCHITECTURE, "os": "linux", "config": config}
        return self.push_manifest(
            name,
            tag,
            config=self.push_blob(name, json.dumps(document).encode(), CONFIG),
            layers=[self.push_blob(name, content, LAYER) for content in layers],
        )

    def blob_path(self, content):
        digits = digest_of(content).removeprefix("sha256:")
        return self.directory / f"store/docker/registry/v2/blobs/sha256/{digits[:2]}/{digits}/data"
