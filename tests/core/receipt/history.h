/* A state with the nodes n1 (cards a and b) and n2 (c and d), and its ledger and index on disk. */
#ifndef LATTICE_TESTS_CORE_RECEIPT_HISTORY_H
#define LATTICE_TESTS_CORE_RECEIPT_HISTORY_H

#include "../state/fixture.h"

#include "core/state/model.h"
#include "system/history/receipt.h"
#include "system/history/trace.h"

extern lattice_state *state;
extern lattice_ledger *ledger;
extern sqlite3 *history;
extern lattice_signing_key key;
extern lattice_public_key first_key;
extern struct lattice__arena arena;

void set_up(void);
void tear_down(void);
/* Stores and indexes the state's new entries. */
void catch_up(void);
/* Job 1 runs on n2 from 100, and on n1 too from 200 to 300. The second cancels it at 400. */
void run_resized(void);
void end_resized(void);

#endif
