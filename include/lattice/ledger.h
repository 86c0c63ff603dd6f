/* An append-only log that can prove what it holds: one Merkle tree as in RFC 6962, with heads
 * signed by Ed25519. Entries are numbered from 0. */
#ifndef LATTICE_LEDGER_H
#define LATTICE_LEDGER_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The layouts of these structs never change. */

typedef struct lattice_hash {
    uint8_t bytes[32];
} lattice_hash;

typedef struct lattice_proof {
    size_t count;
    lattice_hash hashes[65];
} lattice_proof;

typedef struct lattice_public_key {
    uint8_t bytes[32];
} lattice_public_key;

/** A secret. Store these bytes where only the signer can read them. */
typedef struct lattice_signing_key {
    uint8_t seed[32];
} lattice_signing_key;

/** A signed statement that a ledger held exactly these entries. Keep it away from the ledger. */
typedef struct lattice_ledger_head {
    lattice_public_key ledger; /**< A ledger is known by its first key. */
    uint64_t size;
    uint64_t time_ms;
    lattice_hash root;
    lattice_public_key signer;
    uint8_t signature[64];
} lattice_ledger_head;

/** An entry in which one key hands a ledger over to the next. */
typedef struct lattice_ledger_rotation {
    uint8_t bytes[152];
} lattice_ledger_rotation;

typedef struct lattice_ledger_entry {
    const void *data;
    size_t size;
} lattice_ledger_entry;

/* Checking. These need no ledger, and are safe in any thread. Those that return a status fail with
 * CORRUPT for what does not hold. */

/** The leaf hash of an entry. @since 0.1 */
lattice_hash lattice_ledger_hash_entry(const void *data, size_t size);
/** Whether entry `number` of the tree of `size` entries with this `root` has the hash `leaf`.
 *  @since 0.1 */
lattice_status lattice_ledger_check_inclusion(uint64_t number, const lattice_hash *leaf,
                                              uint64_t size, const lattice_hash *root,
                                              const lattice_proof *proof, lattice_error *error);
/** Whether the newer tree starts with all of the older, which must not be empty. @since 0.1 */
lattice_status lattice_ledger_check_consistency(uint64_t old_size, const lattice_hash *old_root,
                                                uint64_t new_size, const lattice_hash *new_root,
                                                const lattice_proof *proof, lattice_error *error);
/** Whether `head` is of the ledger whose first key is `ledger`, and signed by the key that was in
 *  force at its size. `rotations` are the ledger's, from the first on; one that is withheld lets an
 *  old key pass. @since 0.1 */
lattice_status lattice_ledger_check_head(const lattice_ledger_head *head,
                                         const lattice_public_key *ledger,
                                         const lattice_ledger_rotation *rotations, size_t count,
                                         lattice_error *error);

/** Gives a few lines of text, for lattice_free(). @since 0.1 */
lattice_status lattice_ledger_head_dup_text(const lattice_ledger_head *head, char **text,
                                            lattice_error *error);
/** The inverse. It does not check the signature. Fails with INVALID. @since 0.1 */
lattice_status lattice_ledger_head_parse(const char *text, lattice_ledger_head *head,
                                         lattice_error *error);

/** Fails with SYSTEM if there is no randomness. @since 0.1 */
lattice_status lattice_signing_key_generate(lattice_signing_key *key, lattice_error *error);
/** @since 0.1 */
lattice_public_key lattice_signing_key_get_public(const lattice_signing_key *key);

/* Keeping one. */

/** Use a handle from one thread at a time. Its calls wait for the disk. */
typedef struct lattice_ledger lattice_ledger;

typedef struct lattice_ledger_options {
    size_t size;           /**< Set to sizeof(lattice_ledger_options). */
    const char *directory; /**< One handle at a time may use it. */
    /** Makes the ledger if there is none, and must match if there is. NULL opens any that exists.
     */
    const lattice_public_key *first_key;
    uint64_t
        segment_bytes; /**< Entries are pruned in files of about this size; 0 selects 16 MiB. */
    lattice_log_fn log;
    void *log_userdata;
} lattice_ledger_options;

/** Drops a last batch that a crash tore, and logs that. It reads only the newest entries; damage
 *  among them fails with CORRUPT, naming the entry and changing nothing. Also fails with NOT_FOUND,
 *  EXISTS if the directory is in use, INVALID, UNSUPPORTED, SYSTEM or NOMEM. @since 0.1 */
lattice_status lattice_ledger_new(const lattice_ledger_options *options, lattice_ledger **out,
                                  lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_ledger_free(lattice_ledger *ledger);

/** How many entries it has had, pruned ones included. @since 0.1 */
uint64_t lattice_ledger_get_size(const lattice_ledger *ledger);
/** The number of the first entry that has not been pruned. @since 0.1 */
uint64_t lattice_ledger_get_first_kept(const lattice_ledger *ledger);
/** Lends all of its rotations, oldest first, until the next append. @since 0.1 */
const lattice_ledger_rotation *lattice_ledger_get_rotations(const lattice_ledger *ledger,
                                                            size_t *count);

/** Returns once all of the entries are on disk; through a failure or a crash, it keeps all or none.
 *  Fails with LIMIT past 256 MiB, with INVALID for a rotation that is not the valid next one, and
 *  with SYSTEM or NOMEM. @since 0.1 */
lattice_status lattice_ledger_append(lattice_ledger *ledger, const lattice_ledger_entry *entries,
                                     size_t count, lattice_error *error);
/** Copies an entry, after checking it against the tree. Release `*data` with lattice_free(). Fails
 *  with NOT_FOUND if it is beyond the end or pruned, and with CORRUPT. @since 0.1 */
lattice_status lattice_ledger_dup_entry(lattice_ledger *ledger, uint64_t number, void **data,
                                        size_t *size, lattice_error *error);

/* These three work for any earlier size too, and for pruned entries. They fail with INVALID for a
 * number or a size out of range. */

/** @since 0.1 */
lattice_status lattice_ledger_read_root(lattice_ledger *ledger, uint64_t size, lattice_hash *root,
                                        lattice_error *error);
/** @since 0.1 */
lattice_status lattice_ledger_prove_inclusion(lattice_ledger *ledger, uint64_t number,
                                              uint64_t size, lattice_proof *proof,
                                              lattice_error *error);
/** @since 0.1 */
lattice_status lattice_ledger_prove_consistency(lattice_ledger *ledger, uint64_t old_size,
                                                uint64_t new_size, lattice_proof *proof,
                                                lattice_error *error);

/** Signs the ledger as it is now. Fails with DENIED unless `key` is the one in force. @since 0.1 */
lattice_status lattice_ledger_sign_head(const lattice_ledger *ledger,
                                        const lattice_signing_key *key, uint64_t time_ms,
                                        lattice_ledger_head *head, lattice_error *error);
/** Makes the entry that hands over from `key` to `next`. It takes effect when it is appended, to
 *  this ledger or to a replica, and is valid only as the very next entry. Fails with DENIED unless
 *  `key` is the one in force. @since 0.1 */
lattice_status lattice_ledger_sign_rotation(const lattice_ledger *ledger,
                                            const lattice_signing_key *key,
                                            const lattice_public_key *next,
                                            lattice_ledger_rotation *rotation,
                                            lattice_error *error);

/** Deletes the files that hold only entries before `before`, but never the newest. Hashes and
 *  rotations are kept. @since 0.1 */
lattice_status lattice_ledger_prune(lattice_ledger *ledger, uint64_t before, lattice_error *error);

/** Its layout never changes. */
typedef struct lattice_ledger_report {
    uint64_t size, first_kept;
    uint64_t damaged_entry; /**< The first, or UINT64_MAX if no one entry can be blamed. */
    lattice_hash root;
} lattice_ledger_report;

/** Checks every entry, hash and rotation in a directory, and that it still holds what `head`
 * vouches for. Without a head (NULL), a ledger that was cut short or rewritten throughout passes.
 * It writes nothing, and may run in another thread or process beside appends, though not beside
 * pruning. Fails with CORRUPT, and then sets only `damaged_entry`. `report` may be NULL. @since 0.1
 */
lattice_status lattice_ledger_verify(const char *directory, const lattice_ledger_head *head,
                                     lattice_ledger_report *report, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
