/* The calls that load, show and try health policies. Each uses an engine of its own, so that the
 * leader's takes up only what is committed. */
#include <string.h>

#include "base/text.h"
#include "service/server/handlers.h"

#define NO_NODE "any-node"

static void engine_free_at_exit(lattice_health **engine)
{
    lattice_health_free(*engine);
}

static lattice_status open_engine(const struct lattice__call *call, const char *text,
                                  const char *file_name, lattice_health **engine,
                                  lattice_error *error)
{
    if (strlen(text) + strlen(file_name) > LATTICE__MOST_HEALTH_POLICY_BYTES / 2)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Check the path.",
                             "a policy file may have at most %d KiB",
                             LATTICE__MOST_HEALTH_POLICY_BYTES / 2 / 1024);
    lattice_health_options options = lattice__health_options(server_of(call)->state);
    TRY(lattice_health_new(&options, engine, error));
    return lattice_health_load_policies(*engine, text, strlen(text),
                                        *file_name ? file_name : "the policies", error);
}

static lattice_status reply_with_file(struct lattice__call *call,
                                      const PB(StoredHealthPolicy) *file, lattice_error *error)
{
    OWNED(engine_free) lattice_health *engine = NULL;
    TRY(open_engine(call, file->text, file->file_name, &engine, error));
    const lattice_health_policies *loaded = lattice_health_get_policies(engine);
    PB(HealthPolicies) view = PB_INIT(HEALTH_POLICIES);
    view.policies = lattice__arena_calloc(&call->arena, loaded->policy_count, sizeof(void *));
    for (size_t i = 0; view.policies && i < loaded->policy_count; i++) {
        const lattice_health_policy *each = &loaded->policies[i];
        PB(HealthPolicy) policy = PB_INIT(HEALTH_POLICY);
        policy.name = lattice__text_field(each->name);
        policy.match = lattice__text_field(each->match);
        policy.response = (PB(HealthResponse))each->response;
        policy.remedy = lattice__text_field(each->remedy);
        policy.grace_seconds = each->grace_ms / 1000;
        policy.dry_run = each->is_dry_run != 0;
        view.policies[view.n_policies++] =
            lattice__arena_memdup(&call->arena, &policy, sizeof(policy));
    }
    view.rule_count = (uint32_t)loaded->rule_count;
    view.text = file->text;
    view.file_name = file->file_name;
    view.user = file->user;
    view.time_ms = file->time_ms;
    return lattice__reply_built(call, &view, error);
}

static PB(StoredHealthPolicy) loaded_file(const struct lattice__call *call)
{
    const PB(StoredHealthPolicy) *file = server_of(call)->state->records->health.policy;
    return file ? *file : (PB(StoredHealthPolicy))PB_INIT(STORED_HEALTH_POLICY);
}

lattice_status lattice__serve_get_health_policies(struct lattice__call *call, lattice_error *error)
{
    PB(StoredHealthPolicy) file = loaded_file(call);
    return reply_with_file(call, &file, error);
}

static lattice_status reply_with_loaded(struct lattice__call *call, const lattice_verdict *verdict,
                                        lattice_error *error)
{
    (void)verdict;
    return lattice__serve_get_health_policies(call, error);
}

lattice_status lattice__serve_set_health_policies(struct lattice__call *call, lattice_error *error)
{
    const PB(SetHealthPoliciesRequest) *request = call->request;
    /* A file that was cut to nothing must not take the site's policies away. */
    if (request->clear == (request->text[strspn(request->text, " \t\r\n")] != '\0'))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "To remove the policies, clear them; to replace them, give a file.",
                             request->clear ? "there are policies to load, and also to clear"
                                            : "the policy file is empty");
    PB(StoredHealthPolicy) file = PB_INIT(STORED_HEALTH_POLICY);
    file.text = request->clear ? "" : request->text;
    file.file_name = request->file_name;
    if (request->test_only)
        return reply_with_file(call, &file, error);
    OWNED(engine_free) lattice_health *engine = NULL;
    TRY(open_engine(call, file.text, file.file_name, &engine, error));
    file.user = (char *)claims_of(call)->subject;
    return lattice__call_commit(call, &PB_COMMAND(SET_HEALTH_POLICY, .set_health_policy = &file),
                                reply_with_loaded, NULL, error);
}

static lattice_status describe_node(const struct lattice__call *call, lattice_health *engine,
                                    const char *name, lattice_error *error)
{
    const struct lattice__healing *healing = &server_of(call)->healing;
    if (!*name)
        return lattice_health_set_node(
            engine, &(lattice_health_node){ sizeof(lattice_health_node), NO_NODE }, error);
    TRY(lattice__state_find_node(healing->state, name, &(struct lattice__node *){ NULL }, error));
    return lattice__patient_describe(healing, lattice__patient_find(healing, name), engine, error);
}

static void add_steps(struct lattice__arena *arena, lattice_health *engine, PB(HealthTrial) *trial)
{
    enum {
        MOST_STEPS = 64
    };
    trial->steps = lattice__arena_calloc(arena, MOST_STEPS, sizeof(char *));
    const lattice_health_notice *notice;
    while (trial->steps && trial->n_steps < MOST_STEPS &&
           (notice = lattice_health_next_notice(engine)))
        trial->steps[trial->n_steps++] = lattice__arena_strdup(arena, notice->text);
}

lattice_status lattice__serve_test_health_policies(struct lattice__call *call, lattice_error *error)
{
    const PB(TestHealthPoliciesRequest) *request = call->request;
    PB(StoredHealthPolicy) file = loaded_file(call);
    const char *named = request->event ? request->event->node : "";
    const char *node = *named ? named : NO_NODE;
    lattice_health_event event;
    TRY(lattice__call_read_event(&call->arena, request->event, node, &event, error));
    OWNED(engine_free) lattice_health *engine = NULL;
    TRY(open_engine(call, *request->text ? request->text : file.text,
                    *request->text ? request->file_name : file.file_name, &engine, error));
    TRY(describe_node(call, engine, named, error));

    /* Busy at first, to learn when its jobs would have to go. */
    uint64_t now_ms = lattice__wall_ms();
    lattice_health_set_use(engine, node, LATTICE_HEALTH_BUSY, NULL, now_ms);
    TRY(lattice_health_add_event(engine, &event, now_ms, error));
    TRY(lattice_health_step(engine, now_ms, error));
    PB(HealthTrial) trial = PB_INIT(HEALTH_TRIAL);
    uint64_t evict_ms = lattice_health_get_standing(engine, node)->evict_ms;
    trial.evicts = evict_ms != UINT64_MAX;
    trial.grace_seconds = trial.evicts ? (evict_ms - LESSER(evict_ms, now_ms)) / 1000 : 0;
    const lattice_health_fault *fault = lattice_health_get_fault(engine, node, 0);
    trial.response = fault ? (PB(HealthResponse))fault->response : PB_ENUM(HEALTH_RESPONSE, IGNORE);
    if (fault) {
        trial.effect = (PB(HealthEffect))fault->effect;
        trial.policy = lattice__arena_strdup(&call->arena, fault->policy);
        trial.remedy = lattice__arena_strdup(&call->arena, lattice__text_field(fault->remedy));
    }
    lattice_health_set_use(engine, node, 0, NULL, now_ms);
    TRY(lattice_health_step(engine, now_ms, error));
    add_steps(&call->arena, engine, &trial);
    return lattice__reply_built(call, &trial, error);
}
