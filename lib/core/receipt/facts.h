/* The readable part of a receipt. Its maker and its checker both derive it from its entries, so a
 * change to what comes out needs a new format. */
#ifndef LATTICE_CORE_RECEIPT_FACTS_H
#define LATTICE_CORE_RECEIPT_FACTS_H

#include <lattice/receipt.h>

#include "core/state/model.h"

#define LATTICE__RECEIPT_KIND "lattice-receipt "
#define LATTICE__RECEIPT_FORMAT LATTICE__RECEIPT_KIND "1"

/* Fills in a receipt that has only its entries. Fails with CORRUPT unless they tell of one job, to
 * its end. */
lattice_status lattice__receipt_derive(struct lattice__arena *arena, PB(Receipt) *receipt,
                                       lattice_claim *claim, lattice_error *error);

/* claim.c. Needs the rest of the facts. `mark` is NULL unless the job is recalled. */
lattice_claim lattice__receipt_judge(struct lattice__arena *arena, PB(Receipt) *receipt,
                                     const bool *never_started, const PB(Mark) *mark);

#endif
