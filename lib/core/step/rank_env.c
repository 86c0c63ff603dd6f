#include "core/step/rank_env.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/memory.h"
#include "core/step/setup_env.h"
#include "lattice/v1/confinement.pb-c.h"

static uint32_t count_on(const void *counts, size_t node)
{
    return ((const uint32_t *)counts)[node];
}

static void set_nodes(const PB(StepPlan) *plan, struct lattice__variables *env)
{
    OWNED(lattice_free) const char **names = lattice__calloc(plan->n_nodes, sizeof(*names));
    OWNED(lattice_free) uint32_t *counts = lattice__calloc(plan->n_nodes, sizeof(*counts));
    if (!names || !counts) {
        env->list.failed = true;
        return;
    }
    struct lattice__buffer text = { 0 };
    for (size_t i = 0; i < plan->n_nodes; i++) {
        names[i] = plan->nodes[i]->name;
        lattice__buffer_format(&text, "%s%s", i ? "," : "", names[i]);
    }
    lattice__variables_set_buffer(env, "LATTICE_NODELIST", &text);

    OWNED(lattice_free) char *compressed = NULL;
    if (lattice_hostlist_compress(names, plan->n_nodes, &compressed, NULL) == LATTICE_OK)
        lattice__buffer_append_text(&text, compressed);
    else
        env->list.failed = true;
    lattice__variables_set_buffer(env, "SLURM_STEP_NODELIST", &text);

    for (size_t rank = 0; rank < plan->n_rank_nodes; rank++)
        counts[plan->rank_nodes[rank]]++;
    lattice__variables_set_counts(env, "SLURM_TASKS_PER_NODE SLURM_STEP_TASKS_PER_NODE",
                                  plan->n_nodes, count_on, counts);
}

static const char *distribution_name(const PB(StepPlan) *plan)
{
    switch (plan->spec->layout ? plan->spec->layout->distribution : 0) {
    case PB_ENUM(DISTRIBUTION, BLOCK):
        return "block";
    case PB_ENUM(DISTRIBUTION, CYCLIC):
        return "cyclic";
    case PB_ENUM(DISTRIBUTION, PLANE):
        return "plane";
    case PB_ENUM(DISTRIBUTION, ARBITRARY):
        return "arbitrary";
    default:
        return plan->n_rank_nodes > plan->n_nodes ? "block" : "cyclic";
    }
}

static void set_size(const struct lattice__rank_site *site, struct lattice__variables *env)
{
    const PB(StepPlan) *plan = site->plan;
    lattice__variables_set_number(env, "SLURM_STEP_ID SLURM_STEPID", site->order->id->step);
    lattice__variables_set_number(
        env, "LATTICE_NPROCS SLURM_NTASKS SLURM_NPROCS SLURM_STEP_NUM_TASKS", plan->n_rank_nodes);
    lattice__variables_set_number(env, "LATTICE_NNODES SLURM_NNODES SLURM_STEP_NUM_NODES",
                                  plan->n_nodes);
    set_nodes(plan, env);
    lattice__variables_set(env, "SLURM_DISTRIBUTION", distribution_name(plan));
    if (plan->spec->layout && plan->spec->layout->cpus_per_task)
        lattice__variables_set_number(env, "SLURM_CPUS_PER_TASK",
                                      plan->spec->layout->cpus_per_task);
}

static void set_step(const struct lattice__rank_site *site, struct lattice__variables *env)
{
    const PB(StepPlan) *plan = site->plan;
    const PB(StepId) *id = site->order->id;
    char text[40];
    snprintf(text, sizeof(text), "%" PRIu64 ".%u", id->allocation, id->step);
    lattice__variables_set(env, "LATTICE_LAUNCH_ID", text);
    lattice__variables_set_number(env, "LATTICE_STEP_ID", id->step);
    /* Scripts meet there. In a network domain, only the node's name leads to the job. */
    bool is_isolated = site->order->setup && *site->order->setup->network_namespace;
    lattice__variables_set(env, "SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST",
                           is_isolated ? plan->nodes[0]->name : plan->nodes[0]->address);
    snprintf(text, sizeof(text), "%04o", plan->spec->umask);
    lattice__variables_set(env, "SLURM_UMASK", plan->spec->has_umask_case ? text : NULL);
    /* A shell stands for the whole job: what is launched from it must not take its size. */
    if (plan->spec->terminal && plan->n_rank_nodes == 1)
        lattice__variables_set(
            env,
            "SLURM_STEP_ID SLURM_STEPID SLURM_STEP_NUM_TASKS SLURM_STEP_NUM_NODES "
            "SLURM_STEP_NODELIST SLURM_STEP_TASKS_PER_NODE",
            NULL);
    else
        set_size(site, env);
}

static void set_node(const struct lattice__rank_site *site, struct lattice__variables *env)
{
    const PB(StepPlan) *plan = site->plan;
    uint32_t node = site->order->index, count = 0;
    lattice__variables_set_number(env, "LATTICE_NODE_RANK SLURM_NODEID", node);
    lattice__variables_set(env, "PWD", site->directory);
    struct lattice__buffer ranks = { 0 };
    for (size_t rank = 0; rank < plan->n_rank_nodes; rank++) {
        if (plan->rank_nodes[rank] == node)
            lattice__buffer_format(&ranks, "%s%zu", count++ ? "," : "", rank);
    }
    lattice__variables_set_buffer(env, "SLURM_GTIDS", &ranks);
    lattice__variables_set_number(env, "LATTICE_LOCAL_SIZE", count);
}

static void set_devices(const PB(StepOrder) *order, size_t first, size_t count,
                        struct lattice__variables *env)
{
    struct lattice__buffer devices = { 0 };
    const PB(Confinement) *limits = order->setup ? order->setup->confinement : NULL;
    for (size_t i = 0; i < LESSER(count, order->n_gpu_devices); i++) {
        size_t at = (first + i) % order->n_gpu_devices;
        lattice__buffer_append_text(&devices, i ? "," : "");
        if (limits && limits->n_renumbered_gpus && at < order->n_gpus)
            lattice__buffer_format(&devices, "%zu", lattice__place_of_gpu(limits, order->gpus[at]));
        else
            lattice__buffer_append_text(&devices, order->gpu_devices[at]);
    }
    /* On a node with AMD's GPUs the server has set the other variable. */
    static const char amd[] = "ROCR_VISIBLE_DEVICES";
    OWNED(lattice__variables_clear) struct lattice__variables ordered = { 0 };
    lattice__variables_add(&ordered, order->env.data, order->env.len);
    env->list.failed |= ordered.list.failed;
    lattice__variables_set_buffer(
        env, lattice__variables_get(&ordered, amd) ? amd : "CUDA_VISIBLE_DEVICES", &devices);
}

static void set_path(const char *prefix, const char *path, struct lattice__variables *env)
{
    size_t size = strlen(prefix);
    if (!path)
        path = "/usr/local/bin:/usr/bin:/bin";
    struct lattice__buffer text = { 0 };
    if (size && (strncmp(path, prefix, size) != 0 || path[size] != ':'))
        lattice__buffer_format(&text, "%s:", prefix);
    lattice__buffer_append_text(&text, path);
    env->list.failed |= text.failed;
    lattice__variables_set(env, "PATH", text.data);
    lattice__buffer_clear(&text);
}

void lattice__rank_env_set_shared(const struct lattice__rank_site *site,
                                  struct lattice__variables *env)
{
    const PB(StepOrder) *order = site->order;
    ProtobufCBinaryData sources[] = { order->env, site->plan->spec->inherited_env,
                                      order->default_env };
    OWNED(lattice__variables_clear) struct lattice__variables given = { 0 };
    for (char *const *variable = site->supervisors; *variable; variable++)
        lattice__variables_add(&given, *variable, strlen(*variable));
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++)
        lattice__variables_add(&given, sources[i].data, sources[i].len);
    lattice__variables_apply_setup(&given, order->setup);

    set_step(site, env);
    set_node(site, env);
    set_path(order->path_prefix, lattice__variables_get(&given, "PATH"), env);
    lattice__variables_add(env, given.list.data, given.list.size);
    env->list.failed |= given.list.failed;
}

void lattice__rank_env_set_own(const struct lattice__rank_site *site, uint32_t rank, uint32_t local,
                               struct lattice__variables *env)
{
    const PB(StepSpec) *spec = site->plan->spec;
    lattice__variables_set_number(env, "LATTICE_RANK SLURM_PROCID", rank);
    lattice__variables_set_number(env, "LATTICE_LOCAL_RANK SLURM_LOCALID", local);
    size_t gpus = spec->layout ? spec->layout->gpus_per_task : 0;
    if (gpus && site->order->n_gpu_devices)
        set_devices(site->order, local * gpus, gpus, env);
    if (spec->terminal && rank == 0)
        lattice__variables_set(env, "TERM", *spec->terminal->term ? spec->terminal->term : "xterm");
}
