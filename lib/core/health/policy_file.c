/* Reads the policy file. */
#include <string.h>

#include "base/document.h"
#include "core/health/analyzer/reading.h"
#include "core/health/model.h"

static lattice_status read_policy(const struct lattice__value *map, lattice_health_policy *policy,
                                  lattice_error *error)
{
    static const char *const keys[] = { "name",   "match",   "response", "grace",
                                        "remedy", "dry_run", NULL };
    static const char *const responses[] = { "ignore", "warn", "hold", "drain", NULL };
    const struct lattice__value *match = lattice__value_get(map, "match");
    const struct lattice__value *response = lattice__value_get(map, "response");
    const struct lattice__value *grace = lattice__value_get(map, "grace");
    size_t choice = 0;
    bool is_dry = false;
    TRY(lattice__value_check_keys(map, keys, error));
    TRY(lattice__value_to_text(lattice__value_get(map, "name"), &policy->name, error));
    TRY(lattice__value_to_text(match, &policy->match, error));
    TRY(lattice__value_to_choice(response, responses, &choice, error));
    TRY(lattice__value_to_duration(grace, &policy->grace_ms, error));
    TRY(lattice__value_to_text(lattice__value_get(map, "remedy"), &policy->remedy, error));
    TRY(lattice__value_to_flag(lattice__value_get(map, "dry_run"), &is_dry, error));
    policy->response = response ? LATTICE_RESPONSE_IGNORE + (uint32_t)choice : 0;
    policy->is_dry_run = is_dry;
    /* In the struct, 0 would select the default. */
    if (grace && !policy->grace_ms)
        policy->grace_ms = 1;

    TRY(lattice__value_locate(map, lattice__health_policy_check(policy, error), error));
    OWNED(lattice__cel_free) struct lattice__cel *compiled = NULL;
    return lattice__value_locate(match, lattice__cel_compile(policy->match, &compiled, error),
                                 error);
}

static lattice_status read_policies(struct lattice__arena *arena, const struct lattice__value *list,
                                    lattice_health_policies *all, lattice_error *error)
{
    TRY(lattice__value_expect(list, LATTICE__VALUE_LIST, error));
    size_t count = list ? list->count : 0;
    lattice_health_policy *policies = lattice__arena_calloc(arena, count, sizeof(*policies));
    if (!policies)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++) {
        TRY(read_policy(&list->items[i], &policies[i], error));
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(policies[earlier].name, policies[i].name) == 0)
                return lattice__value_fail(&list->items[i], error, "Rename one of them.",
                                           "the policy on line %zu is named %s too",
                                           list->items[earlier].line, policies[i].name);
        }
    }
    all->policies = policies;
    all->policy_count = count;
    return LATTICE_OK;
}

static lattice_status read_rules(struct lattice__arena *arena, const struct lattice__value *list,
                                 lattice_health_policies *all, lattice_error *error)
{
    struct lattice__pattern *patterns = NULL;
    if (!list)
        return LATTICE_OK;
    TRY(lattice__patterns_read(arena, list, &patterns, &all->rule_count, error));
    lattice_health_rule *rules = lattice__arena_calloc(arena, all->rule_count, sizeof(*rules));
    if (!rules)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < all->rule_count; i++) {
        const struct lattice__pattern *pattern = &patterns[i];
        rules[i] = (lattice_health_rule){
            .name = pattern->name,
            .match = pattern->match,
            .by = pattern->by,
            .action = pattern->action,
            .message = pattern->message,
            .window_ms = pattern->window_ms,
            .burst_ms = pattern->burst_ms,
            .count = pattern->count,
            .kind = pattern->kind,
            .effect = pattern->effect,
        };
    }
    all->rules = rules;
    return LATTICE_OK;
}

lattice_status lattice_health_load_policies(lattice_health *health, const char *text, size_t size,
                                            const char *file_name, lattice_error *error)
{
    static const char *const keys[] = { "policies", "patterns", "opt_out_label", NULL };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    lattice_health_policies all = { .size = sizeof(all) };
    const struct lattice__value *root;
    TRY(lattice__document_read(&arena, text, size, file_name, &root, error));
    TRY(lattice__value_check_keys(root, keys, error));
    const struct lattice__value *label = lattice__value_get(root, "opt_out_label");
    TRY(lattice__value_to_text(label, &all.opt_out_label, error));
    if (label)
        TRY(lattice__value_locate(label, lattice__health_opt_out_check(all.opt_out_label, error),
                                  error));
    TRY(read_policies(&arena, lattice__value_get(root, "policies"), &all, error));
    TRY(read_rules(&arena, lattice__value_get(root, "patterns"), &all, error));
    lattice_status status = lattice_health_set_policies(health, &all, error);
    if (status == LATTICE_ERR_INVALID)
        lattice__error_locate(error, "%s", file_name);
    return status;
}
