#include "core/control/launch.h"

#include <string.h>

#include "core/state/view.h"

enum {
    STEP_WAIT_SECONDS = 90
};

static void copy_limits(struct lattice__arena *arena, const PB(AllocationSpec) *spec,
                        PB(Launch) *launch)
{
    launch->limits = lattice__arena_calloc(arena, spec->n_limits, sizeof(*launch->limits));
    for (size_t i = 0; launch->limits && i < spec->n_limits; i++) {
        PB(Launch__LimitsEntry) *limit = lattice__message_new(arena, PB_TYPE(launch__limits_entry));
        if (!limit)
            return;
        limit->key = spec->limits[i]->key;
        limit->value = spec->limits[i]->value;
        launch->limits[launch->n_limits++] = limit;
    }
}

static void add_program(const struct lattice__launch_site *site, struct lattice__arena *arena,
                        const struct lattice__allocation *allocation, PB(Launch) *launch)
{
    const PB(AllocationSpec) *spec = allocation->submission->spec;
    launch->command = spec->command;
    launch->n_command = spec->n_command;
    if (allocation->script)
        launch->script =
            (ProtobufCBinaryData){ allocation->script->size, allocation->script->bytes };
    launch->env = lattice__job_environment(site, arena, allocation);
    launch->working_dir = spec->working_dir;
    launch->fallback_dir = spec->slurm ? "/tmp" : "";
    launch->input = spec->input;
    launch->output = lattice__output_path(arena, allocation, false);
    launch->error_output = lattice__output_path(arena, allocation, true);
    /* An earlier attempt may still be writing, from a node that is cut off. */
    launch->append = spec->append || allocation->attempt > 1;
    launch->digest_output = *allocation->submission->replay_gpu != '\0';
}

static void add_gpus(const lattice_state *state, struct lattice__arena *arena,
                     const struct lattice__allocation *allocation, const struct lattice__node *node,
                     PB(Launch) *launch)
{
    struct lattice__gpu_list gpus = lattice__job_gpus(node, allocation);
    launch->no_probes = allocation->submission->spec->no_probes;
    launch->gpu_uuids = lattice__arena_calloc(arena, gpus.count, sizeof(char *));
    for (size_t i = 0; launch->gpu_uuids && i < gpus.count; i++) {
        struct lattice__card *card = lattice__node_card(state, node, gpus.indices[i]);
        if (card)
            launch->gpu_uuids[launch->n_gpu_uuids++] = card->uuid;
    }
}

PB(Launch) lattice__launch_describe(const struct lattice__launch_site *site,
                                    struct lattice__arena *arena,
                                    const struct lattice__allocation *allocation,
                                    const struct lattice__node *node)
{
    const PB(AllocationSpec) *spec = allocation->submission->spec;
    const PB(Lifecycle) *lifecycle = lattice__spec_lifecycle(spec);
    PB(Launch) launch = PB_INIT(LAUNCH);
    launch.identity = allocation->submission->owner;
    launch.is_first = strcmp(allocation->nodes[0], node->name) == 0;
    launch.slurm = spec->slurm;
    launch.umask = spec->has_umask_case ? spec->umask : LATTICE__DEFAULT_UMASK;
    copy_limits(arena, spec, &launch);
    launch.walltime_seconds = allocation->walltime_seconds;
    launch.signal = lifecycle->signal;
    launch.signal_seconds = lifecycle->signal_seconds;
    launch.signal_steps = lifecycle->signal_steps || spec->session;
    add_gpus(site->state, arena, allocation, node, &launch);
    if (launch.is_first && !spec->session)
        add_program(site, arena, allocation, &launch);
    /* To one that they have used, its owner comes back in their own time. */
    if (launch.is_first && spec->session == PB_ENUM(SESSION_KIND, FOR_STEP) &&
        (allocation->attempt == 1 || !allocation->step_count))
        launch.step_wait_seconds = STEP_WAIT_SECONDS;
    return launch;
}
