/* An entry of the ledger as an audit shows it. */
#ifndef LATTICE_CORE_STATE_AUDIT_H
#define LATTICE_CORE_STATE_AUDIT_H

#include "core/message/message.h"

/* Who did what, to which job and nodes. It borrows from the record. */
struct lattice__deed {
    const char *user, *action;
    uint32_t uid;
    uint64_t job;
    char *const *nodes;
    size_t node_count;
};

struct lattice__deed lattice__deed_of(const PB(LedgerRecord) *record);
/* It borrows from the record and from `arena`, and must not be used if `arena->failed` is set. */
PB(AuditRecord) lattice__audit_view(struct lattice__arena *arena, uint64_t entry,
                                    const PB(LedgerRecord) *record);

#endif
