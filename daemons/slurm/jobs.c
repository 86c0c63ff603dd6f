/* Jobs and steps in Slurm's terms. */
#include <inttypes.h>
#include <string.h>

#include "report.h"

/* Lattice's jobs are never in those after OUT_OF_MEMORY, but a filter may name them. */
static const char *const states[][2] = {
    { "PENDING", "PD" },        { "RUNNING", "R" },      { "COMPLETED", "CD" },
    { "CANCELLED", "CA" },      { "FAILED", "F" },       { "TIMEOUT", "TO" },
    { "NODE_FAIL", "NF" },      { "PREEMPTED", "PR" },   { "COMPLETING", "CG" },
    { "OUT_OF_MEMORY", "OOM" }, { "SUSPENDED", "S" },    { "BOOT_FAIL", "BF" },
    { "DEADLINE", "DL" },       { "CONFIGURING", "CF" }, { "RESIZING", "RS" },
    { "RESV_DEL_HOLD", "RD" },  { "REQUEUED", "RQ" },    { "REQUEUE_FED", "RF" },
    { "REQUEUE_HOLD", "RH" },   { "REVOKED", "RV" },     { "SIGNALING", "SI" },
    { "SPECIAL_EXIT", "SE" },   { "STAGE_OUT", "SO" },   { "STOPPED", "ST" },
};

static const struct reason {
    const char *ours, *slurms;
    const char *failure; /* The state of a job that failed for it, if not FAILED. */
} reasons[] = {
    { "held", "JobHeldUser" },
    { "dependency", "Dependency" },
    { "array_throttle", "JobArrayTaskLimit" },
    { "begin_time", "BeginTime" },
    { "quota", "AssociationResourceLimit" },
    { "burst", "AssociationResourceLimit" },
    { "user_limit", "AssociationJobLimit" },
    { "power", "PowerNotAvail" },
    { "storage_bandwidth", "Resources" },
    { "reservation", "Reservation" },
    { "resources", "Resources" },
    { "topology", "Resources" },
    { "preempting", "Resources" },
    { "priority", "Priority" },
    { "nodes_unavailable", "ReqNodeNotAvail" },
    { "conformance", "ReqNodeNotAvail" },
    { "never_fits", "BadConstraints" },
    { "exit_code", "NonZeroExitCode" },
    { "signal", "JobLaunchFailure" },
    { "launch_failed", "JobLaunchFailure" },
    { "walltime_exceeded", "TimeLimit", "TIMEOUT" },
    { "node_failure", "NodeDown", "NODE_FAIL" },
    { "gpu_quarantined", "NodeDown", "NODE_FAIL" },
    { "preflight_failed", "NodeDown", "NODE_FAIL" },
    { "preempted", "None", "PREEMPTED" },
    { "checkpoint_timeout", "None", "PREEMPTED" },
    { "checkpoint_unavailable", "None", "PREEMPTED" },
    { "drained", "NodeDown", "NODE_FAIL" },
    { "out_of_memory", "OutOfMemory", "OUT_OF_MEMORY" },
    { "prologue_failed", "JobLaunchFailure" },
    { "staging", "BurstBufferStageIn" },
    { "staging_failed", "BurstBufferOperation" },
    { "restarting", "BeginTime" },
    { "vni_pool_exhausted", "Resources" },
    { "dependency_failed", "DependencyNeverSatisfied" },
    { "reservation_ended", "ReservationDeleted" },
    { NULL, "None" },
};

const char *state_named(const char *text)
{
    for (size_t i = 0; i < LENGTH(states); i++) {
        if (strcasecmp(text, states[i][0]) == 0 || strcasecmp(text, states[i][1]) == 0)
            return states[i][0];
    }
    return NULL;
}

json_t *show_state_code(const json_t *value)
{
    for (size_t i = 0; i < LENGTH(states); i++) {
        if (has_text(value, "", states[i][0]))
            return json_string(states[i][1]);
    }
    return json_string("");
}

static void translate_state(json_t *job)
{
    const struct reason *reason = reasons;
    while (reason->ours && !has_text(job, "reason", reason->ours))
        reason++;
    /* Slurm's SUSPENDED keeps its nodes and processes, and ours waits to start again. */
    const char *state =
        has_text(job, "state", "Suspended") || has_text(job, "state", "Staging") ? "PENDING"
        : has_text(job, "state", "Checkpointing")                                ? "RUNNING"
                                                  : state_named(text_of(job, "state"));
    if (has_text(job, "state", "Failed") && reason->failure)
        state = reason->failure;
    if (has_text(job, "reason", "stopping"))
        state = "COMPLETING";
    set_text(job, "status", state ? state : "UNKNOWN");
    set_text(job, "why", reason->slurms);
}

/* Both times are cut to seconds first, so that the three agree as they are shown. */
static uint64_t set_elapsed(json_t *row)
{
    uint64_t start = number_of(row, "start_time_ms") / 1000, end_ms = number_of(row, "end_time_ms");
    uint64_t end = (end_ms ? end_ms : now_ms()) / 1000;
    uint64_t elapsed = start && end > start ? end - start : 0;
    set_number(row, "elapsed", elapsed);
    return elapsed;
}

static void translate_times(json_t *job)
{
    uint64_t elapsed = set_elapsed(job), limit = number_of(job, "spec.lifecycle.walltime_seconds");
    set_number(job, "limit", limit ? limit : FOREVER);
    set_number(job, "left", !limit ? FOREVER : limit > elapsed ? limit - elapsed : 0);

    uint64_t start_ms = number_of(job, "start_time_ms"), end_ms = number_of(job, "end_time_ms");
    uint64_t begin_ms = number_of(job, "spec.lifecycle.begin_time_ms");
    uint64_t submit_ms = number_of(job, "submit_time_ms");
    bool is_kept_back = has_text(job, "reason", "held") || has_text(job, "reason", "dependency");
    set_number(job, "eligible_ms",
               is_kept_back           ? FOREVER
               : begin_ms > submit_ms ? begin_ms
                                      : submit_ms);
    uint64_t waited_ms = start_ms ? start_ms : end_ms ? end_ms : now_ms();
    set_number(job, "waited", waited_ms > submit_ms ? (waited_ms - submit_ms) / 1000 : 0);

    if (!start_ms && !end_ms)
        start_ms = has_text(job, "reason", "begin_time") ? begin_ms
                                                         : number_of(job, "expected_start_time_ms");
    if (!end_ms && start_ms && limit)
        end_ms = start_ms + limit * 1000;
    set_number(job, "starts_ms", start_ms ? start_ms : FOREVER);
    set_number(job, "ends_ms", end_ms ? end_ms : FOREVER);
}

static uint64_t at_least_one(uint64_t number)
{
    return number ? number : 1;
}

static void translate_size(json_t *job)
{
    const json_t *asked = member(job, "spec.resources");
    uint64_t nodes = json_array_size(member(job, "nodes")), tasks = number_of(asked, "tasks");
    nodes = nodes ? nodes : at_least_one(number_of(asked, "nodes"));
    tasks = tasks ? tasks : nodes * at_least_one(number_of(asked, "tasks_per_node"));
    uint64_t per_task = at_least_one(number_of(asked, "cpus_per_task")), cpus = tasks * per_task;
    uint64_t gpus = number_of(asked, "gpus");
    gpus = gpus ? gpus : tasks * number_of(asked, "gpus_per_task");
    gpus = gpus ? gpus : nodes * number_of(asked, "constraints.gpu_count");
    uint64_t per_cpu = number_of(asked, "memory_per_cpu_bytes");
    uint64_t per_node = number_of(asked, "constraints.memory_bytes");
    uint64_t memory = per_cpu * cpus + number_of(asked, "memory_per_gpu_bytes") * gpus;

    json_t *wanted = checked(json_object());
    set_number(wanted, "node", nodes);
    set_number(wanted, "cpu", cpus);
    set_number(wanted, "gpu", gpus);
    set_number(wanted, "mem", memory ? memory : per_node * nodes);
    json_t *size = checked(json_copy(wanted));
    if (number_of(job, "cpus")) {
        set_number(size, "cpu", number_of(job, "cpus"));
        set_number(size, "gpu", number_of(job, "gpus"));
    }
    json_object_set_new(job, "wanted", wanted);
    json_object_set_new(job, "size", size);
    set_number(job, "tasks", tasks);
    set_number(job, "cpus_per_task", per_task);
    set_number(job, "least_cpus", per_task * at_least_one(number_of(asked, "tasks_per_node")));
    set_number(job, "least_memory", per_cpu ? per_cpu : per_node);
}

void translate_job(json_t *job)
{
    translate_state(job);
    translate_times(job);
    translate_size(job);
    uint64_t array_id = number_of(job, "array_id");
    json_object_set_new(job, "label", checked(format_job_id(job)));
    set_number(job, "group_id", array_id ? array_id : number_of(job, "id"));
    json_t *folded = member(job, "folded");
    json_object_set(job, "index", folded ? folded : member(job, "array_index"));
    json_object_set_new(job, "nodelist", checked(format_hostlist(member(job, "nodes"))));
    set_text(job, "first_node", text_of(json_array_get(member(job, "nodes"), 0), ""));
    const char *account = text_of(job, "spec.account");
    set_text(job, "account",
             *account || has_text(job, "tenant", "default") ? account : text_of(job, "tenant"));
    set_number(job, "priority",
               has_text(job, "reason", "held") ? 0
                                               : number_of(job, "spec.lifecycle.preemption_class"));
    const char *session = text_of(job, "spec.session");
    json_object_set_new(job, "is_batch",
                        json_boolean(!*session || strcasecmp(session, "unspecified") == 0));
}

static json_t *finish_step(json_t *job, json_t *step, const char *name, const char *state)
{
    json_object_set_new(step, "label", json_sprintf("%s.%s", text_of(job, "label"), name));
    json_object_set_new(step, "id", json_sprintf("%" PRIu64 ".%s", number_of(job, "id"), name));
    set_text(step, "step", name);
    set_text(step, "status", state ? state : "UNKNOWN");
    set_text(step, "account", text_of(job, "account"));
    set_elapsed(step);
    json_object_set(step, "submit_time_ms", member(step, "start_time_ms"));
    json_object_set(step, "eligible_ms", member(step, "start_time_ms"));
    json_object_set(step, "wanted", member(step, "size"));
    json_object_set(step, "job", job);
    return step;
}

static json_t *script_step(json_t *job)
{
    json_t *step =
        checked(json_pack("{s:s s:i s:O s:O s:O s:O? s:O?}", "name", "batch", "tasks", 1,
                          "nodelist", member(job, "first_node"), "start_time_ms",
                          member(job, "start_time_ms"), "end_time_ms", member(job, "end_time_ms"),
                          "exit_code", member(job, "exit_code"), "signal", member(job, "signal")));
    json_t *size = checked(json_pack("{s:i}", "node", 1));
    set_number(size, "cpu", number_of(job, "size.cpu") / number_of(job, "size.node"));
    json_object_set_new(step, "size", size);
    const char *state = state_named(text_of(job, "state"));
    if (has_text(job, "state", "Failed") && !has_text(job, "status", "FAILED"))
        state = "CANCELLED";
    return finish_step(job, step, "batch", state);
}

json_t *steps_of(json_t *job)
{
    json_t *rows = checked(json_array());
    const json_t *steps = member(job, "steps");
    if (!number_of(job, "start_time_ms"))
        return rows;
    if (json_is_true(member(job, "is_batch")))
        json_array_append_new(rows, script_step(job));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = checked(json_copy(json_array_get(steps, i)));
        json_auto_t *number = format_plain(member(step, "number"));
        json_object_set_new(
            step, "size",
            json_pack("{s:O s:O}", "node", member(step, "nodes"), "cpu", member(step, "cpus")));
        const char *state = json_is_true(member(step, "timed_out")) ? "TIMEOUT"
                            : json_is_true(member(step, "out_of_memory"))
                                ? "OUT_OF_MEMORY"
                                : state_named(text_of(step, "state"));
        json_array_append_new(rows, finish_step(job, step, text_of(number, ""), state));
    }
    return rows;
}

json_t *running_steps_of(json_t *job, const json_t *id)
{
    json_t *steps = steps_of(job);
    for (size_t i = json_array_size(steps); i-- > 0;) {
        const json_t *step = json_array_get(steps, i);
        if (!has_text(step, "status", "RUNNING") ||
            (member(id, "step") && !has_text(step, "step", text_of(id, "step"))))
            json_array_remove(steps, i);
    }
    return steps;
}

json_t *show_exit_code(const json_t *value)
{
    uint64_t signal = number_of(value, "signal");
    return json_sprintf("%" PRIu64 ":%" PRIu64, signal ? 0 : number_of(value, "exit_code"), signal);
}

json_t *show_requeue(const json_t *value)
{
    return json_string(strcasecmp(text_of(value, ""), "never") == 0 ? "0" : "1");
}

json_t *show_restarts(const json_t *value)
{
    uint64_t attempt = number_of(value, "attempt");
    return json_sprintf("%" PRIu64, attempt - (attempt && number_of(value, "start_time_ms")));
}

json_t *show_oversubscribe(const json_t *value)
{
    return json_string(json_is_true(value) ? "OK" : "NO");
}

json_t *show_gpus(const json_t *value)
{
    uint64_t count = number_of(value, json_is_object(value) ? "gpu_count" : "");
    const char *type = text_of(value, "gpu_type");
    return count ? json_sprintf("gres:gpu:%s%s%" PRIu64, type, *type ? ":" : "", count)
                 : json_string("N/A");
}

json_t *show_command(const json_t *value)
{
    json_t *text = checked(show_or_null(member(value, "script_path")));
    const json_t *arguments = *text_of(value, "script_path") ? member(value, "command") : NULL;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        json_auto_t *before = text;
        text = checked(
            json_sprintf("%s %s", text_of(before, ""), text_of(json_array_get(arguments, i), "")));
    }
    return text;
}

json_t *show_stdin(const json_t *value)
{
    return json_string(*text_of(value, "") ? text_of(value, "") : "/dev/null");
}

json_t *show_stderr(const json_t *value)
{
    return json_string(text_of(value, *text_of(value, "error_output") ? "error_output" : "output"));
}
