/* Makes a job's receipt from the index and the ledger. */
#ifndef LATTICE_SYSTEM_HISTORY_RECEIPT_H
#define LATTICE_SYSTEM_HISTORY_RECEIPT_H

#include "core/receipt/facts.h"
#include "system/history/index.h"

/* dossier.c. Gives `receipt` the entries among the first `entry_count` that bear on the job. */
lattice_status lattice__dossier_gather(sqlite3 *index, uint64_t job, uint64_t entry_count,
                                       struct lattice__arena *arena, PB(Receipt) *receipt,
                                       lattice_error *error);
/* Adds their proofs, the head and the rotations. */
lattice_status lattice__dossier_prove(lattice_ledger *ledger, const lattice_ledger_head *head,
                                      struct lattice__arena *arena, PB(Receipt) *receipt,
                                      lattice_error *error);

/* receipt.c. Signs it as it is, with the key that signed its head. */
lattice_status lattice__receipt_sign(struct lattice__arena *arena, PB(Receipt) *receipt,
                                     const lattice_signing_key *key, lattice_error *error);

#endif
