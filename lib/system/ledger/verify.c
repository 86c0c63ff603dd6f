#include <inttypes.h>

#include "system/ledger/store.h"

enum {
    PRUNED_PER_STEP = 1 << 16
};

struct audit {
    struct lattice__store store;
    struct lattice__frontier frontier;
    const lattice_ledger_head *head;
    lattice_hash root_at_head;
};

/* The inner hashes of pruned entries are computed again from their leaves. */
static lattice_status replay_pruned(struct lattice__store *store, struct lattice__run *run,
                                    lattice_error *error)
{
    uint64_t first = run->frontier.size, end = LESSER(first + PRUNED_PER_STEP, store->first_kept);
    uint64_t start = lattice__stored_hash_count(first),
             count = lattice__stored_hash_count(end) - start;
    lattice_hash *hashes = lattice__buffer_extend(&run->hashes, count * sizeof(*hashes));
    if (!hashes)
        return lattice__fail_nomem(error);
    TRY(lattice__store_read(store, store->hashes_fd, start * sizeof(*hashes), hashes,
                            run->hashes.size, error));
    while (run->frontier.size < end)
        hashes += lattice__frontier_add(&run->frontier, hashes, hashes);
    return lattice__run_compare(store, run, first, false, error);
}

/* From the run and not the file, whose newest hashes may be missing. */
static lattice_hash leaf_in(const struct lattice__run *run, uint64_t first, uint64_t number)
{
    return ((const lattice_hash *)run->hashes
                .data)[lattice__stored_hash_count(number) - lattice__stored_hash_count(first)];
}

static lattice_status take_run(struct audit *audit, const struct lattice__run *run,
                               lattice_error *error)
{
    uint64_t first = audit->frontier.size, end = run->frontier.size;
    const struct lattice__key_chain *keys = &audit->store.keys;
    for (const lattice_ledger_rotation *each = keys->rotations;
         keys->count && each < keys->rotations + keys->count; each++) {
        uint64_t number = lattice__rotation_number(each);
        if (number < first || number >= end)
            continue;
        lattice_hash claimed = lattice_ledger_hash_entry(each, sizeof(*each)),
                     leaf = leaf_in(run, first, number);
        if (!lattice__hash_equal(&claimed, &leaf))
            return lattice__store_blame(&audit->store, number,
                                        "is not the rotation that it is listed as", error);
    }
    if (audit->head && audit->head->size > first && audit->head->size <= end) {
        while (audit->frontier.size < audit->head->size) {
            lattice_hash leaf = leaf_in(run, first, audit->frontier.size),
                         stored[LATTICE__MOST_HASHES_PER_LEAF];
            lattice__frontier_add(&audit->frontier, &leaf, stored);
        }
        audit->root_at_head = lattice__frontier_root(&audit->frontier);
    }
    audit->frontier = run->frontier;
    return LATTICE_OK;
}

static lattice_status replay_all(struct audit *audit, lattice_error *error)
{
    struct lattice__store *store = &audit->store;
    audit->root_at_head = lattice__frontier_root(&audit->frontier);
    while (audit->frontier.size < store->first_kept) {
        OWNED(lattice__run_clear) struct lattice__run run = { audit->frontier };
        TRY(replay_pruned(store, &run, error));
        TRY(take_run(audit, &run, error));
    }
    for (size_t i = 0; i < store->segment_count; i++) {
        if (store->segments[i] < store->first_kept) /* Left by a prune that was cut off. */
            continue;
        OWNED(lattice__run_clear) struct lattice__run run = { audit->frontier };
        TRY(lattice__segment_replay(store, i, &run, error));
        TRY(take_run(audit, &run, error));
    }
    return lattice__store_check_rotations_within(store, audit->frontier.size, error);
}

static lattice_status compare_with_head(struct audit *audit, lattice_error *error)
{
    const lattice_ledger_head *head = audit->head;
    const struct lattice__key_chain *keys = &audit->store.keys;
    /* A ledger that was cut short may have lost the rotation to the head's key. */
    bool is_cut_short =
        head->size > audit->frontier.size && lattice__key_equal(&head->ledger, &keys->first);
    if (is_cut_short && lattice__head_is_signed(head))
        return lattice__store_blame(&audit->store, audit->frontier.size,
                                    "is missing, though the head vouches for it", error);
    TRY(lattice_ledger_check_head(head, &keys->first, keys->rotations, keys->count, error));
    if (!lattice__hash_equal(&audit->root_at_head, &head->root))
        return lattice__fail(
            error, LATTICE_ERR_CORRUPT, "Earlier heads, or a copy, can show from where on.",
            "the first %" PRIu64 " entries in %s are not those that the head vouches for",
            head->size, audit->store.directory);
    return LATTICE_OK;
}

lattice_status lattice_ledger_verify(const char *directory, const lattice_ledger_head *head,
                                     lattice_ledger_report *report, lattice_error *error)
{
    struct audit audit = { .head = head };
    lattice_status status = lattice__store_open(&audit.store, directory, false, error);
    if (status == LATTICE_OK)
        status = replay_all(&audit, error);
    if (status == LATTICE_OK && head)
        status = compare_with_head(&audit, error);

    if (report && status == LATTICE_OK)
        *report =
            (lattice_ledger_report){ audit.frontier.size, audit.store.first_kept, LATTICE__NO_ENTRY,
                                     lattice__frontier_root(&audit.frontier) };
    if (report && status == LATTICE_ERR_CORRUPT)
        report->damaged_entry = audit.store.damaged_entry;
    lattice__store_close(&audit.store);
    return status;
}
