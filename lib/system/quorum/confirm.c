/* A leader that was cut off may not know it yet. Before a read it asks a majority whether any has
 * seen a later term; reads that come together share one round. */
#include "system/quorum/member.h"
#include "system/quorum/peer_message.h"

struct confirmation {
    struct lattice__list link;
    uint64_t ping;
    lattice_verdict_fn done;
    void *userdata;
};

lattice_status lattice_quorum_confirm(lattice_quorum *quorum, lattice_verdict_fn done,
                                      void *userdata, lattice_error *error)
{
    if (!done)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "done is NULL");
    TRY(lattice__replica_check_lead(&quorum->replica, error));
    struct confirmation *confirmation = lattice__calloc(1, sizeof(*confirmation));
    if (!confirmation)
        return lattice__fail_nomem(error);
    *confirmation = (struct confirmation){ .ping = quorum->sent_ping + 1, done, userdata };
    lattice__list_append(&quorum->confirmations, &confirmation->link);
    lattice__task_defer(&quorum->step, quorum->loop);
    return LATTICE_OK;
}

static bool is_voter(const lattice_quorum *quorum, const struct lattice__peer_record *peer)
{
    return peer->current &&
           lattice__replica_rank(&quorum->replica, peer->current->status->raft_id) ==
               LATTICE__RANK_VOTER;
}

static bool is_answered(const lattice_quorum *quorum, uint64_t ping)
{
    size_t count = 1;
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link)
        count += is_voter(quorum, peer) && peer->answered_ping >= ping;
    return count > lattice__voter_count(quorum) / 2;
}

void lattice__confirm_step(lattice_quorum *quorum, bool may_repeat)
{
    lattice_verdict verdict = { 0 };
    struct confirmation *first;
    while ((first = LIST_FIRST(&quorum->confirmations, struct confirmation, link)) &&
           (lattice__replica_check_lead(&quorum->replica, &verdict.refusal) != LATTICE_OK ||
            is_answered(quorum, first->ping))) {
        lattice__list_remove(&first->link);
        first->done(&verdict, first->userdata);
        lattice_free(first);
    }
    if (!first || (first->ping <= quorum->sent_ping && !may_repeat))
        return;
    quorum->sent_ping++;
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        if (is_voter(quorum, peer))
            lattice__peer_link_write(peer->current, &PB_TO_PEER(PING, .ping = quorum->sent_ping));
    }
}
