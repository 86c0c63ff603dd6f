"""Has the library read a spec, its script and the caller's surroundings, as the CLI does."""

import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._ffi import (
    CData,
    PathLike,
    Struct,
    call,
    call_for,
    ffi,
    from_c,
    lib,
    optional_to_c,
    take_text,
    to_c,
)
from ..errors import LatticeError, LatticeInvalidError, LatticeLimitError, LatticeNotFoundError
from .codec import Json, dumps
from .connection import Connection, library_warnings
from .spec import AllocationSpec, options_of, words_of

# More than any server takes, so that the server is the one to name its limit.
_LARGEST_SCRIPT_BYTES = 48 << 20
_INHERITS = lib.LATTICE_JOB_INHERIT_UMASK | lib.LATTICE_JOB_INHERIT_LIMITS
_UTC_OFFSET = ffi.callback(
    "lattice_utc_offset_fn",
    lambda seconds, _: time.localtime(max(0, min(seconds, 1 << 37))).tm_gmtoff,
)


@dataclass
class Described:
    spec: Json
    warnings: list[str] = field(default_factory=list)
    check_only: bool = False


def environment() -> list[str]:
    return [f"{name}={value}" for name, value in os.environ.copy().items()]


def current_directory() -> str:
    try:
        return os.getcwd()
    except OSError as cause:
        raise LatticeError(
            f"cannot tell the current directory: {cause.strerror}", "Change to one that exists."
        ) from None


def _read_script(path: PathLike) -> bytes:
    if "\n" in os.fspath(path):
        raise LatticeInvalidError("script is a path", "For the script itself, use script_text.")
    try:
        with open(to_c(path), "rb") as file:
            # Asked for all at once, Python would allocate all.
            text = b""
            while len(text) < _LARGEST_SCRIPT_BYTES and (piece := file.read(1 << 20)):
                text += piece
    except OSError as cause:
        kind = LatticeNotFoundError if isinstance(cause, FileNotFoundError) else LatticeError
        raise kind(
            f"cannot read the script {os.fspath(path)}: {cause.strerror}",
            "Check the path. For a command line, use entrypoint.",
        ) from None
    if len(text) >= _LARGEST_SCRIPT_BYTES:
        raise LatticeLimitError(
            f"{os.fspath(path)} is far too large for a script", "To run a program, use command."
        )
    return text


def _program_of(spec: AllocationSpec, is_session: bool) -> tuple[list[str], bytes | None]:
    """The last words of a command line, and the script that they name."""
    if is_session and spec._programs():
        raise LatticeInvalidError(
            f"a session has no {spec._programs()[0]}", "Launch steps in it, or submit a job."
        )
    if is_session:
        return ["--", "session"], None
    if spec.script is not None:
        # The library is told the real name with the text.
        return ["-", *words_of(spec.arguments)], _read_script(spec.script)
    if spec.script_text is not None:
        return ["-", *words_of(spec.arguments)], spec.script_text.encode(errors="surrogateescape")
    if spec.command:
        return ["--", *words_of(spec.command)], None
    if spec.entrypoint:
        return [f"--wrap={spec.entrypoint}"], None
    raise LatticeInvalidError(
        "the job has nothing to run", "Give entrypoint, command, script or script_text."
    )


def _describe(client: CData, submission: CData, is_session: bool) -> Described:
    job = ffi.new("lattice_job_spec *", lib.lattice_submission_get_spec(submission)[0])
    job.flags |= _INHERITS
    if is_session:
        job.command = ffi.NULL
        job.flags |= lib.LATTICE_JOB_SESSION
    with library_warnings() as warnings:
        text = take_text(call_for("char *", lib.lattice_client_describe_job, client, job))
    lines = lib.lattice_submission_get_warnings(submission)
    while lines[0]:
        warnings.append(from_c(lines[0]))
        lines += 1
    switches = lib.lattice_submission_get_switches(submission)
    if switches.wait:
        warnings.append("--wait has no effect: the client's wait() does that")
    return Described(json.loads(text), warnings, bool(switches.test_only or switches.dry_run))


async def describe_job(
    connection: Connection, spec: AllocationSpec, is_session: bool = False
) -> Described:
    words, script = _program_of(spec, is_session)
    script_path = optional_to_c(spec.script)
    options = Struct(
        "lattice_submission_options",
        arguments=[*options_of(spec), *words],
        environment=environment(),
        current_dir=current_directory(),
        utc_offset=_UTC_OFFSET,
        now_ms=time.time_ns() // 1_000_000,
    )

    def describe(client: CData) -> Described:
        submission = call_for("lattice_submission *", lib.lattice_submission_new, options.pointer)
        try:
            if script is not None:
                read = lib.lattice_submission_read_script
                call(read, submission, script, len(script), script_path)
            return _describe(client, submission, is_session)
        finally:
            lib.lattice_submission_free(submission)

    described = await connection.run(describe)
    if spec.entrypoint:
        # The library has wrapped it in a script, which no listing would show.
        described.spec |= {"entrypoint": spec.entrypoint, "raw_script": "", "name": spec.name}
    return described


async def describe_dag(
    connection: Connection,
    workflow: PathLike | Mapping[str, Any],
    tenant: str | None,
    vcluster: str | None,
) -> Described:
    if isinstance(workflow, Mapping):
        path, content = to_c("workflow"), to_c(dumps(workflow))
    else:
        # To the library, "-" is standard input.
        path, content = to_c("./-" if workflow == "-" else workflow), ffi.NULL
    defaults = Struct(
        "lattice_job_spec",
        tenant=tenant,
        vcluster=vcluster,
        environment=environment(),
        working_dir=current_directory(),
        submit_dir=current_directory(),
        flags=_INHERITS,
    )

    def describe(client: CData) -> Described:
        arguments = client, path, content, defaults.pointer
        with library_warnings() as warnings:
            text = take_text(call_for("char *", lib.lattice_client_describe_dag, *arguments))
        return Described(json.loads(text), warnings)

    return await connection.run(describe)
