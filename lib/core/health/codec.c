#include "core/health/codec.h"

#include <string.h>

#define CODE_WORD(codec, text) lattice__code_line(codec, text, sizeof(text))

static void code_optional_text(struct codec *codec, const char **text)
{
    bool is_there = *text;
    lattice__code_flag(codec, &is_there);
    if (is_there)
        lattice__code_text(codec, text);
}

/* Codes the length of a list, and gives its items to be coded: when reading, new ones. */
static void *code_list(struct codec *codec, void *items_address, size_t *count, size_t item_size)
{
    uint64_t length = *count;
    void *items;
    lattice__code_64(codec, &length);
    if (!codec->out) {
        codec->failed |= length > (size_t)(codec->end - codec->at);
        items = codec->failed ? NULL : lattice__arena_calloc(&codec->arena, length, item_size);
        codec->failed |= !items;
        *count = items ? length : 0;
        memcpy(items_address, &items, sizeof(items));
    }
    memcpy(&items, items_address, sizeof(items));
    return items;
}
#define CODE_LIST(codec, items, count) \
    code_list(codec, (void *)&(items), &(count), sizeof(*(items)))

static void code_pairs(struct codec *codec, const lattice_health_pair **list, size_t *count)
{
    lattice_health_pair *pairs = CODE_LIST(codec, *list, *count);
    for (size_t i = 0; i < *count; i++)
        CODE_TEXTS(codec, &pairs[i].key, &pairs[i].value);
}

static void code_texts(struct codec *codec, const char *const **list, size_t *count)
{
    const char **texts = CODE_LIST(codec, *list, *count);
    for (size_t i = 0; i < *count; i++)
        lattice__code_text(codec, &texts[i]);
}

void lattice__health_code_options(struct codec *codec, lattice_health_options *options)
{
    CODE_NUMBERS(codec, &options->drain_grace_ms, &options->remedy_timeout_ms,
                 &options->boot_timeout_ms, &options->verify_timeout_ms, &options->relapse_ms,
                 &options->most_repairs, &options->repair_window_ms, &options->repairs_at_once,
                 &options->warning_life_ms, &options->breaker_percent, &options->breaker_window_ms,
                 &options->breaker_most_held, &options->blame_jobs, &options->blame_users,
                 &options->blame_odds, &options->blame_nodes, &options->blame_window_ms,
                 &options->flags);
}

void lattice__health_code_policies(struct codec *codec, lattice_health_policies *all)
{
    lattice_health_policy *policies = CODE_LIST(codec, all->policies, all->policy_count);
    for (size_t i = 0; i < all->policy_count; i++) {
        lattice_health_policy *policy = &policies[i];
        CODE_EACH(code_optional_text, const char *, codec, &policy->name, &policy->match,
                  &policy->remedy);
        lattice__code_64(codec, &policy->grace_ms);
        lattice__code_32(codec, &policy->response, UINT32_MAX);
        lattice__code_32(codec, &policy->is_dry_run, UINT32_MAX);
    }
    lattice_health_rule *rules = CODE_LIST(codec, all->rules, all->rule_count);
    for (size_t i = 0; i < all->rule_count; i++) {
        lattice_health_rule *rule = &rules[i];
        CODE_EACH(code_optional_text, const char *, codec, &rule->name, &rule->match, &rule->by,
                  &rule->action, &rule->message);
        CODE_NUMBERS(codec, &rule->window_ms, &rule->burst_ms);
        lattice__code_32(codec, &rule->count, UINT32_MAX);
        lattice__code_32(codec, &rule->kind, UINT32_MAX);
        lattice__code_32(codec, &rule->effect, UINT32_MAX);
    }
    lattice__code_text(codec, &all->opt_out_label);
}

void lattice__health_code_description(struct codec *codec, lattice_health_node *node)
{
    CODE_TEXTS(codec, &node->name, &node->rack, &node->gpu_type);
    lattice__code_64(codec, &node->gpu_count);
    code_pairs(codec, &node->labels, &node->label_count);
    code_texts(codec, &node->remedies, &node->remedy_count);
    code_texts(codec, &node->features, &node->feature_count);
}

void lattice__health_code_breaker(struct codec *codec, struct breaker *breaker)
{
    lattice__code_flag(codec, &breaker->is_tripped);
    CODE_NUMBERS(codec, &breaker->tripped_ms, &breaker->reset_ms, &breaker->round);
    CODE_WORD(codec, breaker->reason);
}

static void code_user(struct codec *codec, void *item)
{
    struct user *user = item;
    CODE_NUMBERS(codec, &user->runs, &user->failures, &user->success_turn);
}

static void code_job(struct codec *codec, void *item)
{
    struct job *job = item;
    CODE_FLAGS(codec, &job->is_explained, &job->has_succeeded, &job->was_blamed);
    lattice__code_32(codec, &job->node_count, MOST_JOB_NODES);
    for (uint32_t i = 0; i < job->node_count; i++)
        CODE_NUMBERS(codec, &job->nodes[i], &job->times_ms[i]);
}

static void code_recents(struct codec *codec, struct recents *recents, size_t item_size,
                         void (*code_item)(struct codec *, void *))
{
    uint64_t count = recents->by_key.count;
    lattice__code_64(codec, &count);
    if (codec->out) {
        LIST_FOR_EACH (item, &recents->by_age, struct recent, link) {
            lattice__code_64(codec, &item->key);
            code_item(codec, item);
        }
        return;
    }
    for (uint64_t key = 0; count && !codec->failed && !codec->arena.failed; count--) {
        lattice__code_64(codec, &key);
        void *item = lattice__recents_use(recents, key, item_size);
        codec->arena.failed |= !item;
        if (item)
            code_item(codec, item);
    }
}

void lattice__health_code_blame(struct codec *codec, struct blame *blame)
{
    CODE_NUMBERS(codec, &blame->turn, &blame->success_turn, &blame->notices.since_ms,
                 &blame->notices.used, &blame->last_user, &blame->last_ms, &blame->shared_until_ms,
                 &blame->suspect);
    lattice__code_32(codec, &blame->outcome_count, MOST_OUTCOMES);
    for (uint32_t i = 0; i < blame->outcome_count; i++) {
        struct outcome *outcome = &blame->outcomes[i];
        CODE_NUMBERS(codec, &outcome->job, &outcome->array, &outcome->node);
        lattice__code_flag(codec, &outcome->has_failed);
    }
    code_recents(codec, &blame->users, sizeof(struct user), code_user);
    code_recents(codec, &blame->jobs, sizeof(struct job), code_job);
}

void lattice__health_code_observations(struct codec *codec, struct node *node)
{
    lattice__code_32(codec, &node->use, 2 * LATTICE_HEALTH_ATTENDED - 1);
    CODE_WORD(codec, node->boot_id);
    CODE_NUMBERS(codec, &node->records.since_ms, &node->records.used);
    lattice__code_32(codec, &node->streak.count, LONGEST_STREAK);
    for (uint32_t i = 0; i < node->streak.count; i++) {
        struct failure *failure = &node->streak.failures[i];
        CODE_NUMBERS(codec, &failure->job, &failure->array, &failure->user, &failure->time_ms,
                     &failure->turn);
        CODE_FLAGS(codec, &failure->follows_success, &failure->is_shared);
    }
}

static void code_event(struct codec *codec, lattice_health_event *event)
{
    CODE_TEXTS(codec, &event->node, &event->agent, &event->component, &event->check,
               &event->message, &event->id, &event->custom_action);
    code_texts(codec, &event->codes, &event->code_count);
    code_pairs(codec, &event->entities, &event->entity_count);
    code_pairs(codec, &event->metadata, &event->metadata_count);
    CODE_NUMBERS(codec, &event->time_ms, &event->count);
    lattice__code_32(codec, &event->action, UINT32_MAX);
    lattice__code_32(codec, &event->flags, UINT32_MAX);
}

static void code_report(struct codec *codec, struct report **report)
{
    struct report read = { .event.size = sizeof(read.event) };
    struct report *coded = codec->out ? *report : &read;
    code_event(codec, &coded->event);
    CODE_TEXTS(codec, &coded->policy, &coded->remedy);
    lattice__code_64(codec, &coded->grace_ms);
    lattice__code_32(codec, &coded->response, LATTICE_RESPONSE_DRAIN);
    if (codec->out || codec->failed)
        return;
    lattice_status status = lattice__report_new(&read.event, report, NULL);
    if (status == LATTICE_OK) {
        struct report *made = *report;
        made->policy = lattice__arena_strdup(&made->arena, read.policy);
        made->remedy = lattice__arena_strdup(&made->arena, read.remedy);
        made->grace_ms = read.grace_ms;
        made->response = read.response;
        status = made->arena.failed ? LATTICE_ERR_NOMEM : LATTICE_OK;
    }
    codec->arena.failed |= status == LATTICE_ERR_NOMEM;
    codec->failed |= status != LATTICE_OK;
}

static void code_fault(struct codec *codec, struct fault *fault)
{
    code_report(codec, &fault->report);
    CODE_NUMBERS(codec, &fault->id, &fault->key, &fault->count, &fault->first_ms, &fault->last_ms,
                 &fault->reported_ms, &fault->evict_ms);
    lattice__code_32(codec, &fault->effect, LATTICE_FAULT_OPTED_OUT);
    lattice__code_32(codec, &fault->floor, STRENGTH_PERSON);
    lattice__code_32(codec, &fault->tried, STRENGTH_PERSON);
    lattice__code_flag(codec, &fault->is_announced);
    codec->failed |= !fault->effect;
}

static void code_order(struct codec *codec, struct order *order)
{
    CODE_NUMBERS(codec, &order->id, &order->deadline_ms);
    lattice__code_32(codec, &order->strength, STRENGTH_SITE);
    lattice__code_flag(codec, &order->has_left);
    CODE_WORD(codec, order->remedy);
    CODE_WORD(codec, order->boot_id);
    lattice__code_32(codec, &order->gpu_count, MOST_GPUS);
    for (uint32_t i = 0; i < order->gpu_count; i++)
        CODE_WORD(codec, order->gpus[i]);
}

static void code_repair(struct codec *codec, struct dossier *dossier)
{
    lattice__code_32(codec, &dossier->stage, LATTICE_HEALTH_VERIFYING);
    lattice__code_32(codec, &dossier->phase, PHASE_VERIFY);
    lattice__code_32(codec, &dossier->floor, STRENGTH_PERSON);
    CODE_NUMBERS(codec, &dossier->since_ms, &dossier->remedied_ms, &dossier->overflow_evict_ms);
    CODE_FLAGS(codec, &dossier->has_overflowed, &dossier->owes_check, &dossier->is_overdue,
               &dossier->is_evicting, &dossier->needs_person);
    code_order(codec, &dossier->order);
    CODE_WORD(codec, dossier->reason);
    CODE_WORD(codec, dossier->advice);
    CODE_WORD(codec, dossier->trouble);
    lattice__code_32(codec, &dossier->repair_count, MOST_REPAIRS);
    for (uint32_t i = 0; i < dossier->repair_count; i++)
        lattice__code_64(codec, &dossier->repairs_ms[i]);
    codec->failed |= !dossier->stage || dossier->since_ms == NEVER;
}

void lattice__health_code_dossier(struct codec *codec, struct dossier **address)
{
    /* One that never had a fault says nothing, and may be there only since a call failed. */
    bool is_there = *address && (*address)->last_fault_id;
    lattice__code_flag(codec, &is_there);
    if (!is_there)
        return;
    if (!codec->out)
        *address = lattice__dossier_new();
    struct dossier *dossier = *address;
    if (!dossier) {
        codec->failed = codec->arena.failed = true;
        return;
    }
    CODE_NUMBERS(codec, &dossier->last_fault_id, &dossier->grave.since_ms, &dossier->grave.used,
                 &dossier->mild.since_ms, &dossier->mild.used);
    lattice__code_32(codec, &dossier->fault_count, MOST_FAULTS);
    FOR_EACH_FAULT (fault, dossier)
        code_fault(codec, fault);
    lattice__code_32(codec, &dossier->scar_count, MOST_SCARS);
    for (uint32_t i = 0; i < dossier->scar_count; i++) {
        struct scar *scar = &dossier->scars[i];
        CODE_NUMBERS(codec, &scar->key, &scar->closed_ms, &scar->reported_ms);
        lattice__code_32(codec, &scar->tried, STRENGTH_PERSON);
    }
    code_repair(codec, dossier);
}
