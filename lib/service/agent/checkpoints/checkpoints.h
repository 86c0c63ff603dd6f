#ifndef LATTICE_SERVICE_AGENT_CHECKPOINTS_CHECKPOINTS_H
#define LATTICE_SERVICE_AGENT_CHECKPOINTS_CHECKPOINTS_H

#include "lattice/v1/steward.pb-c.h"
#include "service/agent/agent.h"
#include "system/os/file.h"
#include "system/os/packet.h"

/* stewards.c: the agent's end of a lattice-steward. */

/* Set the first three, and zero the rest. */
struct lattice__steward_link {
    /* Takes a clone. NULL means that the steward has gone, and the link is closed. */
    void (*on_diary)(struct lattice__steward_link *link, PB(StewardDiary) *diary);
    /* Each time that nothing has come for `silence_ms`. Both may close the link, and free it. */
    void (*on_silence)(struct lattice__steward_link *link);
    uint64_t silence_ms;
    int fd;
    struct lattice__watch *watch; /* NULL while it is closed. */
    struct lattice__timer *timer;
};

lattice_status lattice__steward_link_open(struct lattice__steward_link *link,
                                          struct lattice__agent *agent, PB(StewardOrder) *order,
                                          lattice_error *error);
/* The steward then exits, as soon as its storage lets it. */
void lattice__steward_link_close(struct lattice__steward_link *link);

/* setup.c: what the job is given. */

/* On the agent's PATH. Fails with NOT_FOUND. */
lattice_status lattice__dmtcp_find(struct lattice__path *directory, lattice_error *error);
lattice_status lattice__checkpoint_page_make(const struct lattice__attempt *attempt,
                                             lattice_error *error);
void lattice__checkpoint_furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                                 PB(Setup) *setup);

/* leases.c: deletes the checkpoints of jobs that ended long enough ago. */

lattice_status lattice__leases_open(struct lattice__agent *agent, lattice_error *error);
void lattice__leases_close(struct lattice__agent *agent);
/* Before the attempt makes anything. */
lattice_status lattice__leases_add(const struct lattice__attempt *attempt, lattice_error *error);
/* An attempt of the job has left this node, so the job may be over. */
void lattice__leases_review(struct lattice__agent *agent, uint64_t allocation);
void lattice__leases_on_welcome(struct lattice__agent *agent);
void lattice__leases_on_answer(struct lattice__agent *agent, const PB(CheckpointExpiry) *answer);

#endif
