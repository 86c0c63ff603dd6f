#include "core/control/trusting.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

static double from_millionths(uint64_t millionths)
{
    return (double)millionths / 1e6;
}

static lattice_trust_options options_of(const struct lattice__trusting *trusting)
{
    const struct lattice__trust_config *config = &trusting->state->records->config.trust;
    uint32_t strategy = 0;
    while (strcmp(lattice__triple_strategies[strategy], config->triple_strategy) != 0)
        strategy++;
    return (lattice_trust_options){
        .size = sizeof(lattice_trust_options),
        .prior_alpha = from_millionths(config->prior_alpha),
        .prior_beta = from_millionths(config->prior_beta),
        .half_life_ms = config->half_life_ms,
        .suspect_below = from_millionths(config->suspect_below),
        .quarantine_below = from_millionths(config->quarantine_below),
        .healthy_from = from_millionths(config->healthy_from),
        .strikes = config->strikes,
        .failed_runs = config->failed_runs,
        .strike_window_ms = config->strike_window_ms,
        .burst_runs = config->burst_runs,
        .deep_test_runs = config->deep_test_runs,
        .deep_test_delay_ms = config->deep_test_delay_ms,
        .longest_quarantine_ms = config->longest_quarantine_ms,
        .daily_cap = config->daily_cap,
        .window_ms = config->window_ms,
        .seed = trusting->now_ms,
        .triple_strategy = strategy,
        .flags = (config->requires_approval ? LATTICE_TRUST_REQUIRE_APPROVAL : 0) |
                 (config->starts_deep_tests ? 0 : LATTICE_TRUST_MANUAL_DEEP_TEST),
    };
}

static lattice_status describe(struct lattice__trusting *trusting, const struct lattice__card *card,
                               const PB(GpuReport) *report, lattice_gpu *gpu, lattice_error *error)
{
    struct lattice__label label = lattice__card_label(card);
    lattice_trust_gpu description = {
        .size = sizeof(description),
        .uuid = card->uuid,
        .label = label.text,
        .node = card->is_present ? card->node : NULL,
        .link_group = report ? report->link_group : NULL,
        .fingerprint = report ? report->fingerprint : NULL,
    };
    return lattice_trust_set_gpu(trusting->engine, &description, trusting->now_ms, gpu, error);
}

lattice_status lattice__trusting_describe(struct lattice__trusting *trusting,
                                          const struct lattice__watched *watched,
                                          lattice_error *error)
{
    return describe(trusting, watched->card, watched->report, &(lattice_gpu){ 0 }, error);
}

static lattice_status watch(struct lattice__trusting *trusting, const struct lattice__card *card,
                            lattice_error *error)
{
    struct lattice__watched *watched = lattice__watched_find(trusting, card->uuid);
    if (watched)
        return lattice__trusting_describe(trusting, watched, error);
    if (!RESERVE(trusting->watched, trusting->watched_capacity, trusting->watched_count + 1) ||
        !(watched = lattice__calloc(1, sizeof(*watched))))
        return lattice__fail_nomem(error);
    trusting->watched[trusting->watched_count++] = watched;
    watched->card = card;
    const PB(GpuBelief) *belief = card->belief;
    watched->sequence = belief ? belief->sequence : 0;
    if (belief && belief->counted && !(watched->report = lattice__message_clone(belief->counted)))
        return lattice__fail_nomem(error);
    if (belief && belief->anomalies &&
        !(watched->anomalies = lattice__message_clone(belief->anomalies)))
        return lattice__fail_nomem(error);
    TRY(describe(trusting, card, watched->report, &watched->gpu, error));
    lattice_trust_set_use(trusting->engine, watched->gpu, LATTICE_GPU_UNREACHABLE);
    return LATTICE_OK;
}

lattice_status lattice__trusting_open(struct lattice__trusting *trusting, lattice_error *error)
{
    const struct lattice__records *records = trusting->state->records;
    lattice_trust_options options = options_of(trusting);
    TRY(lattice_trust_new(&options, &trusting->engine, error));
    trusting->last_canaries_ms = trusting->now_ms;
    trusting->may_have_rounds = true;
    LIST_FOR_EACH (card, &records->cards, struct lattice__card, link)
        TRY(watch(trusting, card, error));
    /* A belief names other cards, so they must all be there first. */
    for (size_t i = 0; i < trusting->watched_count; i++) {
        const PB(GpuBelief) *belief = trusting->watched[i]->card->belief;
        if (belief && belief->engine.len)
            TRY(lattice_trust_restore_part(trusting->engine, trusting->watched[i]->gpu,
                                           belief->engine.data, belief->engine.len, error));
    }
    if (!records->fleet_trust.len)
        return LATTICE_OK;
    return lattice_trust_restore_part(trusting->engine, 0, records->fleet_trust.data,
                                      records->fleet_trust.len, error);
}

void lattice__trusting_close(struct lattice__trusting *trusting)
{
    lattice__voting_close(trusting);
    for (size_t i = 0; i < trusting->watched_count; i++) {
        lattice__message_free(trusting->watched[i]->report);
        lattice__message_free(trusting->watched[i]->anomalies);
        lattice_free(trusting->watched[i]);
    }
    lattice_free(trusting->watched);
    lattice_trust_free(trusting->engine);
    *trusting = (struct lattice__trusting){ 0 };
}

void lattice__trusting_note_change(struct lattice__trusting *trusting,
                                   struct lattice__watched *watched)
{
    if (lattice__list_is_linked(&watched->unsaved_link))
        return;
    watched->unsaved_since_ms = trusting->now_ms;
    lattice__list_append(&trusting->unsaved, &watched->unsaved_link);
}

static void note_use(struct lattice__trusting *trusting, const struct lattice__node *node)
{
    const struct lattice__card *card;
    for (uint32_t i = 0; (card = lattice__node_card(trusting->state, node, i)); i++) {
        const struct lattice__watched *watched = lattice__watched_find(trusting, card->uuid);
        lattice_gpu_use use = LATTICE_GPU_IDLE;
        LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
            if (lattice__occupant_has_gpu(occupant, i))
                use = LATTICE_GPU_BUSY;
        }
        if (watched->canary)
            use = LATTICE_GPU_BUSY;
        if (!lattice__liveness_is_connected(trusting->liveness, node->name) ||
            !lattice__node_is_in_service(node) || !watched->report ||
            *watched->report->unprobed_reason)
            use = LATTICE_GPU_UNREACHABLE;
        lattice_trust_set_use(trusting->engine, watched->gpu, use);
    }
}

void lattice__trusting_note_use(struct lattice__trusting *trusting, const char *node)
{
    const struct lattice__node *known = lattice__state_node(trusting->state, node);
    if (known && trusting->engine)
        note_use(trusting, known);
}

void lattice__trusting_note_all_use(struct lattice__trusting *trusting)
{
    LIST_FOR_EACH (node, &trusting->state->records->nodes, struct lattice__node, link)
        note_use(trusting, node);
}

lattice_status lattice__trusting_on_event(struct lattice__trusting *trusting,
                                          const lattice_event *event, lattice_error *error)
{
    const lattice_state *state = trusting->state;
    switch (event->kind) {
    case LATTICE_EVENT_GPU_MOVED:
        return watch(trusting, lattice__state_card(state, event->name), error);
    case LATTICE_EVENT_GPU_CHANGED:
        trusting->replan(lattice__state_card(state, event->name)->node,
                         trusting->proposer.userdata);
        return LATTICE_OK;
    case LATTICE_EVENT_JOB_ENDED:
        trusting->may_have_rounds |=
            *lattice__state_allocation(state, event->job_id)->submission->replay_gpu != '\0';
        return LATTICE_OK;
    case LATTICE_EVENT_CONFIG_CHANGED: {
        lattice_trust_options options = options_of(trusting);
        trusting->replan(NULL, trusting->proposer.userdata);
        return lattice_trust_set_options(trusting->engine, &options, error);
    }
    default:
        return LATTICE_OK;
    }
}

lattice_status lattice__trusting_step(struct lattice__trusting *trusting, uint64_t now_ms,
                                      lattice_error *error)
{
    trusting->now_ms = now_ms;
    if (!trusting->watched_count)
        return LATTICE_OK;
    TRY(lattice__voting_step(trusting, error));
    TRY(lattice_trust_step(trusting->engine, now_ms, error));
    return lattice__trusting_propose(trusting, (PB(TrustUpdate))PB_INIT(TRUST_UPDATE), error);
}

uint64_t lattice__trusting_get_deadline_ms(const struct lattice__trusting *trusting)
{
    if (!trusting->watched_count)
        return LATTICE__NO_DEADLINE;
    const struct lattice__watched *oldest =
        LIST_FIRST(&trusting->unsaved, struct lattice__watched, unsaved_link);
    uint64_t interval_ms = trusting->state->records->config.trust.checkpoint_interval_ms;
    uint64_t checkpoint_ms = oldest ? oldest->unsaved_since_ms + interval_ms : LATTICE__NO_DEADLINE;
    uint64_t engine_ms = lattice_trust_get_deadline_ms(trusting->engine);
    uint64_t voting_ms = lattice__voting_get_deadline_ms(trusting);
    return LESSER(checkpoint_ms, LESSER(engine_ms, voting_ms));
}
