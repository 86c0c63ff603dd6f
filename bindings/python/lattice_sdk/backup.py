"""Checks and restores a server's backups, with no server running."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from ._ffi import PathLike, call, ffi, lib, to_c
from ._waiting import interruptibly
from .units import time_from_c

__all__ = ["BackupReport", "restore_backup", "verify_backup"]


@dataclass(frozen=True)
class BackupReport:
    time: datetime
    ledger_size: int
    nodes: int
    live_jobs: int


def verify_backup(backup: PathLike) -> BackupReport:
    """Reads all of a backup's directory, and writes nothing."""
    return interruptibly(lambda: _report_of(lib.lattice_backup_verify, to_c(backup)))


def restore_backup(backup: PathLike, data_dir: PathLike, member_id: int = 1) -> BackupReport:
    """Verifies it, and makes `data_dir` that of the only member of a new quorum.

    It refuses a directory that has a server's data. Ctrl-C takes effect once it is done.
    """
    return _report_of(lib.lattice_backup_restore, to_c(backup), to_c(data_dir), member_id)


def _report_of(function: Callable[..., int], *arguments: object) -> BackupReport:
    report = ffi.new("lattice_backup_report *")
    call(function, *arguments, report)
    time = time_from_c(report.time_ms)
    return BackupReport(time, report.ledger_size, report.node_count, report.live_job_count)
