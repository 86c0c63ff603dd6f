/* A job's directory of checkpoints. All of this blocks, and is for a process of the job's user.
 *     current              what the job sees as its directory
 *     checkpoint-A-TIME    a whole one, of attempt A; it never changes
 *     attempt              the number of the latest attempt
 *     attempt-A            that attempt's exchange, and copies that are not whole yet
 *     unsealed             the last that was left in `current` and did not become a checkpoint */
#ifndef LATTICE_SYSTEM_CHECKPOINT_STORE_H
#define LATTICE_SYSTEM_CHECKPOINT_STORE_H

#include "base/arena.h"
#include "core/checkpoint/thinning.h"
#include "system/checkpoint/tree.h"

struct lattice__store {
    const char *directory;
    uint32_t attempt;
    struct lattice__path current, exchange, next, done;
    struct lattice__pulse pulse;
    bool overlooks_done; /* For now, that mark is left where it is. */
    uint64_t last_time_ms;
    struct lattice__path last_copy; /* Of `current`, as that was at this time, if it is not 0: */
    uint64_t last_copy_ns;
};

/* Touches no file. `directory` must outlive it, and `pulse` is left for the caller to set. */
void lattice__store_init(struct lattice__store *store, const char *directory, uint32_t attempt);

/* Makes it ready for the attempt to start from `resume`, or afresh if that is NULL. */
lattice_status lattice__store_prepare(struct lattice__store *store, const char *resume,
                                      lattice_error *error);
/* Whether it can be written to. */
lattice_status lattice__store_probe(const struct lattice__store *store, lattice_error *error);
/* 0 if that cannot be read. */
uint32_t lattice__store_latest_attempt(const struct lattice__store *store);
/* It changes whenever the job writes. */
uint64_t lattice__store_fingerprint(const struct lattice__store *store);

struct lattice__sealed {
    struct lattice__path path;
    uint64_t start_time_ms, time_ms, size_bytes; /* The first is 0 if it is not known. */
    uint64_t done_ns;
    char changed_name[NAME_MAX + 1]; /* Of a file that the job wrote after it was done, or "". */
};
/* Seals a checkpoint that the job has finished. Fails with NOT_FOUND if there is none. Unless the
 * job `is_known_alive`, it fails with STATE if that seems to have been killed in rewriting a file.
 * Whatever else comes of it, it is found again until it is dismissed. */
lattice_status lattice__store_seal(struct lattice__store *store, bool is_known_alive,
                                   struct lattice__sealed *sealed, lattice_error *error);
void lattice__store_dismiss(const struct lattice__store *store,
                            const struct lattice__sealed *sealed);
/* Empties `next`. */
void lattice__store_discard(const struct lattice__store *store);

/* Oldest first. Their sizes are 0 unless it `measures`. */
struct lattice__generation *lattice__store_list(const struct lattice__store *store, bool measures,
                                                struct lattice__arena *arena, size_t *count);
void lattice__store_delete(const struct lattice__store *store, const char *path);
/* Leaves any file that somebody else put there. */
lattice_status lattice__store_destroy(const struct lattice__store *store, lattice_error *error);

#endif
