/* What agents and callers are told of trust. A card's state is the committed one. */
#include <inttypes.h>

#include "base/memory.h"
#include "core/control/trusting.h"
#include "core/state/view.h"

static PB(Purpose) purpose_of(lattice_purpose purpose)
{
    static const PB(Purpose) purposes[] = {
        [LATTICE_PURPOSE_SCHEDULED] = PB_ENUM(PURPOSE, SCHEDULED),
        [LATTICE_PURPOSE_BURST] = PB_ENUM(PURPOSE, BURST),
        [LATTICE_PURPOSE_DEEP_TEST] = PB_ENUM(PURPOSE, DEEP_TEST),
        [LATTICE_PURPOSE_FOLLOW_UP] = PB_ENUM(PURPOSE, FOLLOW_UP),
        [LATTICE_PURPOSE_WITNESS] = PB_ENUM(PURPOSE, WITNESS),
    };
    return purposes[purpose];
}

static PB(ProbeOrder) **orders_of(struct lattice__trusting *trusting, struct lattice__arena *arena,
                                  const struct lattice__watched *watched, size_t *count)
{
    const lattice_trust_order *orders;
    size_t order_count = lattice_trust_get_orders(trusting->engine, watched->gpu, &orders);
    PB(ProbeOrder) **views = lattice__arena_calloc(arena, order_count + 1, sizeof(*views));
    for (size_t i = 0; views && i < order_count; i++) {
        PB(ProbeOrder) view = PB_INIT(PROBE_ORDER);
        view.id = orders[i].id;
        view.purpose = purpose_of(orders[i].purpose);
        view.probe = (PB(Probe))orders[i].probe;
        view.seed = orders[i].seed;
        view.runs = orders[i].runs;
        views[(*count)++] = lattice__arena_memdup(arena, &view, sizeof(view));
    }
    if (views && watched->canary)
        views[(*count)++] = &watched->canary->order;
    return views;
}

PB(ProbePlan) lattice__probe_plan(struct lattice__trusting *trusting, struct lattice__arena *arena,
                                  const struct lattice__node *node)
{
    struct lattice__probe_config *config = &trusting->state->records->config.probes;
    PB(ProbePlan) plan = PB_INIT(PROBE_PLAN);
    plan.enabled = config->is_enabled;
    plan.periods_ms = config->periods_ms;
    plan.n_periods_ms = ARRAY_LENGTH(config->periods_ms);
    plan.simulated_period_ms = config->simulated_period_ms;
    plan.budget_millionths = (uint32_t)config->budget_millionths;
    plan.burst_runs_per_minute = config->burst_rate;
    plan.around_jobs = config->runs_around_jobs;
    plan.gpus =
        lattice__arena_calloc(arena, lattice__node_attributes(node).n_gpu_uuids, sizeof(void *));
    const struct lattice__card *card;
    for (uint32_t i = 0; plan.gpus && (card = lattice__node_card(trusting->state, node, i)); i++) {
        const struct lattice__watched *watched = lattice__watched_find(trusting, card->uuid);
        PB(GpuPlan) each = PB_INIT(GPU_PLAN);
        each.uuid = (char *)card->uuid;
        each.state = lattice__card_state(card);
        each.score =
            lattice_trust_get_belief(trusting->engine, watched->gpu, trusting->now_ms)->score;
        each.orders = orders_of(trusting, arena, watched, &each.n_orders);
        each.committed_sequence = card->belief ? card->belief->sequence : 0;
        plan.gpus[plan.n_gpus++] = lattice__arena_memdup(arena, &each, sizeof(each));
    }
    return plan;
}

static void add_place(struct lattice__arena *arena, const struct lattice__node *node, PB(Gpu) *view)
{
    PB(NodeAttributes) attributes = lattice__node_attributes(node);
    view->node = (char *)node->name;
    view->type = attributes.gpu_type;
    view->simulated = attributes.gpus_simulated;
    view->allocations =
        lattice__arena_calloc(arena, lattice__count_items(&node->occupants), sizeof(uint64_t));
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        if (view->allocations && lattice__occupant_has_gpu(occupant, view->index))
            view->allocations[view->n_allocations++] = occupant->is.job;
    }
}

PB(Gpu) lattice__gpu_view(struct lattice__trusting *trusting, struct lattice__arena *arena,
                          const struct lattice__card *card, uint64_t now_ms)
{
    const struct lattice__watched *watched = lattice__watched_find(trusting, card->uuid);
    const lattice_belief *belief = lattice_trust_get_belief(trusting->engine, watched->gpu, now_ms);
    PB(Gpu) view = PB_INIT(GPU);
    view.id = lattice__arena_strdup(arena, lattice__card_label(card).text);
    view.uuid = (char *)card->uuid;
    view.index = card->index;
    view.state = lattice__card_state(card);
    view.awaiting_approval = (PB(TrustState))belief->awaited_state;
    view.score = belief->score;
    view.alpha = belief->alpha;
    view.beta = belief->beta;
    view.strikes = belief->strikes;
    view.since_time_ms = belief->since_ms;
    view.last_probe_time_ms = belief->last_result_ms;
    if (card->belief) {
        view.reason = card->belief->reason;
        view.onset_time_ms = card->belief->onset_ms;
    }
    if (watched->report) {
        view.readings = watched->report->readings;
        view.unprobed_reason = watched->report->unprobed_reason;
    }
    if (watched->anomalies)
        view.anomaly_count = watched->anomalies->count;
    if (card->is_present)
        add_place(arena, lattice__state_node(trusting->state, card->node), &view);
    return view;
}

static char *account_of(struct lattice__trusting *trusting, struct lattice__arena *arena,
                        lattice_gpu gpu, uint64_t now_ms)
{
    OWNED(lattice_free) char *text = NULL;
    arena->failed |=
        lattice_trust_dup_account(trusting->engine, gpu, now_ms, &text, NULL) != LATTICE_OK;
    return text ? lattice__arena_strdup(arena, text) : NULL;
}

static void add_orders(struct lattice__trusting *trusting, struct lattice__arena *arena,
                       const struct lattice__watched *watched, PB(Gpu) *view)
{
    size_t count = 0;
    PB(ProbeOrder) **orders = orders_of(trusting, arena, watched, &count);
    view->orders = lattice__arena_calloc(arena, count, sizeof(void *));
    for (size_t i = 0; i < count && !arena->failed; i++) {
        PB(AwaitedRuns) each = PB_INIT(AWAITED_RUNS);
        each.purpose = orders[i]->purpose;
        each.probe = orders[i]->probe;
        each.runs = orders[i]->runs;
        if (orders[i]->seed)
            each.seed = lattice__arena_format(arena, "%" PRIu64, orders[i]->seed);
        view->orders[view->n_orders++] = lattice__arena_memdup(arena, &each, sizeof(each));
    }
}

static void add_units(struct lattice__trusting *trusting, struct lattice__arena *arena,
                      lattice_gpu gpu, uint64_t now_ms, PB(Gpu) *view)
{
    const lattice_unit_belief *units;
    size_t count = lattice_trust_get_units(trusting->engine, gpu, now_ms, &units);
    view->units = lattice__arena_calloc(arena, count, sizeof(void *));
    for (size_t i = 0; view->units && i < count; i++) {
        PB(UnitBelief) each = PB_INIT(UNIT_BELIEF);
        each.probe = (PB(Probe))units[i].probe;
        each.sm = units[i].unit;
        each.strikes = units[i].strikes;
        each.last_strike_time_ms = units[i].last_strike_ms;
        each.score = units[i].score;
        view->units[view->n_units++] = lattice__arena_memdup(arena, &each, sizeof(each));
    }
}

static void add_peers(struct lattice__trusting *trusting, struct lattice__arena *arena,
                      lattice_gpu gpu, PB(Gpu) *view)
{
    const lattice_trust_peer *peers;
    size_t count = lattice_trust_get_peers(trusting->engine, gpu, &peers);
    view->peers = lattice__arena_calloc(arena, count, sizeof(void *));
    for (size_t i = 0; view->peers && i < count; i++) {
        PB(TrustPeer) each = PB_INIT(TRUST_PEER);
        each.id = lattice__arena_strdup(
            arena, lattice__card_label(lattice__watched_at(trusting, peers[i].gpu)->card).text);
        each.agreed = peers[i].agreed;
        each.disagreed = peers[i].disagreed;
        view->peers[view->n_peers++] = lattice__arena_memdup(arena, &each, sizeof(each));
    }
}

void lattice__gpu_view_add_details(struct lattice__trusting *trusting, struct lattice__arena *arena,
                                   PB(Gpu) *view, uint64_t now_ms)
{
    const struct lattice__watched *watched = lattice__watched_find(trusting, view->uuid);
    if (watched->report) {
        view->fingerprint = watched->report->fingerprint;
        view->probes = watched->report->totals;
        view->n_probes = watched->report->n_totals;
    }
    view->account = account_of(trusting, arena, watched->gpu, now_ms);
    add_orders(trusting, arena, watched, view);
    add_units(trusting, arena, watched->gpu, now_ms, view);
    add_peers(trusting, arena, watched->gpu, view);
}

PB(TrustStatus) lattice__trust_view(struct lattice__trusting *trusting,
                                    struct lattice__arena *arena, uint64_t now_ms)
{
    PB(TrustStatus) view = PB_INIT(TRUST_STATUS);
    uint64_t *const counts[] = { &view.healthy, &view.suspect, &view.quarantined, &view.deep_test,
                                 &view.condemned };
    for (size_t i = 0; i < trusting->watched_count; i++) {
        const struct lattice__watched *watched = trusting->watched[i];
        if (!watched->card->is_present)
            continue;
        ++*counts[lattice__card_state(watched->card) - 1];
        view.awaiting_approval +=
            lattice_trust_get_belief(trusting->engine, watched->gpu, now_ms)->awaited_state != 0;
    }
    LIST_FOR_EACH (node, &trusting->state->records->nodes, struct lattice__node, link) {
        PB(NodeAttributes) attributes = lattice__node_attributes(node);
        view.untracked +=
            attributes.gpu_count - LESSER(attributes.gpu_count, attributes.n_gpu_uuids);
    }
    view.stopped_probes = lattice__arena_calloc(arena, LATTICE_PROBE_COUNT, sizeof(PB(Probe)));
    for (int probe = 1; view.stopped_probes && probe <= LATTICE_PROBE_COUNT; probe++) {
        if (lattice_trust_is_probe_stopped(trusting->engine, (lattice_probe)probe))
            view.stopped_probes[view.n_stopped_probes++] = (PB(Probe))probe;
    }
    view.account = account_of(trusting, arena, 0, now_ms);
    return view;
}

PB(Round) lattice__round_view(const lattice_state *state, struct lattice__arena *arena,
                              const struct lattice__dag *dag)
{
    PB(Dag) jobs = lattice__dag_view(arena, state, dag);
    PB(Round) view = PB_INIT(ROUND);
    view.id = jobs.id;
    view.vote = dag->round->vote;
    view.ballots = lattice__arena_calloc(arena, LATTICE__ROUND_SIZE, sizeof(void *));
    for (size_t i = 0; i < LATTICE__ROUND_SIZE && !arena->failed; i++) {
        PB(Ballot) ballot = PB_INIT(BALLOT);
        ballot.gpu = jobs.allocations[i]->name;
        ballot.uuid = dag->round->uuids[i];
        ballot.allocation = jobs.allocations[i]->id;
        ballot.state = jobs.allocations[i]->state;
        ballot.digest = dag->round->digests[i];
        view.ballots[view.n_ballots++] = lattice__arena_memdup(arena, &ballot, sizeof(ballot));
        if (i == lattice__round_dissenter(dag->round))
            view.dissenter = ballot.gpu;
    }
    return view;
}
