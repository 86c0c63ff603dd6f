/* Decides which mails jobs get. The ledger says how each attempt ended, and the state what runs. A
 * start that the state no longer shows is told from the ledger too. Times are by the wall clock. */
#ifndef LATTICE_CORE_ALERT_JOB_MAIL_H
#define LATTICE_CORE_ALERT_JOB_MAIL_H

#include "core/alert/postbag.h"
#include "core/state/model.h"

/* Set the first two members, and zero the rest. */
struct lattice__job_mail {
    const struct lattice__mail_rules *rules;
    const lattice_state *state;
    struct lattice__postbag bag;
    struct lattice__list followed;
    struct lattice__map followed_by_key;
    uint64_t look_ms; /* When some running job may be due a mail. */
};

void lattice__job_mail_clear(struct lattice__job_mail *mail);

/* The job has started, or its time limit may have changed. */
void lattice__job_mail_follow(struct lattice__job_mail *mail,
                              const struct lattice__allocation *job);
/* Only while the bag is not full. */
void lattice__job_mail_take_record(struct lattice__job_mail *mail, const PB(LedgerRecord) *record);
/* Writes what running jobs are due. `position` is how much of the ledger it has been given. */
void lattice__job_mail_step(struct lattice__job_mail *mail, uint64_t position, uint64_t time_ms);

void lattice__job_mail_save(const struct lattice__job_mail *mail, struct lattice__buffer *bytes);
/* Without bytes, it starts from the state as it is, and sends nothing about what has happened.
 * Fails with CORRUPT, UNSUPPORTED or NOMEM. */
lattice_status lattice__job_mail_restore(struct lattice__job_mail *mail, ProtobufCBinaryData bytes,
                                         lattice_error *error);

#endif
