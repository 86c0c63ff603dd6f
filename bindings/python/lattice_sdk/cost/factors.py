"""The factors of a score. Arguments broadcast, and NaN or NaT in gives NaN out.

A duration is text, a timedelta or seconds, or an array of either of the last two.
"""

from .._ffi import call, lib
from ..units import to_bytes
from ._columns import Columns, Values


def priority(priority_class: Values) -> Values:
    """A tenth for each class, up to 10."""
    return _apply(lib.LATTICE_FACTOR_PRIORITY, priority_class=priority_class)


def wait(waited: Values, reference: Values = 0) -> Values:
    """ln(1 + waited / reference), the only factor that passes 1. A reference of 0 is an hour."""
    return _apply(lib.LATTICE_FACTOR_WAIT, are_durations=True, waited=waited, reference=reference)


def fair_share(target: Values, used: Values) -> Values:
    """The part of its target share that a tenant has not used; 0 without a target."""
    return _apply(lib.LATTICE_FACTOR_FAIR_SHARE, target=target, used=used)


def topology(groups_needed: Values, groups: Values) -> Values:
    """The part of the topology groups that a job does not need."""
    return _apply(lib.LATTICE_FACTOR_TOPOLOGY, groups_needed=groups_needed, groups=groups)


def locality(nodes: int, between_nodes: float, within_node: float) -> float:
    """`within_node` for one node; otherwise 0.3 of that and 0.7 of `between_nodes`. No arrays."""
    return float(lib.lattice_cost_locality(nodes, between_nodes, within_node))


def data(hot_size: Values, input_size: Values) -> Values:
    """The part of the input that is on fast storage; 0.5 if there is no input."""
    hot, whole = (to_bytes(s) if isinstance(s, str) else s for s in (hot_size, input_size))
    return _apply(lib.LATTICE_FACTOR_DATA, hot_size=hot, input_size=whole)


def backlog(waiting_work: Values, running_work: Values) -> Values:
    """Waiting work over running work, in any one unit, up to 1."""
    return _apply(lib.LATTICE_FACTOR_BACKLOG, waiting_work=waiting_work, running_work=running_work)


def energy(price: Values) -> Values:
    """1 - price, for a price from 0 (the cheapest) to 1."""
    return _apply(lib.LATTICE_FACTOR_ENERGY, price=price)


def checkpoint(duration: Values) -> Values:
    """1 / (1 + the minutes that a checkpoint takes)."""
    return _apply(lib.LATTICE_FACTOR_CHECKPOINT, are_durations=True, duration=duration)


def conformance(largest_group: Values, nodes: Values) -> Values:
    """The part of a job's nodes that is in their largest conformance group."""
    return _apply(lib.LATTICE_FACTOR_CONFORMANCE, largest_group=largest_group, nodes=nodes)


def budget_penalty(budget_used: Values) -> Values:
    """What multiplies a score: 1 up to 0.8 of a budget, 0.1 at all of it, and 0.01 beyond."""
    columns = Columns({"budget_used": budget_used})
    out, (result,) = columns.new_results()
    lib.lattice_cost_budget_penalty_rows(columns["budget_used"], columns.count, out)
    return columns.finish(result)


def _apply(factor: int, *, are_durations: bool = False, **arguments: Values) -> Values:
    columns = Columns(arguments, are_durations=are_durations)
    first, second, *_ = (columns[name] for name in (*arguments, ""))
    out, (result,) = columns.new_results()
    call(lib.lattice_cost_factor_rows, factor, first, second, columns.count, out)
    return columns.finish(result)
