/* Which response an event gets. */
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "core/health/model.h"

#define USUAL_OPT_OUT_LABEL "health=manual"

enum {
    MOST_POLICIES = 1000
};

void lattice__rulebook_clear(struct rulebook *rulebook)
{
    for (size_t i = 0; rulebook->conditions && i < rulebook->is.policy_count; i++)
        lattice__cel_free(rulebook->conditions[i].compiled);
    lattice__arena_clear(&rulebook->arena);
    *rulebook = (struct rulebook){ 0 };
}
#define lattice__rulebook_clear_at_exit lattice__rulebook_clear

static bool is_word(const char *text)
{
    return text && *text && strlen(text) < WORD_BYTES;
}

lattice_status lattice__health_policy_check(const lattice_health_policy *policy,
                                            lattice_error *error)
{
    if (!is_word(policy->name))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give it one of up to 64 bytes.",
                             "the policy needs a name");
    if (policy->response < LATTICE_RESPONSE_IGNORE || policy->response > LATTICE_RESPONSE_DRAIN)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give ignore, warn, hold or drain.",
                             "the policy needs a response");
    if (policy->remedy && !is_word(policy->remedy))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give one such as gpu-reset or reboot.",
                             "a remedy's name must have 1 to 64 bytes");
    if (policy->remedy && policy->response < LATTICE_RESPONSE_HOLD)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Respond with hold or drain.",
                             "only a node that is held gets a remedy");
    if (policy->grace_ms && policy->response != LATTICE_RESPONSE_DRAIN)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Respond with drain, or give no grace.",
                             "only a drain has a grace period");
    if (!policy->match || !*policy->match)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give one such as event.isFatal.",
                             "the policy needs a match");
    return LATTICE_OK;
}

lattice_status lattice__health_opt_out_check(const char *label, lattice_error *error)
{
    if (!strchr(label, '=') || *label == '=')
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give KEY=VALUE, such as " USUAL_OPT_OUT_LABEL ".",
                             "\"%.80s\" is no label", label);
    return LATTICE_OK;
}

static const char *copy_text(struct lattice__arena *arena, const char *text)
{
    return text ? lattice__arena_strdup(arena, text) : NULL;
}

static lattice_status copy_policies(struct rulebook *book, lattice_error *error)
{
    size_t count = book->is.policy_count;
    lattice_health_policy *copies = lattice__arena_calloc(&book->arena, count, sizeof(*copies));
    book->conditions = lattice__arena_calloc(&book->arena, count, sizeof(*book->conditions));
    if (!copies || !book->conditions)
        return lattice__fail_nomem(error);
    const lattice_health_policy *given = book->is.policies;
    for (size_t i = 0; i < count; i++) {
        lattice_status status = lattice__health_policy_check(&given[i], error);
        if (status == LATTICE_OK)
            status = lattice__cel_compile(given[i].match, &book->conditions[i].compiled, error);
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "policy %zu", i + 1);
            return status;
        }
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(given[earlier].name, given[i].name) == 0)
                return lattice__fail(error, LATTICE_ERR_INVALID, "Rename one of them.",
                                     "two policies are named %s", given[i].name);
        }
        copies[i] = given[i];
        copies[i].name = copy_text(&book->arena, given[i].name);
        copies[i].match = copy_text(&book->arena, given[i].match);
        copies[i].remedy = copy_text(&book->arena, given[i].remedy);
    }
    book->is.policies = copies;
    return LATTICE_OK;
}

/* Returns the same in the analyzer's terms. */
static struct lattice__pattern *copy_rules(struct rulebook *book)
{
    size_t count = book->is.rule_count;
    lattice_health_rule *rules = lattice__arena_calloc(&book->arena, count, sizeof(*rules));
    struct lattice__pattern *patterns =
        lattice__arena_calloc(&book->arena, count, sizeof(*patterns));
    for (size_t i = 0; rules && patterns && i < count; i++) {
        lattice_health_rule *rule = &rules[i];
        *rule = book->is.rules[i];
        const char **texts[] = { &rule->name, &rule->match, &rule->by, &rule->action,
                                 &rule->message };
        for (size_t at = 0; at < ARRAY_LENGTH(texts); at++)
            *texts[at] = copy_text(&book->arena, *texts[at]);
        patterns[i] = (struct lattice__pattern){
            .name = rule->name,
            .match = rule->match,
            .by = rule->by,
            .action = rule->action,
            .message = rule->message,
            .window_ms = rule->window_ms,
            .burst_ms = rule->burst_ms,
            .count = rule->count,
            .kind = rule->kind,
            .effect = rule->effect,
        };
    }
    book->is.rules = rules;
    return patterns;
}

lattice_status lattice_health_set_policies(lattice_health *health,
                                           const lattice_health_policies *policies,
                                           lattice_error *error)
{
    OWNED(lattice__rulebook_clear) struct rulebook book = { 0 };
    TRY(lattice__options_copy(&book.is, sizeof(book.is), policies, error));
    if ((book.is.policy_count && !book.is.policies) || (book.is.rule_count && !book.is.rules))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set its count to 0.", "a list is NULL");
    if (book.is.policy_count > MOST_POLICIES)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Join some, with || or `in`.",
                             "there may be at most %d policies", MOST_POLICIES);
    const char *label = book.is.opt_out_label ? book.is.opt_out_label : USUAL_OPT_OUT_LABEL;
    TRY(lattice__health_opt_out_check(label, error));
    book.is.opt_out_label = copy_text(&book.arena, label);
    TRY(copy_policies(&book, error));
    struct lattice__pattern *patterns = copy_rules(&book);
    if (book.arena.failed)
        return lattice__fail_nomem(error);
    TRY(lattice__analyzer_set_patterns(health->analyzer, patterns, book.is.rule_count, error));

    struct rulebook old = health->rulebook;
    health->rulebook = book;
    book = old;
    lattice__health_wake_all(health);
    return LATTICE_OK;
}

const lattice_health_policies *lattice_health_get_policies(const lattice_health *health)
{
    return &health->rulebook.is;
}

struct lattice__cel_node lattice__health_cel_node(const struct node *node)
{
    const lattice_health_node *is = &node->description.is;
    return (struct lattice__cel_node){
        .name = is->name,
        .rack = is->rack,
        .gpu_type = is->gpu_type,
        .gpu_count = (uint32_t)LESSER(is->gpu_count, UINT32_MAX),
        .features = is->features,
        .feature_count = is->feature_count,
        .labels = is->labels,
        .label_count = is->label_count,
    };
}

static bool is_label(const char *label, const char *key, const char *value)
{
    size_t size = strlen(key);
    return strncmp(label, key, size) == 0 && label[size] == '=' &&
           strcmp(label + size + 1, value) == 0;
}

bool lattice__health_is_opted_out(const lattice_health *health, const struct node *node)
{
    const char *wanted = health->rulebook.is.opt_out_label;
    const lattice_health_node *is = &node->description.is;
    for (size_t i = 0; i < is->label_count; i++) {
        if (is_label(wanted, is->labels[i].key, is->labels[i].value))
            return true;
    }
    for (size_t i = 0; i < is->feature_count; i++) {
        if (strcmp(wanted, is->features[i]) == 0 || is_label(wanted, is->features[i], "true"))
            return true;
    }
    return false;
}

static int folded(char letter)
{
    return letter == '_' ? '-' : letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool lattice__remedy_is(const char *remedy, const char *name)
{
    for (; *remedy && folded(*remedy) == folded(*name); remedy++)
        name++;
    return *remedy == *name;
}

enum strength lattice__remedy_strength(const char *remedy)
{
    return lattice__remedy_is(remedy, REMEDY_NONE)     ? STRENGTH_NONE
           : lattice__remedy_is(remedy, REMEDY_RESET)  ? STRENGTH_RESET
           : lattice__remedy_is(remedy, REMEDY_REBOOT) ? STRENGTH_REBOOT
           : lattice__remedy_is(remedy, REMEDY_PERSON) ? STRENGTH_PERSON
                                                       : STRENGTH_SITE;
}

static const char *recommended_remedy(const lattice_health_event *event)
{
    switch (event->action) {
    case LATTICE_ACTION_NONE:
        return REMEDY_NONE;
    case LATTICE_ACTION_COMPONENT_RESET:
        /* Resetting GPUs would do nothing for a NIC or a switch. */
        return !*event->component || lattice__text_spells(event->component, "GPU") ? REMEDY_RESET
                                                                                   : REMEDY_REBOOT;
    case LATTICE_ACTION_RESTART_VM:
    case LATTICE_ACTION_RESTART_BM:
        return REMEDY_REBOOT;
    case LATTICE_ACTION_REPLACE_VM:
        return REMEDY_REPLACE;
    case LATTICE_ACTION_RUN_FIELDDIAG:
    case LATTICE_ACTION_RUN_DCGMEUD:
        return "diagnose";
    case LATTICE_ACTION_CUSTOM:
        return event->custom_action;
    default:
        return REMEDY_PERSON;
    }
}

/* A policy that cannot judge an event must not hide it from the later ones, or the fallback. */
static lattice_status test_policy(lattice_health *health, const struct node *node,
                                  struct report *report, size_t index, bool *matches,
                                  lattice_error *error)
{
    struct condition *condition = &health->rulebook.conditions[index];
    struct lattice__cel_node seen = lattice__health_cel_node(node);
    lattice_error cause;
    lattice_status status =
        lattice__cel_test(condition->compiled, &report->event, &seen, matches, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status == LATTICE_OK || health->now_ms < condition->quiet_until_ms)
        return LATTICE_OK;
    TRY(lattice__health_prepare(health, NULL, error));
    condition->quiet_until_ms = later_by(health->now_ms, DAY_MS);
    lattice__health_tell(
        health, (struct news){ LATTICE_HEALTH_ON_POLICY, LATTICE_HEALTH_WARNING, node, report },
        "policy %s was passed over: %s", health->rulebook.is.policies[index].name, cause.message);
    return LATTICE_OK;
}

static uint32_t overridden(uint32_t response, uint32_t flags)
{
    if (flags & LATTICE_HEALTH_SKIP_HOLD)
        return LESSER(response, LATTICE_RESPONSE_WARN);
    if (flags & LATTICE_HEALTH_FORCE_HOLD && response < LATTICE_RESPONSE_HOLD)
        response = LATTICE_RESPONSE_DRAIN;
    if (flags & LATTICE_HEALTH_SKIP_DRAIN)
        return LESSER(response, LATTICE_RESPONSE_HOLD);
    if (flags & LATTICE_HEALTH_FORCE_DRAIN && response == LATTICE_RESPONSE_HOLD)
        return LATTICE_RESPONSE_DRAIN;
    return response;
}

lattice_status lattice__health_decide(lattice_health *health, const struct node *node,
                                      struct report *report,
                                      const lattice_health_policy **rehearsed, lattice_error *error)
{
    const lattice_health_event *event = &report->event;
    bool is_grave =
        event->flags & LATTICE_HEALTH_FATAL || event->action == LATTICE_ACTION_REPLACE_VM;
    lattice_health_policy chosen = {
        .response = is_grave ? LATTICE_RESPONSE_DRAIN : LATTICE_RESPONSE_WARN,
    };
    *rehearsed = NULL;
    for (size_t i = 0; !chosen.name && i < health->rulebook.is.policy_count; i++) {
        const lattice_health_policy *policy = &health->rulebook.is.policies[i];
        bool matches = false;
        TRY(test_policy(health, node, report, i, &matches, error));
        if (matches && !policy->is_dry_run)
            chosen = *policy;
        else if (matches && !*rehearsed)
            *rehearsed = policy;
    }
    report->response = overridden(chosen.response, event->flags);
    report->grace_ms = report->response != LATTICE_RESPONSE_DRAIN  ? NEVER
                       : event->flags & LATTICE_HEALTH_FORCE_DRAIN ? 0
                       : chosen.grace_ms                           ? chosen.grace_ms
                                                                   : health->options.drain_grace_ms;
    report->policy = chosen.name ? copy_text(&report->arena, chosen.name) : "";
    report->remedy = report->response < LATTICE_RESPONSE_HOLD ? REMEDY_NONE
                     : chosen.remedy ? copy_text(&report->arena, chosen.remedy)
                                     : recommended_remedy(event);
    return report->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
