/* A ledger in the scratch directory, whose entry N is the text "entry N". */
#ifndef LATTICE_TESTS_SYSTEM_LEDGER_FIXTURE_H
#define LATTICE_TESTS_SYSTEM_LEDGER_FIXTURE_H

#include "../../support/test.h"

#include <lattice/ledger.h>

#include "system/os/file.h"

/* With segments this small and batches of four, each segment holds 12 entries. */
enum {
    SEGMENT_BYTES = 300
};

extern lattice_ledger *ledger;
extern lattice_signing_key key;
extern char logged[1024];

void set_up(void);
void tear_down(void);
lattice_status reopen(void);

lattice_status append_batch(size_t count);
void append_up_to(uint64_t size);
lattice_ledger_head signed_head(void);
/* Makes a new key the one in `key`. */
void rotate(void);
void assert_entry(uint64_t number);
/* Verifies the directory, which must hold `size` entries. */
void assert_sound(const lattice_ledger_head *head, uint64_t size);

#endif
