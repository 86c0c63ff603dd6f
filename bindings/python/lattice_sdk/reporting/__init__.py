"""Takes what monitors see to the cluster's trust engine, without holding up the workload."""

from ._devices import find_gpu
from ._reporter import Counts, Report, Reporter

__all__ = ["Counts", "Report", "Reporter", "find_gpu"]
