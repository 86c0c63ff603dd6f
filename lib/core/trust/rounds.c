/* Counts votes, and keeps the trust graph. */
#include <inttypes.h>
#include <string.h>

#include "base/options.h"
#include "core/trust/model.h"

enum {
    /* A dissent weighs 1 for each peer that has lately outvoted the GPU, so 2 at first. */
    LIGHTEST_DISSENT = 2,
    HEAVIEST_DISSENT = 6,
};

/* Makes it the most recent. A full table gives up its oldest peer, and one that always agreed if
 * it can. */
static struct edge *edge_to(struct record *record, lattice_gpu peer)
{
    struct edge edge = { .is.gpu = peer };
    uint32_t at = 0;
    while (at < record->edge_count && record->edges[at].is.gpu != peer)
        at++;
    if (at < record->edge_count) {
        edge = record->edges[at];
    } else if (at == MOST_PEERS) {
        for (at = 0; at < MOST_PEERS && record->edges[at].is.disagreed;)
            at++;
        at %= MOST_PEERS;
    }
    if (at < record->edge_count)
        REMOVE_AT(record->edges, record->edge_count, at);
    record->edges[record->edge_count] = edge;
    return &record->edges[record->edge_count++];
}

static void connect_voters(struct gpu *const *voters, const struct gpu *dissenter, uint64_t time_ms)
{
    for (size_t i = 0; i < 3; i++) {
        for (size_t step = 1; step < 3; step++) {
            const struct gpu *peer = voters[(i + step) % 3];
            struct edge *edge = edge_to(&voters[i]->record, peer->number);
            uint32_t *count = voters[i] == dissenter || peer == dissenter ? &edge->is.disagreed
                                                                          : &edge->is.agreed;
            *count += *count < UINT32_MAX;
            if (voters[i] == dissenter) {
                edge->has_outvoted = true;
                edge->outvoted_ms = GREATER(edge->outvoted_ms, time_ms);
            }
        }
    }
}

uint32_t lattice__trust_count_accusers(const lattice_trust *trust, const struct gpu *gpu)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < gpu->record.edge_count; i++) {
        const struct edge *edge = &gpu->record.edges[i];
        count += edge->has_outvoted && is_live(trust, edge->outvoted_ms, trust->at_ms);
    }
    return count;
}

static void count_dissent(lattice_trust *trust, struct gpu *const *voters, struct gpu *gpu,
                          const lattice_trust_round *round)
{
    struct dossier *dossier = gpu->dossier;
    if (round->is_untrusted) {
        if (trust->at_ms < dossier->next_rigged_ms)
            return;
        dossier->next_rigged_ms = later_by(trust->at_ms, HOUR_MS);
        lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, gpu,
                             "dissented in a round that its author could have rigged, which only "
                             "has it probed");
        lattice__trust_follow_up(trust, gpu);
        return;
    }
    if (round->time_ms < dossier->cleared_ms)
        return;
    connect_voters(voters, gpu, round->time_ms);
    uint32_t accusers = lattice__trust_count_accusers(trust, gpu);
    if (!is_stopped(trust, round->probe))
        lattice__trust_add_weight(trust, &dossier->evidence.dissents,
                                  LESSER(GREATER(accusers, LIGHTEST_DISSENT), HEAVIEST_DISSENT),
                                  round->time_ms);
    lattice__trust_strike(
        trust, gpu,
        (struct strike){ .time_ms = round->time_ms, .probe = round->probe, .is_dissent = true });
}

static lattice_vote count_votes(const char *const *digests, size_t *dissenter)
{
    size_t pairs = 0;
    for (size_t i = 0; i < 3; i++) {
        if (strcmp(digests[(i + 1) % 3], digests[(i + 2) % 3]) == 0) {
            pairs++;
            *dissenter = i;
        }
    }
    return pairs == 3 ? LATTICE_VOTE_AGREED
           : pairs    ? LATTICE_VOTE_DISSENT
                      : LATTICE_VOTE_INCONCLUSIVE;
}

static bool has_all_answers(const lattice_trust_round *round)
{
    return round->digests[0] && *round->digests[0] && round->digests[1] && *round->digests[1] &&
           round->digests[2] && *round->digests[2];
}

lattice_status lattice_trust_add_round(lattice_trust *trust, const lattice_trust_round *round,
                                       lattice_vote *vote, lattice_gpu *dissenter,
                                       lattice_error *error)
{
    lattice_trust_round given;
    struct gpu *voters[3];
    TRY(lattice__options_copy(&given, sizeof(given), round, error));
    for (size_t i = 0; i < 3; i++) {
        TRY(lattice__trust_find(trust, given.triple.gpus[i], &voters[i], error));
        if (given.triple.gpus[i] == given.triple.gpus[(i + 1) % 3])
            return lattice__fail(error, LATTICE_ERR_INVALID, "", "GPU %s is in a round twice",
                                 voters[i]->label);
    }
    if (given.probe >= PROBE_SLOTS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no probe %" PRIu32,
                             given.probe);
    size_t odd = 0;
    bool is_complete = has_all_answers(&given);
    lattice_vote counted =
        is_complete ? count_votes(given.digests, &odd) : LATTICE_VOTE_INCONCLUSIVE;
    struct gpu *outvoted = counted == LATTICE_VOTE_DISSENT ? voters[odd] : NULL;
    TRY(lattice__trust_prepare(trust, outvoted, 1, error));

    trust->at_ms = GREATER(trust->now_ms, given.time_ms);
    if (outvoted)
        count_dissent(trust, voters, outvoted, &given);
    else if (counted == LATTICE_VOTE_AGREED)
        connect_voters(voters, NULL, given.time_ms);
    else if (is_complete && !given.is_untrusted &&
             (!given.probe || lattice__trust_may_alert(trust, given.probe)))
        lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, voters[0],
                             "and GPUs %s and %s gave three different answers, so the work may not "
                             "be deterministic",
                             voters[1]->label, voters[2]->label);
    *vote = counted;
    *dissenter = outvoted ? outvoted->number : 0;
    return LATTICE_OK;
}

size_t lattice_trust_get_peers(lattice_trust *trust, lattice_gpu gpu,
                               const lattice_trust_peer **peers)
{
    const struct gpu *known = gpu_at(trust, gpu);
    size_t count = known ? known->record.edge_count : 0;
    for (size_t i = 0; i < count; i++)
        trust->lent.peers[i] = known->record.edges[i].is;
    *peers = trust->lent.peers;
    return count;
}
