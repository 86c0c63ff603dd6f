#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "service/agent/enclosure/enclosure.h"
#include "system/enclosure/scratch.h"
#include "system/runtime/family.h"

#define NVME_FEATURE "nvme_scratch"

static lattice_status check_absolute(const char *key, const char *const *paths,
                                     lattice_error *error)
{
    for (; paths && *paths; paths++) {
        if (**paths != '/')
            return lattice__fail(error, LATTICE_ERR_INVALID, "Begin it with a slash.",
                                 "%s takes an absolute path, not \"%s\"", key, *paths);
    }
    return LATTICE_OK;
}

static lattice_status open_part(struct lattice__agent *agent, lattice_error *error)
{
    const struct lattice__agent_config *config = &agent->config;
    const char *chosen = config->scratch.dir;
    TRY(check_absolute("prologue.scripts", config->prologue.scripts, error));
    TRY(check_absolute("epilogue.scripts", config->epilogue.scripts, error));
    TRY(check_absolute("containers.hooks", config->containers.hooks, error));
    TRY(lattice__containers_check(config, error));
    TRY(check_absolute("scratch.dir", (const char *[]){ chosen, NULL }, error));
    struct lattice__arena *arena = &agent->service.arena;
    /* Nodes may share the directory. */
    const char *parent = chosen ? lattice__arena_format(arena, "%s/%s", chosen, config->name)
                                : lattice__arena_format(arena, "%s/scratch", config->spool_dir);
    agent->enclosure = parent ? lattice__arena_calloc(arena, 1, sizeof(*agent->enclosure)) : NULL;
    if (!agent->enclosure)
        return lattice__fail_nomem(error);
    agent->enclosure->scratch_parent = parent;
    agent->enclosure->has_nvme_scratch =
        chosen && !config->scratch.is_tmpfs && lattice__is_on_nvme(chosen);
    return lattice__cleanup_sweep(agent, error);
}

static void close_part(struct lattice__agent *agent)
{
    if (agent->enclosure)
        lattice__worker_free(MOVE(agent->enclosure->worker));
}

/* Not what is free, which would make every node differ from the others, and from one day to the
 * next. */
static uint64_t scratch_bytes_of(const struct lattice__agent *agent)
{
    const struct lattice__agent_config *config = &agent->config;
    if (config->scratch.size_bytes)
        return config->scratch.size_bytes;
    return config->scratch.is_tmpfs ? config->memory_bytes
                                    : lattice__filesystem_bytes(agent->enclosure->scratch_parent);
}

static void describe(struct lattice__agent *agent, struct lattice__arena *arena, PB(Hello) *hello)
{
    PB(NodeAttributes) *node = hello->attributes;
    node->scratch_bytes = scratch_bytes_of(agent);
    if (!agent->enclosure->has_nvme_scratch)
        return;
    char **features = lattice__arena_calloc(arena, node->n_features + 1, sizeof(char *));
    if (!features)
        return;
    for (size_t i = 0; i < node->n_features; i++) {
        if (strcmp(node->features[i], NVME_FEATURE) == 0)
            return;
        features[i] = node->features[i];
    }
    features[node->n_features++] = NVME_FEATURE;
    node->features = features;
}

bool lattice__attempt_is_prepared_first(const struct lattice__attempt *attempt)
{
    const PB(Launch) *launch = attempt->launch;
    return lattice__has_scripts(&attempt->agent->config.prologue) ||
           attempt->agent->config.scratch.is_tmpfs ||
           (launch && (launch->software || launch->data || launch->vni));
}

static void add_scratch(struct lattice__attempt *attempt, struct lattice__arena *arena,
                        PB(Setup) *setup)
{
    const struct lattice__agent *agent = attempt->agent;
    const PB(DataNeeds) *data = attempt->launch->data;
    uint64_t limit_bytes = data ? data->scratch_per_node_bytes : 0;
    if (data && data->has_defaults_case && !data->defaults && !limit_bytes)
        return;
    PB(Scratch) *scratch = lattice__message_new(arena, PB_TYPE(scratch));
    char *directory =
        lattice__arena_format(arena, "%s/%" PRIu64 ".%u", agent->enclosure->scratch_parent,
                              attempt->duty.allocation, attempt->duty.attempt);
    if (!scratch || !directory)
        return;
    scratch->directory = directory;
    scratch->limit_bytes = limit_bytes;
    /* A tmpfs is the only file system with a limit that others than root may mount. */
    scratch->is_tmpfs = agent->config.scratch.is_tmpfs || (limit_bytes && geteuid() != 0);
    setup->scratch = scratch;
    lattice__setup_add_variable(arena, setup, "LATTICE_SCRATCH_DIR", directory);
    if (agent->config.scratch.is_tmpdir)
        lattice__setup_add_variable(arena, setup, "TMPDIR", directory);
}

static void set_number(struct lattice__arena *arena, PB(Setup) *variables, const char *name,
                       uint64_t number)
{
    lattice__setup_add_variable(
        arena, variables, name,
        lattice__text_field(lattice__arena_format(arena, "%" PRIu64, number)));
}

char *lattice__attempt_join_gpus(const struct lattice__attempt *attempt,
                                 struct lattice__arena *arena)
{
    const PB(Launch) *launch = attempt->launch;
    OWNED(lattice__buffer_clear) struct lattice__buffer gpus = { 0 };
    for (size_t i = 0; i < launch->n_gpu_uuids; i++)
        lattice__buffer_format(&gpus, "%s%s", i ? "," : "", launch->gpu_uuids[i]);
    arena->failed |= gpus.failed;
    return lattice__text_field(lattice__arena_strdup(arena, lattice__text_field(gpus.data)));
}

/* They run as root, so they get no text that the job's user has chosen. */
static PB(Setup) describe_job(const struct lattice__attempt *attempt, const PB(Scratch) *scratch,
                              struct lattice__arena *arena)
{
    const PB(Launch) *launch = attempt->launch;
    const char *const texts[][2] = {
        { "PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" },
        { "LATTICE_NODE", attempt->agent->config.name },
        { "LATTICE_JOB_USER", launch->identity->user },
        { "SLURM_JOB_USER", launch->identity->user },
        { "LATTICE_JOB_TENANT", launch->tenant },
        { "LATTICE_GPU_UUIDS", lattice__attempt_join_gpus(attempt, arena) },
        { "LATTICE_SCRATCH_DIR", scratch ? scratch->directory : "" },
        { LATTICE__ATTEMPT_VARIABLE, attempt->directory },
    };
    PB(Setup) variables = PB_INIT(SETUP);
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        lattice__setup_add_variable(arena, &variables, texts[i][0], texts[i][1]);
    set_number(arena, &variables, "LATTICE_ALLOC_ID", attempt->duty.allocation);
    set_number(arena, &variables, "SLURM_JOB_ID", attempt->duty.allocation);
    set_number(arena, &variables, "LATTICE_ATTEMPT", attempt->duty.attempt);
    set_number(arena, &variables, "LATTICE_NNODES", launch->node_count);
    set_number(arena, &variables, "SLURM_JOB_UID", launch->identity->uid);
    set_number(arena, &variables, "SLURM_JOB_GID", launch->identity->gid);
    return variables;
}

static PB(SiteScripts) *site_scripts(const struct lattice__attempt *attempt,
                                     const struct lattice__site_scripts_config *config,
                                     const PB(Scratch) *scratch, struct lattice__arena *arena)
{
    PB(SiteScripts) *scripts =
        lattice__has_scripts(config) ? lattice__message_new(arena, PB_TYPE(site_scripts)) : NULL;
    if (!scripts)
        return NULL;
    scripts->paths = lattice__list_field(config->scripts, &scripts->n_paths);
    scripts->timeout_ms = config->timeout_ms;
    PB(Setup) variables = describe_job(attempt, scratch, arena);
    scripts->env = variables.env;
    scripts->n_env = variables.n_env;
    return scripts;
}

static void furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                    PB(Setup) *setup)
{
    const struct lattice__agent_config *config = &attempt->agent->config;
    if (!attempt->launch->identity)
        return;
    /* The images' part has admitted the job, so only memory can be lacking. */
    bool is_waiting = false;
    if (lattice__setup_add_software(attempt, attempt->launch->software, arena, setup, &is_waiting,
                                    NULL) != LATTICE_OK ||
        is_waiting)
        arena->failed = true;
    add_scratch(attempt, arena, setup);
    setup->prologue = site_scripts(attempt, &config->prologue, setup->scratch, arena);
    setup->epilogue = site_scripts(attempt, &config->epilogue, setup->scratch, arena);
}

const struct lattice__agent_part lattice__enclosure_part = {
    .open = open_part,
    .close = close_part,
    .describe = describe,
    .furnish = furnish,
    .settle = lattice__cleanup_settle,
    .drop = lattice__cleanup_drop,
};
