"""A cluster's network, from Lattice's YAML or from Slurm's topology.conf."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import hostlist
from ._ffi import CData, PathLike, call_for, from_c, lib, take_text, texts_from_c, to_c, until_null
from .table import Table

__all__ = ["Group", "Topology"]


@dataclass(frozen=True)
class Group:
    """Nodes that are near each other, or with no nodes the switch above other groups."""

    name: str
    parent: str | None = None
    adjacent: tuple[str, ...] = ()
    nodes: str = ""
    """A host list."""


class Topology:
    """Groups that form a tree. `warnings` says what was changed to make them one."""

    def __init__(self, text: str | bytes, name: str = "the topology") -> None:
        """Tells the format from the text. Errors cite `name`."""
        data = text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)
        read = lib.lattice_topology_read
        topology = call_for("lattice_topology *", read, data, len(data), to_c(name))
        try:
            groups = until_null(lib.lattice_topology_get_groups(topology))
            self.groups = Table((_group(topology, group) for group in groups), Group)
            self.warnings = texts_from_c(lib.lattice_topology_get_warnings(topology))
            self._json = take_text(call_for("char *", lib.lattice_topology_dup_json, topology))
        finally:
            lib.lattice_topology_free(topology)
        self._group_of = {
            node: group.name for group in self.groups for node in hostlist.expand(group.nodes)
        }

    @classmethod
    def read(cls, path: PathLike) -> Self:
        return cls(Path(path).read_bytes(), os.fspath(path))

    def group_of(self, node: str) -> str | None:
        """None if the file does not name the node."""
        return self._group_of.get(node)

    def to_request(self) -> dict[str, Any]:
        """The body of the API's call SetTopology."""
        return dict(json.loads(self._json))

    def __repr__(self) -> str:
        return repr(self.groups)

    def _repr_html_(self) -> str:
        return self.groups._repr_html_()


def _group(topology: CData, group: CData) -> Group:
    nodes = from_c(lib.lattice_topology_get_nodes(topology, group.name))
    return Group(
        from_c(group.name), from_c(group.parent) or None, texts_from_c(group.adjacent), nodes
    )
