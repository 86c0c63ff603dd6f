"""Tools that change something, which only --allow-changes offers."""

import os
from typing import Any

from ..errors import LatticeInvalidError
from .jobs import JOB_ID, SUMMARY, flatten
from .tool import Call, Json, array, boolean, integer, record, text, tool

# AllocationSpec's names, where they differ.
_FIELDS = {"command": "entrypoint", "script": "script_text", "after": "depends_on"}


def _count(description: str) -> Json:
    return integer(description, minimum=1)


@tool(
    title="Submit a job",
    inputs={
        "command": text("A command line for /bin/sh."),
        "script": text(
            "Or the text of a script, beginning with #!. Its #LATTICE and #SBATCH lines fill what "
            "the other arguments leave unset."
        ),
        "name": text("A short name by which people will know it."),
        "walltime": text('Its time limit, such as "10m" or "2h". A short job often starts sooner.'),
        "nodes": _count("The command runs on the first; `lattice launch` in it reaches them all."),
        "tasks": _count("The ranks that `lattice launch` starts."),
        "cpus_per_task": _count("CPUs for each task."),
        "gpus": integer("Over all nodes.", minimum=0),
        "gpu_type": text("As list_nodes shows it."),
        "memory": text('For each node, such as "16G".'),
        "require_conformance": boolean("Wait for nodes with one kernel, drivers and firmware."),
        "uenv": text("A software environment to run in, as NAME/VERSION:TAG."),
        "view": text("Of the uenv. It sets PATH and other variables."),
        "image": text("Or an OCI image to run in, as REGISTRY/NAME:TAG."),
        "data_mounts": array(text(), 'Each as "s3://bucket/prefix:/data" or "/path:/data".'),
        "checkpoint": text(
            "How the program is asked for a checkpoint, if it can make one.",
            enum=["signal", "shmem", "dmtcp", "none"],
        ),
        "service": boolean("It runs until it is cancelled, and is restarted if it fails."),
        "expose": array(text(), 'The ports where it listens, such as "8080/http".'),
        "vcluster": text("One that get_cluster lists."),
        "tenant": text("Whose quota it uses."),
        "array": text(
            'Runs it once for each index, given in $LATTICE_TASK_INDEX: "0-99", or "0-99%10" for '
            "ten at a time."
        ),
        "after": array(JOB_ID, "Jobs that must complete first. If one fails, this is cancelled."),
        "working_dir": text("Where it runs and writes its output. By default, this server's."),
        "env": {
            "type": "object",
            "description": "Variables for it. It inherits only PATH, and any that the user chose.",
            "additionalProperties": text(),
        },
        "check_only": boolean("Only ask whether it would be accepted.", default=False),
        "request_id": text("Any unique text. Repeating a call with it makes no second job."),
    },
    result=record(
        "submitted",
        submitted=boolean("False if it was only checked."),
        id=integer(),
        tasks=integer("Of an array, which has the ids from `id` on."),
        warnings=array(text()),
    ),
    changes=True,
    is_idempotent=False,
    is_open_world=True,
)
async def submit_job(call: Call, **options: Any) -> Json:
    """Queues a command or a script to run on the cluster as the user, and gives its id at once.
    Follow it with wait_for_job and read_job_output."""
    if bool(options.get("command")) == bool(options.get("script")):
        raise LatticeInvalidError("a job has either a `command` or a `script`", "Give one of them.")
    if "working_dir" in options:
        options["working_dir"] = os.path.expanduser(options["working_dir"])
    fields = {_FIELDS.get(name, name): value for name, value in options.items() if value != ""}
    reply = (await call.client.submit(**fields)).to_dict()
    return {key: value for key, value in reply.items() if value} | {"submitted": reply["id"] != 0}


@tool(
    title="Cancel a job",
    inputs={"job": JOB_ID},
    required=["job"],
    result=record(**SUMMARY),
    changes=True,
)
async def cancel_job(call: Call, job: int | str) -> Json:
    """Stops a job for good, or given an array's id all of its tasks. Its unsaved work is lost. It
    stays Running, with the reason `stopping`, until its processes are gone."""
    return flatten(await call.client.call("Cancel", {"id": job}))


@tool(
    title="Ask a job for a checkpoint",
    inputs={"job": JOB_ID},
    required=["job"],
    result=record("allocations", allocations=array(record(id=integer()), "Those that were asked.")),
    changes=True,
    is_idempotent=False,
)
async def checkpoint_job(call: Call, job: int | str) -> Json:
    """Asks a running job, or each running task of an array, to save its work and go on. It must
    have been submitted with `checkpoint`. This does not wait: list_checkpoints shows the result."""
    return await call.client.call("RequestCheckpoint", {"id": job})


TOOLS = (submit_job, cancel_job, checkpoint_job)
