"""What is inside one machine, and which of its GPUs and CPUs a job should get."""

import enum
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ._enums import Codes
from ._ffi import (
    LOG_CALLBACK,
    CData,
    Handle,
    PathLike,
    Struct,
    call_for,
    flags_to_c,
    from_c,
    lib,
    take_text,
    texts_from_c,
    to_c,
    until_null,
)
from .errors import LatticeInvalidError
from .table import Table

__all__ = [
    "Choice",
    "Domain",
    "Gpu",
    "Hardware",
    "Link",
    "LinkType",
    "MemoryKind",
    "Nic",
    "PciPath",
    "Vendor",
]


class Vendor(enum.StrEnum):
    UNKNOWN = "unknown"
    NVIDIA = "nvidia"
    AMD = "amd"
    INTEL = "intel"


class LinkType(enum.StrEnum):
    UNKNOWN = "unknown"
    PCIE = "pcie"
    NVLINK = "nvlink"
    NVSWITCH = "nvswitch"
    XGMI = "xgmi"
    SAME_CARD = "same_card"


class PciPath(enum.StrEnum):
    """What lies between two devices, from near to far, as nvidia-smi names it."""

    UNKNOWN = "unknown"
    SWITCH = "PIX"
    SWITCHES = "PXB"
    HOST_BRIDGE = "PHB"
    NUMA_NODE = "NODE"
    SYSTEM = "SYS"


class MemoryKind(enum.StrEnum):
    UNKNOWN = "unknown"
    DRAM = "dram"
    HBM = "hbm"
    CXL = "cxl"
    UNIFIED = "unified"
    GPU = "gpu"


_VENDORS = Codes(Vendor, "LATTICE_GPU_VENDOR_")
_LINK_TYPES = Codes(LinkType, "LATTICE_LINK_")
_PATHS = Codes(PciPath, "LATTICE_PCI_PATH_")
_KINDS = Codes(MemoryKind, "LATTICE_MEMORY_")


@dataclass(frozen=True)
class Gpu:
    """A text or a number that is not known is empty or 0."""

    index: int
    vendor: Vendor
    model: str
    memory_bytes: int
    compute_capability: str
    numa_node: int
    nic: str | None
    """The nearest."""
    nic_path: PciPath
    partitioned: bool
    pci_address: str
    uuid: str
    device_files: tuple[str, ...]


@dataclass(frozen=True)
class Link:
    type: LinkType
    megabytes_per_second: int
    """In each direction."""
    path: PciPath


@dataclass(frozen=True)
class Nic:
    name: str
    pci_address: str
    numa_node: int


@dataclass(frozen=True)
class Domain:
    numa_node: int
    kind: MemoryKind
    capacity_bytes: int
    cpus: str
    distances: tuple[int, ...]
    """To each domain, where 10 is local."""


@dataclass(frozen=True)
class Choice:
    gpus: tuple[int, ...]
    cpus: tuple[int, ...]
    numa_nodes: tuple[int, ...]
    weakest_megabytes_per_second: int
    exact: bool
    """The search for the GPUs was not cut short."""


class Hardware(Handle):
    """One machine. Make it with discover(), read(), from_xml() or from_dict()."""

    def __init__(self, pointer: CData) -> None:
        super().__init__(pointer, lib.lattice_hardware_free)
        gpus = until_null(lib.lattice_hardware_get_gpus(pointer))
        nics = until_null(lib.lattice_hardware_get_nics(pointer))
        domains = list(until_null(lib.lattice_hardware_get_domains(pointer)))
        self.gpus = Table((_gpu(index, gpu) for index, gpu in enumerate(gpus)), Gpu)
        self.nics = Table(map(_nic, nics), Nic)
        self.domains = Table((_domain(domain, len(domains)) for domain in domains), Domain)

    @classmethod
    def discover(cls, *, visible_gpus: str | None = None) -> Self:
        """This machine. `visible_gpus` stands in for CUDA_VISIBLE_DEVICES."""
        options = Struct("lattice_hardware_options", visible_gpus=visible_gpus, log=LOG_CALLBACK)
        return cls(call_for("lattice_hardware *", lib.lattice_hardware_discover, options.pointer))

    @classmethod
    def from_xml(cls, text: str | bytes, name: str = "the XML") -> Self:
        """What `lstopo --of xml` wrote. Errors cite `name`."""
        data = text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)
        read = lib.lattice_hardware_read_xml
        return cls(call_for("lattice_hardware *", read, data, len(data), to_c(name)))

    @classmethod
    def read(cls, path: PathLike) -> Self:
        return cls.from_xml(Path(path).read_bytes(), os.fspath(path))

    @classmethod
    def from_dict(cls, described: Mapping[str, Any]) -> Self:
        """What to_dict() gave, or `attributes.hardware` of the API's call GetNode."""
        text = to_c(json.dumps(dict(described)))
        return cls(call_for("lattice_hardware *", lib.lattice_hardware_read_json, text))

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(take_text(self._call_for("char *", lib.lattice_hardware_dup_json))))

    def link(self, a: int, b: int) -> Link:
        """The best between two GPUs."""
        if a == b or not (0 <= a < len(self.gpus) and 0 <= b < len(self.gpus)):
            raise LatticeInvalidError(
                f"{a} and {b} are not two GPUs", f"The machine has {len(self.gpus)}."
            )
        with self._use() as pointer:
            link = lib.lattice_hardware_get_link(pointer, a, b)
        kind, path = _LINK_TYPES.from_c(link.type), _PATHS.from_c(link.path)
        return Link(kind, link.megabytes_per_second, path)

    def choose(
        self,
        gpus: int = 0,
        cpus: int = 0,
        *,
        free_gpus: Iterable[int] | str | None = None,
        free_cpus: Iterable[int] | str | None = None,
        prefer_same_numa: bool = False,
        allow_cxl_memory: bool = False,
    ) -> Choice:
        """The GPUs with the best weakest link, and CPUs near them. A list may be as "0-3,8"."""
        flags = {
            lib.LATTICE_HARDWARE_PREFER_SAME_NUMA: prefer_same_numa,
            lib.LATTICE_HARDWARE_ALLOW_CXL_MEMORY: allow_cxl_memory,
        }
        request = Struct(
            "lattice_hardware_request",
            gpu_count=gpus,
            cpu_count=cpus,
            free_gpus=_list(free_gpus),
            free_cpus=_list(free_cpus),
            flags=flags_to_c(flags),
        )
        choose = lib.lattice_hardware_choose
        choice = self._call_for("lattice_hardware_choice *", choose, request.pointer)
        try:
            return Choice(
                tuple(choice.gpus[0 : choice.gpu_count]),
                tuple(choice.cpus[0 : choice.cpu_count]),
                tuple(choice.numa_nodes[0 : choice.numa_node_count]),
                choice.weakest_megabytes_per_second,
                choice.is_exact,
            )
        finally:
            lib.lattice_free(choice)

    def __repr__(self) -> str:
        if self.closed:
            return "<closed Hardware>"
        return take_text(self._call_for("char *", lib.lattice_hardware_dup_text)).rstrip()


def _list(numbers: Iterable[int] | str | None) -> str | None:
    return numbers if numbers is None or isinstance(numbers, str) else ",".join(map(str, numbers))


def _gpu(index: int, gpu: CData) -> Gpu:
    return Gpu(
        index=index,
        vendor=_VENDORS.from_c(gpu.vendor),
        model=from_c(gpu.model),
        memory_bytes=gpu.memory_bytes,
        compute_capability=from_c(gpu.compute_capability),
        numa_node=gpu.numa_node,
        nic=from_c(gpu.nic.name) if gpu.nic else None,
        nic_path=_PATHS.from_c(gpu.nic_path),
        partitioned=gpu.is_partitioned,
        pci_address=from_c(gpu.pci_address),
        uuid=from_c(gpu.uuid),
        device_files=texts_from_c(gpu.device_files),
    )


def _nic(nic: CData) -> Nic:
    return Nic(from_c(nic.name), from_c(nic.pci_address), nic.numa_node)


def _domain(domain: CData, count: int) -> Domain:
    distances = tuple(domain.distances[0:count]) if domain.distances else ()
    kind = _KINDS.from_c(domain.kind)
    return Domain(domain.numa_node, kind, domain.capacity_bytes, from_c(domain.cpus), distances)
