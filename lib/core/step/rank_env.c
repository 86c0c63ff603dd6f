#include "core/step/rank_env.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/map.h"
#include "base/memory.h"

/* Linux refuses to run a program that has a longer one. */
enum {
    LONGEST_VARIABLE_BYTES = 128 * 1024 - 64
};

/* `names` are separated by blanks. A NULL value unsets them, so that a step that is launched from
 * another does not inherit that one's. */
static void set(struct lattice__buffer *list, const char *names, const char *value)
{
    for (size_t size; *names; names += size + (names[size] == ' ')) {
        size = strcspn(names, " ");
        lattice__buffer_format(list, "%.*s%s%s%c", (int)size, names, value ? "=" : "",
                               value ? value : "", '\0');
    }
}

static void set_number(struct lattice__buffer *list, const char *names, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, value);
    set(list, names, text);
}

static void set_buffer(struct lattice__buffer *list, const char *names,
                       struct lattice__buffer *value)
{
    list->failed |= value->failed;
    set(list, names, value->size <= LONGEST_VARIABLE_BYTES ? value->data : NULL);
    lattice__buffer_clear(value);
}

void lattice__counts_format(struct lattice__buffer *text, const uint32_t *counts, size_t count)
{
    for (size_t first = 0, run; first < count; first += run) {
        for (run = 1; first + run < count && counts[first + run] == counts[first];)
            run++;
        lattice__buffer_format(text, "%s%u", first ? "," : "", counts[first]);
        if (run > 1)
            lattice__buffer_format(text, "(x%zu)", run);
    }
}

static void set_nodes(const PB(StepPlan) *plan, struct lattice__buffer *list)
{
    OWNED(lattice_free) const char **names = lattice__calloc(plan->n_nodes, sizeof(*names));
    OWNED(lattice_free) uint32_t *counts = lattice__calloc(plan->n_nodes, sizeof(*counts));
    if (!names || !counts) {
        list->failed = true;
        return;
    }
    struct lattice__buffer text = { 0 };
    for (size_t i = 0; i < plan->n_nodes; i++) {
        names[i] = plan->nodes[i]->name;
        lattice__buffer_format(&text, "%s%s", i ? "," : "", names[i]);
    }
    set_buffer(list, "LATTICE_NODELIST", &text);

    OWNED(lattice_free) char *compressed = NULL;
    if (lattice_hostlist_compress(names, plan->n_nodes, &compressed, NULL) == LATTICE_OK)
        lattice__buffer_append_text(&text, compressed);
    else
        list->failed = true;
    set_buffer(list, "SLURM_STEP_NODELIST", &text);

    for (size_t rank = 0; rank < plan->n_rank_nodes; rank++)
        counts[plan->rank_nodes[rank]]++;
    lattice__counts_format(&text, counts, plan->n_nodes);
    set_buffer(list, "SLURM_TASKS_PER_NODE SLURM_STEP_TASKS_PER_NODE", &text);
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

static void set_size(const struct lattice__rank_site *site, struct lattice__buffer *list)
{
    const PB(StepPlan) *plan = site->plan;
    set_number(list, "SLURM_STEP_ID SLURM_STEPID", site->order->id->step);
    set_number(list, "LATTICE_NPROCS SLURM_NTASKS SLURM_NPROCS SLURM_STEP_NUM_TASKS",
               plan->n_rank_nodes);
    set_number(list, "LATTICE_NNODES SLURM_NNODES SLURM_STEP_NUM_NODES", plan->n_nodes);
    set_nodes(plan, list);
    set(list, "SLURM_DISTRIBUTION", distribution_name(plan));
    if (plan->spec->layout && plan->spec->layout->cpus_per_task)
        set_number(list, "SLURM_CPUS_PER_TASK", plan->spec->layout->cpus_per_task);
}

static void set_step(const struct lattice__rank_site *site, struct lattice__buffer *list)
{
    const PB(StepPlan) *plan = site->plan;
    const PB(StepId) *id = site->order->id;
    lattice__buffer_format(list, "LATTICE_LAUNCH_ID=%" PRIu64 ".%u%c", id->allocation, id->step,
                           '\0');
    set_number(list, "LATTICE_ALLOC_ID", id->allocation);
    set_number(list, "LATTICE_STEP_ID", id->step);
    set(list, "LATTICE_FIRST_ADDRESS SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST",
        plan->nodes[0]->address);
    if (plan->spec->has_umask_case)
        lattice__buffer_format(list, "SLURM_UMASK=%04o%c", plan->spec->umask, '\0');
    /* A shell stands for the whole job: what is launched from it must not take its size. */
    if (plan->spec->terminal && plan->n_rank_nodes == 1)
        set(list,
            "SLURM_STEP_ID SLURM_STEPID SLURM_STEP_NUM_TASKS SLURM_STEP_NUM_NODES "
            "SLURM_STEP_NODELIST SLURM_STEP_TASKS_PER_NODE",
            NULL);
    else
        set_size(site, list);
}

static void set_node(const struct lattice__rank_site *site, struct lattice__buffer *list)
{
    const PB(StepPlan) *plan = site->plan;
    uint32_t node = site->order->index, count = 0;
    set_number(list, "LATTICE_NODE_RANK SLURM_NODEID", node);
    set(list, "LATTICE_NODE SLURMD_NODENAME SLURM_TOPOLOGY_ADDR", plan->nodes[node]->name);
    set(list, "PWD", site->directory);
    struct lattice__buffer ranks = { 0 };
    for (size_t rank = 0; rank < plan->n_rank_nodes; rank++) {
        if (plan->rank_nodes[rank] == node)
            lattice__buffer_format(&ranks, "%s%zu", count++ ? "," : "", rank);
    }
    set_buffer(list, "SLURM_GTIDS", &ranks);
    set_number(list, "LATTICE_LOCAL_SIZE", count);
}

static void set_devices(const PB(StepOrder) *order, size_t first, size_t count,
                        struct lattice__buffer *list)
{
    struct lattice__buffer devices = { 0 };
    for (size_t i = 0; i < LESSER(count, order->n_gpu_devices); i++)
        lattice__buffer_format(&devices, "%s%s", i ? "," : "",
                               order->gpu_devices[(first + i) % order->n_gpu_devices]);
    set_buffer(list, "CUDA_VISIBLE_DEVICES", &devices);
}

static void set_gpus(const PB(StepOrder) *order, struct lattice__buffer *list)
{
    struct lattice__buffer indices = { 0 };
    for (size_t i = 0; i < order->n_gpus; i++)
        lattice__buffer_format(&indices, "%s%u", i ? "," : "", order->gpus[i]);
    set_buffer(list, "SLURM_STEP_GPUS", &indices);
    if (order->n_gpus)
        set_number(list, "LATTICE_GPUS_ON_NODE SLURM_GPUS_ON_NODE", order->n_gpus);
    if (order->n_gpu_devices)
        set_devices(order, 0, order->n_gpu_devices, list);
}

static void add_list(struct lattice__buffer *list, ProtobufCBinaryData more)
{
    if (more.len == 0)
        return;
    lattice__buffer_append(list, more.data, more.len);
    if (more.data[more.len - 1] != '\0')
        lattice__buffer_append(list, "", 1);
}

static void set_path(const char *prefix, const char *path, struct lattice__buffer *list)
{
    size_t size = strlen(prefix);
    if (!path)
        path = "/usr/local/bin:/usr/bin:/bin";
    if (size && (strncmp(path, prefix, size) != 0 || path[size] != ':'))
        lattice__buffer_format(list, "PATH=%s:%s%c", prefix, path, '\0');
    else
        set(list, "PATH", path);
}

void lattice__rank_env_add_shared(const struct lattice__rank_site *site,
                                  struct lattice__buffer *list)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer given = { 0 };
    for (char *const *variable = site->supervisors; *variable; variable++)
        lattice__buffer_append(&given, *variable, strlen(*variable) + 1);
    add_list(&given, site->order->env);
    add_list(&given, site->plan->spec->inherited_env);
    add_list(&given, site->order->default_env);

    set_step(site, list);
    set_node(site, list);
    set_gpus(site->order, list);
    set_path(site->order->path_prefix, lattice__rank_env_find(&given, "PATH"), list);
    add_list(list, (ProtobufCBinaryData){ given.size, (uint8_t *)given.data });
    list->failed |= given.failed;
}

void lattice__rank_env_add_own(const struct lattice__rank_site *site, uint32_t rank, uint32_t local,
                               struct lattice__buffer *list)
{
    const PB(StepSpec) *spec = site->plan->spec;
    set_number(list, "LATTICE_RANK SLURM_PROCID", rank);
    set_number(list, "LATTICE_LOCAL_RANK SLURM_LOCALID", local);
    size_t gpus = spec->layout ? spec->layout->gpus_per_task : 0;
    if (gpus && site->order->n_gpu_devices)
        set_devices(site->order, local * gpus, gpus, list);
    if (spec->terminal && rank == 0)
        set(list, "TERM", *spec->terminal->term ? spec->terminal->term : "xterm");
}

/* The first if `variable` is NULL, and NULL after the last. */
static char *next_variable(const struct lattice__buffer *list, char *variable)
{
    size_t at = variable ? (size_t)(variable - list->data) + strlen(variable) + 1 : 0;
    return at < list->size ? list->data + at : NULL;
}

const char *lattice__rank_env_find(const struct lattice__buffer *list, const char *name)
{
    size_t size = strlen(name);
    for (char *variable = NULL; (variable = next_variable(list, variable));) {
        if (strncmp(variable, name, size) == 0 && strcspn(variable, "=") == size)
            return variable[size] ? variable + size + 1 : NULL;
    }
    return NULL;
}

char **lattice__rank_env_merge(struct lattice__arena *arena, const struct lattice__buffer *own,
                               const struct lattice__buffer *shared)
{
    const struct lattice__buffer *lists[] = { own, shared };
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        for (char *variable = NULL; (variable = next_variable(lists[i], variable));)
            count++;
    }
    char **merged = lattice__arena_calloc(arena, count + 1, sizeof(*merged)), **next = merged;
    OWNED(lattice__map_clear) struct lattice__map named = { 0 };
    if (!merged || own->failed || shared->failed || !lattice__map_reserve(&named, count))
        return NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        for (char *variable = NULL; (variable = next_variable(lists[i], variable));) {
            size_t size = strcspn(variable, "=");
            char *name = lattice__arena_memdup(arena, variable, size);
            if (!name)
                return NULL;
            if (variable[size] && !lattice__map_get_name(&named, name))
                *next++ = variable;
            lattice__map_put_name(&named, name, name);
        }
    }
    return merged;
}
