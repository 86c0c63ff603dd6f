/* Which key may sign for a ledger, and what it signs. */
#ifndef LATTICE_SYSTEM_LEDGER_KEYS_H
#define LATTICE_SYSTEM_LEDGER_KEYS_H

#include <stdbool.h>

#include <lattice/ledger.h>

struct lattice__key_chain {
    lattice_public_key first;
    lattice_ledger_rotation *rotations;
    size_t count, capacity;
};

bool lattice__key_equal(const lattice_public_key *a, const lattice_public_key *b);
/* The key for a head of this size. */
lattice_public_key lattice__key_in_force(const struct lattice__key_chain *chain, uint64_t size);

/* Whether an entry claims to be a rotation. */
bool lattice__is_rotation(lattice_ledger_entry entry);
uint64_t lattice__rotation_number(const lattice_ledger_rotation *rotation);
/* Fails with INVALID unless it is a valid next rotation, as entry `number`. */
lattice_status lattice__key_chain_add(struct lattice__key_chain *chain, lattice_ledger_entry entry,
                                      uint64_t number, lattice_error *error);

/* By its own signer, whoever that is. */
bool lattice__head_is_signed(const lattice_ledger_head *head);

/* These fail with DENIED unless `key` is in force at that size. */
lattice_status lattice__sign_rotation(const struct lattice__key_chain *chain, uint64_t size,
                                      const lattice_signing_key *key,
                                      const lattice_public_key *next,
                                      lattice_ledger_rotation *rotation, lattice_error *error);
/* Takes the size, the time and the root from `head`, and fills in the rest. */
lattice_status lattice__sign_head(const struct lattice__key_chain *chain,
                                  const lattice_signing_key *key, lattice_ledger_head *head,
                                  lattice_error *error);

#endif
