/* Services, their scaling, and the ports and the liveness probe that any job may have. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/control/admit_workload.h"

enum {
    MINUTE_MS = 60 * 1000,
    DAY_SECONDS = 24 * 60 * 60,
    SHORTEST_INTERVAL_MS = 100,
    MOST_FAILED_PROBES = 1000,
    LONGEST_PROBE_PATH = 1024,
};

#define LONGEST_WINDOW_MS (UINT64_C(30) * DAY_SECONDS * 1000)

static lattice_status check_port(const char *what, uint32_t port, lattice_error *error)
{
    if (port < 1 || port > UINT16_MAX)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give one from 1 to 65535.",
                             "%s cannot be %u", what, port);
    return LATTICE_OK;
}

/* Replaces `*text` by its spelling among `choices`, which end with NULL. */
static bool choose(char **text, char *const *choices)
{
    while (*choices && strcasecmp(*text, *choices) != 0)
        choices++;
    if (*choices)
        *text = *choices;
    return *choices != NULL;
}

/* A job's name can be any text, and a service's goes into URLs. */
static char *name_after_job(struct lattice__arena *arena, const char *job_name)
{
    while (*job_name && !isalnum((unsigned char)*job_name))
        job_name++;
    char *name = lattice__arena_format(arena, "%.*s", LATTICE__LONGEST_PLAIN_NAME,
                                       *job_name ? job_name : "service");
    for (char *at = name; at && *(at += strspn(at, LATTICE__NAME_CHARACTERS));)
        *at = '-';
    return name;
}

static lattice_status settle_port(struct lattice__arena *arena, const char *job_name,
                                  PB(ExposedPort) *exposed, lattice_error *error)
{
    TRY(check_port("an exposed port", exposed->port, error));
    if (!*exposed->protocol)
        exposed->protocol = "tcp";
    if (!choose(&exposed->protocol, (char *[]){ "tcp", "http", "https", "grpc", NULL }))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use tcp, http, https or grpc.",
                             "the protocol of port %u cannot be \"%.80s\"", exposed->port,
                             exposed->protocol);
    if (!*exposed->name)
        exposed->name = name_after_job(arena, job_name);
    return exposed->name ? lattice__check_name("a service", exposed->name, error)
                         : lattice__fail_nomem(error);
}

static lattice_status settle_connectivity(struct lattice__arena *arena, const char *job_name,
                                          PB(Connectivity) *connectivity, lattice_error *error)
{
    if (*connectivity->network_domain)
        TRY(lattice__check_name("a network domain", connectivity->network_domain, error));
    TRY(lattice__check_count("exposed ports", connectivity->n_expose, error));
    for (size_t i = 0; i < connectivity->n_expose; i++) {
        TRY(settle_port(arena, job_name, connectivity->expose[i], error));
        for (size_t j = 0; j < i; j++) {
            if (connectivity->expose[j]->port == connectivity->expose[i]->port)
                return lattice__fail(error, LATTICE_ERR_INVALID, "Give it once.",
                                     "port %u is exposed twice", connectivity->expose[i]->port);
        }
    }
    return LATTICE_OK;
}

/* It goes into a request line as it is. */
static bool is_probe_path(const char *path)
{
    size_t size = 0;
    while (path[size] > ' ' && path[size] <= '~')
        size++;
    return *path == '/' && !path[size] && size <= LONGEST_PROBE_PATH;
}

static lattice_status settle_probe_target(PB(LivenessProbeSpec) *probe, lattice_error *error)
{
    static const char hint[] = "Write --liveness=tcp:PORT or --liveness=http:PORT/PATH.";
    if (!*probe->probe_type)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "the liveness probe has no type");
    if (!choose(&probe->probe_type, (char *[]){ "tcp", "http", NULL }))
        return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                             "the liveness probe's type cannot be \"%.80s\"", probe->probe_type);
    TRY(check_port("the liveness probe's port", probe->port, error));
    bool is_http = strcmp(probe->probe_type, "http") == 0;
    if (!is_http && *probe->path)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "a tcp probe has no use for a path");
    if (is_http && !*probe->path)
        probe->path = "/";
    if (is_http && !is_probe_path(probe->path))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Start it with '/', keep it to 1024 bytes, and write a blank as %20.",
                             "the liveness probe's path cannot be \"%.80s\"", probe->path);
    return LATTICE_OK;
}

static lattice_status settle_probe(PB(LivenessProbeSpec) *probe, lattice_error *error)
{
    TRY(settle_probe_target(probe, error));
    probe->period_secs = probe->period_secs ? probe->period_secs : 30;
    probe->timeout_secs = probe->timeout_secs ? probe->timeout_secs : 5;
    probe->failure_threshold = probe->failure_threshold ? probe->failure_threshold : 3;
    if (!probe->has_initial_delay_secs_case)
        probe->initial_delay_secs = 10;
    probe->has_initial_delay_secs_case = PB_HAS(LIVENESS_PROBE_SPEC, INITIAL_DELAY_SECS);
    TRY(lattice__check_most("the liveness period in seconds", probe->period_secs, DAY_SECONDS,
                            error));
    TRY(lattice__check_most("the liveness timeout in seconds", probe->timeout_secs, DAY_SECONDS,
                            error));
    TRY(lattice__check_most("the liveness delay in seconds", probe->initial_delay_secs, DAY_SECONDS,
                            error));
    return lattice__check_most("the liveness threshold", probe->failure_threshold,
                               MOST_FAILED_PROBES, error);
}

static lattice_status settle_metric(struct lattice__admission *admission, PB(ScalePolicy) *policy,
                                    lattice_error *error)
{
    if (!*policy->metric || policy->target <= 0)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write --scale-metric=gpu_utilization --scale-target=0.8.",
                             "a reactive job needs a metric, and a target above 0");
    char *labels = strchr(policy->metric, '{');
    if (labels && lattice__text_ends_with(labels, "}")) {
        lattice__admission_warn(admission, "the metric's labels have no effect: what counts is "
                                           "what the job itself reports");
        policy->metric = lattice__arena_memdup(admission->arena, policy->metric,
                                               (size_t)(labels - policy->metric));
    }
    if (!policy->metric)
        return lattice__fail_nomem(error);
    TRY(lattice__check_name("a metric", policy->metric, error));
    bool is_utilization = strcmp(policy->metric, "cpu_utilization") == 0 ||
                          strcmp(policy->metric, "gpu_utilization") == 0;
    if (is_utilization && policy->target > 1)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write 80 percent as 0.8 or 80%.",
                             "%s runs from 0 to 1, so it never reaches the target", policy->metric);
    if (policy->scale_down_threshold == 0)
        policy->scale_down_threshold = 0.5;
    if (policy->scale_down_threshold < 0 || policy->scale_down_threshold > 1)
        return lattice__fail(error, LATTICE_ERR_INVALID, "It is a part of the target, such as 0.5.",
                             "the scale-down threshold is not from 0 to 1");
    return LATTICE_OK;
}

static lattice_status settle_windows(PB(ScalePolicy) *policy, lattice_error *error)
{
    if (!policy->evaluation_interval_ms)
        policy->evaluation_interval_ms = MINUTE_MS;
    if (!policy->has_scale_up_window_ms_case)
        policy->scale_up_window_ms = UINT64_C(2) * MINUTE_MS;
    if (!policy->has_scale_down_window_ms_case)
        policy->scale_down_window_ms = UINT64_C(5) * MINUTE_MS;
    if (!policy->has_cooldown_period_ms_case)
        policy->cooldown_period_ms = UINT64_C(3) * MINUTE_MS;
    policy->has_scale_up_window_ms_case = PB_HAS(SCALE_POLICY, SCALE_UP_WINDOW_MS);
    policy->has_scale_down_window_ms_case = PB_HAS(SCALE_POLICY, SCALE_DOWN_WINDOW_MS);
    policy->has_cooldown_period_ms_case = PB_HAS(SCALE_POLICY, COOLDOWN_PERIOD_MS);
    uint64_t longest_ms =
        GREATER(GREATER(policy->scale_up_window_ms, policy->scale_down_window_ms),
                GREATER(policy->cooldown_period_ms, policy->evaluation_interval_ms));
    if (longest_ms > LONGEST_WINDOW_MS || policy->evaluation_interval_ms < SHORTEST_INTERVAL_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "The interval is at least 100ms, and each time at most 30d.",
                             "a time of the scale policy is out of range");
    return LATTICE_OK;
}

static lattice_status gather_bounds(const PB(ScalePolicy) *policy, PB(Resources) *resources,
                                    lattice_error *error)
{
    if ((policy->min_nodes && resources->nodes && policy->min_nodes != resources->nodes) ||
        (policy->max_nodes && resources->max_nodes && policy->max_nodes != resources->max_nodes))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "It starts with min_nodes. Leave the other count out.",
                             "the reactive job's node count differs from its scale policy's");
    resources->nodes = GREATER(GREATER(resources->nodes, policy->min_nodes), 1);
    resources->max_nodes = GREATER(resources->max_nodes, policy->max_nodes);
    if (resources->max_nodes < resources->nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write --min-nodes=1 --max-nodes=8.",
                             "the reactive job needs a max_nodes of at least %u", resources->nodes);
    return LATTICE_OK;
}

static lattice_status settle_scaling(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                     lattice_error *error)
{
    if (spec->task_group)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use --service for a fixed number.",
                             "a reactive job cannot be an array");
    if (spec->resources->tasks || spec->resources->gpus)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Use --ntasks-per-node and --gpus-per-node.",
                             "a reactive job cannot count its %s over all nodes",
                             spec->resources->tasks ? "tasks" : "GPUs");
    PB(Lifecycle) *lifecycle = spec->lifecycle;
    if (!lifecycle->scale_policy)
        lifecycle->scale_policy = lattice__message_new(admission->arena, PB_TYPE(scale_policy));
    if (!lifecycle->scale_policy)
        return lattice__fail_nomem(error);
    TRY(gather_bounds(lifecycle->scale_policy, spec->resources, error));
    TRY(settle_metric(admission, lifecycle->scale_policy, error));
    return settle_windows(lifecycle->scale_policy, error);
}

lattice_status lattice__admit_service(struct lattice__admission *admission,
                                      PB(AllocationSpec) *spec, lattice_error *error)
{
    if (spec->session && lattice__spec_is_service(spec))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Submit the service as a job.",
                             "a session cannot be a service");
    if (spec->lifecycle->type == PB_ENUM(LIFECYCLE_TYPE, REACTIVE))
        TRY(settle_scaling(admission, spec, error));
    else if (spec->lifecycle->scale_policy)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Add --reactive, or set the lifecycle's type to \"reactive\".",
                             "the job has a scale policy, but is not reactive");
    if (spec->connectivity)
        TRY(settle_connectivity(admission->arena, spec->name, spec->connectivity, error));
    return spec->liveness_probe ? settle_probe(spec->liveness_probe, error) : LATTICE_OK;
}

void lattice__settle_scale_bounds(struct lattice__admission *admission, PB(AllocationSpec) *spec)
{
    PB(ScalePolicy) *policy = spec->lifecycle->scale_policy;
    if (!policy)
        return;
    policy->min_nodes = spec->resources->nodes;
    policy->max_nodes = GREATER(spec->resources->max_nodes, policy->min_nodes);
    spec->resources->max_nodes = 0;
    if (policy->max_nodes == policy->min_nodes)
        lattice__admission_warn(admission, "the reactive job cannot grow: its max_nodes is %u",
                                policy->max_nodes);
}
