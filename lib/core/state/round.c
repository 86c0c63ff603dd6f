/* A round keeps the digests of its jobs, which may leave the state before the leader counts them.
 */
#include <stdio.h>
#include <string.h>

#include "core/state/apply.h"

lattice_status lattice__round_new(const PB(DagSubmission) *submission, struct lattice__round **out,
                                  lattice_error *error)
{
    bool has_replay = false;
    for (size_t i = 0; i < submission->n_allocations; i++)
        has_replay |= *submission->allocations[i]->replay_gpu != '\0';
    if (!has_replay)
        return LATTICE_OK;
    OWNED(lattice_free) struct lattice__round *round = lattice__calloc(1, sizeof(*round));
    if (!round)
        return lattice__fail_nomem(error);
    round->is_trusted = submission->trusted;
    for (size_t i = 0; i < submission->n_allocations; i++) {
        const PB(Submission) *each = submission->allocations[i];
        if (submission->n_allocations != LATTICE__ROUND_SIZE || !each->spec ||
            each->spec->task_group)
            return lattice__fail(error, LATTICE_ERR_INVALID, "", "a round is three single jobs");
        TRY(lattice__name_check("GPU", each->replay_gpu, error));
        for (size_t j = 0; j < i; j++) {
            if (strcmp(round->uuids[j], each->replay_gpu) == 0)
                return lattice__fail(error, LATTICE_ERR_INVALID, "", "GPU %s would vote twice",
                                     each->replay_gpu);
        }
        snprintf(round->uuids[i], sizeof(round->uuids[i]), "%s", each->replay_gpu);
    }
    *out = MOVE(round);
    return LATTICE_OK;
}

void lattice__round_note_digest(lattice_state *state, const struct lattice__allocation *job,
                                const char *digest)
{
    const struct lattice__dag *dag =
        lattice__map_get(&state->records->dags_by_id, job->submission->dag_id);
    uint64_t place = job->id - job->submission->dag_id - 1;
    /* Cut short, two that differ could agree. */
    if (dag && dag->round && place < LATTICE__ROUND_SIZE &&
        strlen(digest) <= LATTICE__LONGEST_DIGEST &&
        lattice__name_check("digest", digest, NULL) == LATTICE_OK)
        snprintf(dag->round->digests[place], sizeof(dag->round->digests[place]), "%.*s",
                 LATTICE__LONGEST_DIGEST, digest);
}

PB(StoredRound) lattice__round_store(const struct lattice__dag *dag,
                                     char *texts[2 * LATTICE__ROUND_SIZE])
{
    PB(StoredRound) stored = PB_INIT(STORED_ROUND);
    stored.dag = dag->is->id;
    stored.trusted = dag->round->is_trusted;
    stored.vote = dag->round->vote;
    stored.uuids = texts;
    stored.digests = texts + LATTICE__ROUND_SIZE;
    stored.n_uuids = stored.n_digests = LATTICE__ROUND_SIZE;
    for (size_t i = 0; i < LATTICE__ROUND_SIZE; i++) {
        stored.uuids[i] = dag->round->uuids[i];
        stored.digests[i] = dag->round->digests[i];
    }
    return stored;
}

lattice_status lattice__round_restore(lattice_state *state, const PB(StoredRound) *stored,
                                      lattice_error *error)
{
    struct lattice__dag *dag = lattice__map_get(&state->records->dags_by_id, stored->dag);
    if (!dag || dag->round || dag->is->n_allocations != LATTICE__ROUND_SIZE ||
        stored->n_uuids != LATTICE__ROUND_SIZE || stored->n_digests != LATTICE__ROUND_SIZE)
        return LATTICE_ERR_CORRUPT;
    struct lattice__round *round = dag->round = lattice__calloc(1, sizeof(*round));
    if (!round)
        return lattice__fail_nomem(error);
    round->is_trusted = stored->trusted;
    round->vote = stored->vote;
    for (size_t i = 0; i < LATTICE__ROUND_SIZE; i++) {
        TRY(lattice__name_check("GPU", stored->uuids[i], error));
        if (*stored->digests[i])
            TRY(lattice__name_check("digest", stored->digests[i], error));
        snprintf(round->uuids[i], sizeof(round->uuids[i]), "%s", stored->uuids[i]);
        snprintf(round->digests[i], sizeof(round->digests[i]), "%.*s", LATTICE__LONGEST_DIGEST,
                 stored->digests[i]);
    }
    return LATTICE_OK;
}
