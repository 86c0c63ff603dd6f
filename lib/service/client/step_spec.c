/* Turns a step's spec into its message. */
#include <inttypes.h>

#include "core/message/job.h"
#include "service/client/step.h"

static lattice_status check(const lattice_step_spec *spec, lattice_error *error)
{
    if (spec->flags >= (uint64_t)2 * LATTICE_STEP_DIRECT || spec->reserved)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use values of lattice_step_flag.",
                             "the step has an unknown flag, or sets `reserved`");
    if (spec->distribution > LATTICE_DISTRIBUTE_ARBITRARY)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a lattice_step_distribution.",
                             "%" PRIu32 " is not a distribution", spec->distribution);
    if (spec->pmi > LATTICE_OFFER_PMIX)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a lattice_step_pmi.",
                             "%" PRIu32 " is not a kind of PMI", spec->pmi);
    return LATTICE_OK;
}

static PB(StepLayout) layout_of(const lattice_step_spec *spec)
{
    PB(StepLayout) layout = PB_INIT(STEP_LAYOUT);
    layout.tasks = spec->tasks;
    layout.nodes = spec->nodes;
    layout.max_nodes = spec->max_nodes;
    layout.tasks_per_node = spec->tasks_per_node;
    layout.cpus_per_task = spec->cpus_per_task;
    layout.gpus = spec->gpus;
    layout.gpus_per_node = spec->gpus_per_node;
    layout.gpus_per_task = spec->gpus_per_task;
    layout.nodelist = lattice__text_field(spec->nodelist);
    layout.exclude = lattice__text_field(spec->exclude);
    layout.relative = spec->first_node;
    if ((spec->flags & LATTICE_STEP_RELATIVE) || spec->first_node)
        layout.has_relative_case = PB_HAS(STEP_LAYOUT, RELATIVE);
    if (spec->distribution)
        layout.distribution = PB_ENUM(DISTRIBUTION, BLOCK) + spec->distribution;
    layout.plane_size = spec->plane_size;
    layout.exclusive = (spec->flags & LATTICE_STEP_EXCLUSIVE) != 0;
    layout.overcommit = (spec->flags & LATTICE_STEP_OVERCOMMIT) != 0;
    return layout;
}

/* A step inherits as a job does. */
static lattice_status inherit(struct lattice__arena *arena, const lattice_step_spec *spec,
                              PB(StepSpec) *message, lattice_error *error)
{
    lattice_job_spec job = {
        .size = sizeof(job),
        .environment = spec->environment,
        .uenv = spec->uenv,
        .view = spec->view,
        .tools_uenv = spec->tools_uenv,
        .image = spec->image,
        .container_mounts = spec->container_mounts,
    };
    job.flags |= spec->flags & LATTICE_STEP_INHERIT_UMASK ? LATTICE_JOB_INHERIT_UMASK : 0;
    job.flags |= spec->flags & LATTICE_STEP_INHERIT_LIMITS ? LATTICE_JOB_INHERIT_LIMITS : 0;
    PB(AllocationSpec) *inherited;
    TRY(lattice__client_describe(arena, &job, &inherited, error));
    message->inherited_env = inherited->inherited_env;
    message->environment = inherited->environment;
    message->umask = inherited->umask;
    if (inherited->has_umask_case)
        message->has_umask_case = PB_HAS(STEP_SPEC, UMASK);
    message->limits = lattice__arena_calloc(arena, inherited->n_limits, sizeof(*message->limits));
    for (size_t i = 0; i < inherited->n_limits; i++) {
        PB(StepSpec__LimitsEntry) *entry =
            lattice__message_new(arena, PB_TYPE(step_spec__limits_entry));
        if (arena->failed)
            return lattice__fail_nomem(error);
        entry->key = inherited->limits[i]->key;
        entry->value = inherited->limits[i]->value;
        message->limits[message->n_limits++] = entry;
    }
    return LATTICE_OK;
}

lattice_status lattice__step_describe(struct lattice__arena *arena, const lattice_step_spec *spec,
                                      PB(StepSpec) **out, lattice_error *error)
{
    TRY(check(spec, error));
    PB(StepLayout) layout = layout_of(spec);
    PB(Terminal) terminal = PB_INIT(TERMINAL);
    terminal.rows = spec->rows;
    terminal.columns = spec->columns;
    terminal.term = lattice__text_field(spec->term);

    PB(StepSpec) message = PB_INIT(STEP_SPEC);
    message.command = lattice__list_field(spec->command, &message.n_command);
    message.name = lattice__text_field(spec->name);
    message.layout = &layout;
    message.working_dir = lattice__text_field(spec->working_dir);
    message.attached = true;
    message.input = lattice__text_field(spec->input);
    message.output = lattice__text_field(spec->output);
    message.error_output = lattice__text_field(spec->error_output);
    message.append = (spec->flags & LATTICE_STEP_APPEND) != 0;
    message.label = (spec->flags & LATTICE_STEP_LABEL) != 0;
    message.unbuffered = (spec->flags & LATTICE_STEP_UNBUFFERED) != 0;
    message.terminal = spec->flags & LATTICE_STEP_TERMINAL ? &terminal : NULL;
    message.pmi = (PB(Pmi))spec->pmi;
    message.fence_timeout_seconds = spec->fence_timeout_seconds;
    message.keep_going = (spec->flags & LATTICE_STEP_KEEP_GOING) != 0;
    message.walltime_seconds = spec->walltime_seconds;
    message.ends_session = (spec->flags & LATTICE_STEP_ENDS_SESSION) != 0;

    OWNED(lattice__arena_clear) struct lattice__arena scratch = { 0 };
    TRY(inherit(&scratch, spec, &message, error));
    TRY(lattice__message_check(&message, error));
    *out = lattice__message_copy(arena, &message);
    return *out ? LATTICE_OK : lattice__fail_nomem(error);
}
