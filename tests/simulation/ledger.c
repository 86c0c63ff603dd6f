/* A member's writer of the ledger. It follows its state from behind, and fills gaps from peers. */
#include "member.h"

enum {
    USUAL_WRITE_MS = 300,
    MOST_ENTRIES_PER_WRITE = 16,
};

static void store(struct member *member, uint64_t number, lattice_hash leaf)
{
    struct stored_ledger *ledger = &member->ledger;
    if (number >= MOST_LEDGER_ENTRIES)
        violate(CALL_FAILED, "the ledger has more than %d entries", MOST_LEDGER_ENTRIES);
    if (number == ledger->size)
        ledger->leaves[ledger->size++] = leaf;
    else if (!lattice__hash_equal(&ledger->leaves[number], &leaf))
        violate(LEDGERS_DIFFER, "member %llu made entry %" PRIu64 " differently the second time",
                member->id, number);
}

static void fill_gap(struct member *member, uint64_t end)
{
    const struct member *peer = &members[below(MEMBER_COUNT)];
    if (!can_talk(member, peer) || peer->ledger.size <= member->ledger.size)
        return;
    tally(LEDGER_GAPS);
    for (uint64_t number = member->ledger.size; number < LESSER(end, peer->ledger.size); number++)
        store(member, number, peer->ledger.leaves[number]);
}

void ledger_step(struct member *member)
{
    if (now_ms() < member->ledger.due_ms)
        return;
    uint64_t first = lattice_state_get_first_kept(member->state);
    if (member->ledger.size < first) {
        fill_gap(member, first);
        return;
    }
    member->ledger.due_ms = after_delay(USUAL_WRITE_MS);
    lattice_ledger_entry entries[MOST_ENTRIES_PER_WRITE];
    size_t count = lattice_state_get_entries(member->state, entries, ARRAY_LENGTH(entries));
    for (size_t i = 0; i < count; i++)
        store(member, first + i, lattice_ledger_hash_entry(entries[i].data, entries[i].size));
    lattice_state_drop_entries(member->state, first + count);
}

bool ledger_check(const struct member *member)
{
    uint64_t size = lattice_state_get_ledger_size(member->state);
    if (member->ledger.size < size)
        return false;
    struct lattice__frontier tree = { 0 };
    lattice_hash stored[LATTICE__MOST_HASHES_PER_LEAF];
    for (uint64_t number = 0; number < size; number++)
        lattice__frontier_add(&tree, &member->ledger.leaves[number], stored);
    lattice_hash root = lattice__frontier_root(&tree);
    lattice_hash expected = lattice_state_get_ledger_root(member->state);
    if (!lattice__hash_equal(&root, &expected))
        violate(LEDGERS_DIFFER, "the %" PRIu64 " entries of member %llu do not hash to its root",
                size, member->id);
    return true;
}
