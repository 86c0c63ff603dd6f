/* Triple redundancy: canaries, which are probes that the leader orders, and rounds of jobs. A
 * canary is not replicated, and a new leader starts its own. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/control/trusting.h"

enum {
    CANARY_TIMEOUT_MS = 60000,
    CARDS_PER_CANARY = 100,
};

/* Clear of the ids of the engine's own orders. */
#define FIRST_CANARY_ID (UINT64_C(1) << 52)

static void replan(const struct lattice__trusting *trusting, const struct lattice__watched *watched)
{
    trusting->replan(watched->card->node, trusting->proposer.userdata);
}

static lattice_status start_canary(struct lattice__trusting *trusting, lattice_triple triple,
                                   lattice_error *error)
{
    /* No host can work out the first two's bits, so they gain most from a vote. */
    static const PB(Probe) probes[] = { PB_ENUM(PROBE, TENSOR), PB_ENUM(PROBE, TRANSCENDENTAL),
                                        PB_ENUM(PROBE, FMA) };
    struct lattice__canary *canary = lattice__calloc(1, sizeof(*canary));
    if (!canary)
        return lattice__fail_nomem(error);
    *canary = (struct lattice__canary){ .order = PB_INIT(PROBE_ORDER),
                                        .triple = triple,
                                        .deadline_ms = trusting->now_ms + CANARY_TIMEOUT_MS };
    canary->order.id = FIRST_CANARY_ID + trusting->now_ms + trusting->canary_count;
    canary->order.purpose = PB_ENUM(PURPOSE, VOTE);
    canary->order.probe = probes[trusting->canary_count++ % ARRAY_LENGTH(probes)];
    canary->order.seed = canary->order.id * UINT64_C(0x9e3779b97f4a7c15);
    canary->order.runs = 1;
    lattice__list_append(&trusting->canaries, &canary->link);
    for (size_t i = 0; i < LATTICE__ROUND_SIZE; i++) {
        struct lattice__watched *watched = lattice__watched_at(trusting, triple.gpus[i]);
        watched->canary = canary;
        lattice_trust_set_use(trusting->engine, watched->gpu, LATTICE_GPU_BUSY);
        replan(trusting, watched);
    }
    return LATTICE_OK;
}

static uint64_t next_canaries_ms(const struct lattice__trusting *trusting)
{
    const struct lattice__config *config = &trusting->state->records->config;
    return config->probes.is_enabled && config->trust.round_interval_ms
               ? trusting->last_canaries_ms + config->trust.round_interval_ms
               : LATTICE__NO_DEADLINE;
}

static lattice_status start_canaries(struct lattice__trusting *trusting, lattice_error *error)
{
    trusting->last_canaries_ms = trusting->now_ms;
    lattice__trusting_note_all_use(trusting);
    lattice_triple triple;
    for (size_t i = 0; i <= trusting->watched_count / CARDS_PER_CANARY &&
                       lattice_trust_choose_triple(trusting->engine, 0, trusting->now_ms, &triple,
                                                   NULL) == LATTICE_OK;
         i++)
        TRY(start_canary(trusting, triple, error));
    return LATTICE_OK;
}

void lattice__voting_on_answer(struct lattice__watched *watched, const PB(Finding) *finding)
{
    struct lattice__canary *canary = watched->canary;
    for (size_t i = 0; canary && canary->order.id == finding->order && i < LATTICE__ROUND_SIZE;
         i++) {
        if (canary->triple.gpus[i] != watched->gpu)
            continue;
        canary->has_answered[i] = true;
        if (finding->outcome == PB_ENUM(PROBE_OUTCOME, PASSED) ||
            finding->outcome == PB_ENUM(PROBE_OUTCOME, MISMATCH))
            snprintf(canary->digests[i], sizeof(canary->digests[i]), "%016" PRIx64,
                     finding->digest);
    }
}

static bool is_complete(const struct lattice__canary *canary)
{
    return canary->has_answered[0] && canary->has_answered[1] && canary->has_answered[2];
}

static lattice_status end_canary(struct lattice__trusting *trusting, struct lattice__canary *canary,
                                 lattice_error *error)
{
    OWNED(lattice_free) struct lattice__canary *ended = canary;
    lattice__list_remove(&ended->link);
    lattice_trust_round round = { sizeof(round), ended->triple, ended->order.probe,
                                  .time_ms = trusting->now_ms };
    for (size_t i = 0; i < LATTICE__ROUND_SIZE; i++) {
        struct lattice__watched *watched = lattice__watched_at(trusting, ended->triple.gpus[i]);
        watched->canary = NULL;
        lattice__list_append(&trusting->urgent, &watched->urgent_link);
        round.digests[i] = ended->digests[i];
    }
    /* A job has come first, which is no news. */
    if (!is_complete(ended))
        return LATTICE_OK;
    return lattice_trust_add_round(trusting->engine, &round, &(lattice_vote){ 0 },
                                   &(lattice_gpu){ 0 }, error);
}

size_t lattice__round_dissenter(const struct lattice__round *round)
{
    size_t i = 0;
    while (i < LATTICE__ROUND_SIZE &&
           (round->vote != PB_ENUM(VOTE, DISSENT) ||
            strcmp(round->digests[(i + 1) % 3], round->digests[(i + 2) % 3]) != 0))
        i++;
    return i;
}

static lattice_status count_round(struct lattice__trusting *trusting,
                                  const struct lattice__dag *dag, lattice_error *error)
{
    static const char *const outcomes[] = { "", "agreed", "had a dissent", "was inconclusive" };
    lattice_trust_round round = { sizeof(round), .time_ms = trusting->now_ms,
                                  .is_untrusted = !dag->round->is_trusted };
    OWNED(lattice__buffer_clear) struct lattice__buffer ballots = { 0 };
    for (size_t i = 0; i < LATTICE__ROUND_SIZE; i++) {
        struct lattice__watched *watched = lattice__watched_find(trusting, dag->round->uuids[i]);
        if (!watched)
            return LATTICE_OK;
        lattice__list_append(&trusting->urgent, &watched->urgent_link);
        round.triple.gpus[i] = watched->gpu;
        round.digests[i] = dag->round->digests[i];
        lattice__buffer_format(&ballots, "%s%s gave %s", i ? ", " : "",
                               lattice__card_label(watched->card).text,
                               *round.digests[i] ? round.digests[i] : "nothing");
    }
    lattice_vote vote;
    TRY(lattice_trust_add_round(trusting->engine, &round, &vote, &(lattice_gpu){ 0 }, error));

    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__buffer_format(&text, "round %" PRIu64 " of %s %s: %s", dag->is->id, dag->is->user,
                           outcomes[vote], lattice__text_field(ballots.data));
    if (ballots.failed || text.failed ||
        !lattice__map_put(&trusting->counted_rounds, dag->is->id, trusting))
        return lattice__fail_nomem(error);
    PB(TrustEvent) event = lattice__trust_event_of(
        lattice__watched_at(trusting, round.triple.gpus[0]), "GpuRound", text.data);
    PB(TrustUpdate) update = PB_INIT(TRUST_UPDATE);
    update.round = dag->is->id;
    update.vote = (PB(Vote))vote;
    update.events = (PB(TrustEvent) *[]){ &event };
    update.n_events = 1;
    return lattice__trusting_propose(trusting, update, error);
}

static lattice_status count_rounds(struct lattice__trusting *trusting, lattice_error *error)
{
    trusting->may_have_rounds = false;
    LIST_FOR_EACH (dag, &trusting->state->records->dags, struct lattice__dag, link) {
        if (dag->round && dag->round->vote)
            lattice__map_remove(&trusting->counted_rounds, dag->is->id);
        else if (dag->round && !dag->live_jobs &&
                 !lattice__map_get(&trusting->counted_rounds, dag->is->id))
            TRY(count_round(trusting, dag, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__voting_step(struct lattice__trusting *trusting, lattice_error *error)
{
    LIST_FOR_EACH (canary, &trusting->canaries, struct lattice__canary, link) {
        if (is_complete(canary) || canary->deadline_ms <= trusting->now_ms)
            TRY(end_canary(trusting, canary, error));
    }
    if (next_canaries_ms(trusting) <= trusting->now_ms)
        TRY(start_canaries(trusting, error));
    return trusting->may_have_rounds ? count_rounds(trusting, error) : LATTICE_OK;
}

uint64_t lattice__voting_get_deadline_ms(const struct lattice__trusting *trusting)
{
    const struct lattice__canary *oldest =
        LIST_FIRST(&trusting->canaries, struct lattice__canary, link);
    uint64_t next_ms = next_canaries_ms(trusting);
    return oldest ? LESSER(oldest->deadline_ms, next_ms) : next_ms;
}

void lattice__voting_close(struct lattice__trusting *trusting)
{
    LIST_FOR_EACH (canary, &trusting->canaries, struct lattice__canary, link)
        lattice_free(canary);
    lattice__map_clear(&trusting->counted_rounds);
}
