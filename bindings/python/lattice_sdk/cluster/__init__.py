"""A cluster on this machine, which lasts as long as the program or the notebook wants it."""

import html
import os
import weakref
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from .._ffi import PROGRAM_DIR, PathLike, Struct, call, call_for, ffi, lib, take_text, to_c
from ..client import BlockingClient, LatticeClient
from ..client.connection import Connection
from ..client.twin import finish
from ..errors import LatticeInvalidError, LatticeStateError
from ..units import to_milliseconds
from .link import KeeperLink

_Client = TypeVar("_Client", BlockingClient, LatticeClient)


def _setting(key: str, value: object) -> str:
    match value:
        case bool():
            value = str(value).lower()
        case timedelta():
            value = f"{to_milliseconds(value)}ms"
        case list() | tuple():
            value = ",".join(map(str, value))
    return f"{key}={value}"


def _count(name: str, value: int | None) -> int | None:
    if value is not None and (not isinstance(value, int) or value < 1):
        raise LatticeInvalidError(f"{name} cannot be {value!r}", "Give a whole number from 1.")
    return value


class LocalCluster:
    """Starts real servers and agents, whose nodes n1, n2... all share this machine.

    They stop, with their jobs, when it is closed or collected, or when this process ends in any
    way. `directory` keeps the cluster's data for another time; without it, the data is deleted.

    `gpus` simulated GPUs of `gpu_type`, and `cpus`, are what each node declares. `shared` packs
    jobs onto nodes, which are otherwise given whole. `this_machine` makes one shared node with the
    real CPUs, memory and GPUs. `settings` are those of the daemons' configuration files.
    """

    def __init__(
        self,
        nodes: int | None = None,
        *,
        gpus: int | None = None,
        gpu_type: str | None = None,
        cpus: int | None = None,
        servers: int | None = None,
        shared: bool = False,
        this_machine: bool = False,
        settings: Mapping[str, object] | None = None,
        topology: PathLike | None = None,
        directory: PathLike | None = None,
    ) -> None:
        if this_machine and gpus is not None:
            raise LatticeInvalidError(
                "`gpus` simulates GPUs, and `this_machine` uses the real ones",
                "Choose among those with CUDA_VISIBLE_DEVICES.",
            )
        if directory is not None and not to_c(directory):
            raise LatticeInvalidError("the directory's name is empty", "Give a path, or None.")
        place = Path(directory).expanduser().resolve() if directory is not None else None
        if nodes is None and not this_machine and not (place and (place / "n1.log").exists()):
            nodes = 2
        given = {"gpus.count": gpus, "gpus.type": gpu_type, "cpus": cpus, **(settings or {})}
        request = {
            "nodes": _count("nodes", nodes),
            "servers": _count("servers", servers),
            "settings": [_setting(key, value) for key, value in given.items() if value is not None],
            "flags": lib.LATTICE_CLUSTER_ONLY_IF_DOWN
            | (lib.LATTICE_CLUSTER_SHARED if shared else 0)
            | (lib.LATTICE_CLUSTER_THIS_MACHINE if this_machine else 0),
            "topology": topology
            and [os.fspath(topology), Path(topology).read_text("utf-8", "surrogateescape")],
        }
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._keeper = KeeperLink(str(place or ""))
        self._stop = weakref.finalize(self, self._keeper.stop)
        try:
            self._keeper.ask(**request)
        except BaseException:
            self.close()
            raise
        self.directory = Path(self._keeper.directory)
        self.endpoint = take_text(
            call_for("char *", lib.lattice_cluster_dup_endpoint, to_c(self.directory))
        )
        """The servers' Unix sockets, on which the caller needs no token."""

    @property
    def closed(self) -> bool:
        return not self._stop.alive

    def close(self) -> None:
        """Stops the daemons and every job. In a forked child it stops nothing."""
        try:
            for connection in [*self._connections]:
                finish(connection.close())
        finally:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a LocalCluster cannot be copied or pickled; pass its endpoint instead")

    def client(self, **options: Any) -> BlockingClient:
        """It keeps the cluster from being collected, and is closed with it."""
        return self._connect(BlockingClient, options)

    def async_client(self, **options: Any) -> LatticeClient:
        return self._connect(LatticeClient, options)

    @property
    def url(self) -> str:
        """Where the first server speaks HTTP, on loopback. It asks for `token`."""
        return self._exported("LATTICE_ENDPOINT")

    @property
    def token(self) -> str:
        """An admin's."""
        return self._exported("LATTICE_TOKEN")

    @property
    def environment(self) -> dict[str, str]:
        """This process's, changed so that `lattice` is found and uses this cluster."""
        path = os.pathsep.join([str(PROGRAM_DIR), *os.get_exec_path()])
        kept = {k: v for k, v in os.environ.items() if not k.startswith("LATTICE_TOKEN")}
        return kept | {"PATH": path, "LATTICE_ENDPOINT": self.endpoint}

    def inject_fault(
        self, gpu: str, probe: str | None = "fma", *, unit: int = 0, rate: float = 1.0
    ) -> None:
        """Has a simulated GPU such as "n1:0" flip a bit on one unit, in `rate` of a probe's runs.

        None stands for every probe.
        """
        if not 0 < rate <= 1:
            raise LatticeInvalidError(f"rate cannot be {rate!r}", "Keep it above 0, and up to 1.")
        name = getattr(probe, "name", probe)
        number = name and call_for("lattice_probe", lib.lattice_probe_parse, to_c(name.lower()))
        fault = Struct("lattice_probe_fault", probe=number or 0, unit=unit, rate=rate)
        self._set_fault(gpu, fault.pointer)

    def clear_faults(self, gpu: str) -> None:
        self._set_fault(gpu, ffi.NULL)

    def replace_gpu(self, gpu: str) -> None:
        """Swaps a simulated GPU for a sound one with another UUID. Its node must be idle."""
        self._check_open()
        self._keeper.ask(replace_gpu=gpu)

    def revive(self) -> None:
        """Starts any daemon that has died or been killed, and waits for it."""
        self._check_open()
        self._keeper.ask()

    def __repr__(self) -> str:
        return f"<LocalCluster in {self.directory}: {self._summary()}>"

    def _repr_html_(self) -> str:
        return (
            f"<p><b>LocalCluster</b> in <code>{html.escape(str(self.directory))}</code>: "
            f"{self._summary()}</p>"
        )

    def _connect(self, kind: type[_Client], options: dict[str, Any]) -> _Client:
        self._check_open()
        client = kind(self.endpoint, **{"token": "", "config": os.devnull, **options})
        self._connections.add(client._connection)
        # Its registry holds the cluster for as long as anything uses the connection.
        weakref.finalize(client._connection, id, self)
        return client

    def _summary(self) -> str:
        if self.closed:
            return "closed"
        counts = {
            "server": self.endpoint.count(",unix:") + 1,
            "node": len([*self.directory.glob("n[0-9]*.pid")]),
        }
        return ", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items())

    def _set_fault(self, gpu: str, fault: object) -> None:
        self._check_open()
        options = Struct("lattice_cluster_options", directory=self.directory)
        call(lib.lattice_cluster_set_fault, options.pointer, to_c(gpu), fault)

    def _exported(self, name: str) -> str:
        self._check_open()
        lines = (self.directory / "env").read_text().splitlines()
        return dict(line.removeprefix("export ").split("=", 1) for line in lines)[name]

    def _check_open(self) -> None:
        if self.closed:
            raise LatticeStateError("the LocalCluster is closed", "Make another.")
