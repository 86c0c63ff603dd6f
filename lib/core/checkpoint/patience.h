/* How long a node waits for a checkpoint that it has asked a job for. */
#ifndef LATTICE_CORE_CHECKPOINT_PATIENCE_H
#define LATTICE_CORE_CHECKPOINT_PATIENCE_H

#include "core/message/message.h"
#include "lattice/v1/steward.pb-c.h"

/* Leave out any time in which the storage was away. */
void lattice__patience_spend(PB(StewardRequest) *request, uint64_t elapsed_ms);
/* 0 once it has timed out. A job that has responded gets half as long again. */
uint64_t lattice__patience_left_ms(const PB(StewardRequest) *request,
                                   const PB(CheckpointOrder) *order);

uint64_t lattice__patience_deferrable_ms(const PB(StewardRequest) *request,
                                         const PB(CheckpointOrder) *order);
/* Stops the clock from now on, for as much of `wanted_ms` as is allowed, and returns that. */
uint64_t lattice__patience_defer(PB(StewardRequest) *request, const PB(CheckpointOrder) *order,
                                 uint64_t wanted_ms);

/* Each checkpoint is an entry of the ledger, so unasked ones get a burst and then one a second.
 * `paid_ms` starts at 0. */
bool lattice__pace_allows(uint64_t paid_ms, uint64_t now_ms);
void lattice__pace_charge(uint64_t *paid_ms, uint64_t now_ms);

#endif
