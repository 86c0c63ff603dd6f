/* The state's end of the ledger. */
#include "fixture.h"

#include "base/memory.h"
#include "core/state/model.h"

enum {
    MOST_ENTRIES = 1024
};

static lattice_state *state;
static lattice_ledger_entry entries[MOST_ENTRIES];
static struct lattice__arena arena;

static lattice_state *keeping_state(void)
{
    lattice_state *made;
    lattice_state_options options = { sizeof(options), .keep_entries = 1 };
    assert_ok(lattice_state_new(&options, &made, &last_error));
    return made;
}

static void set_up(void)
{
    state = keeping_state();
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1'}}"));
}

static void tear_down(void)
{
    lattice_state_free(state);
    lattice__arena_clear(&arena);
}

static void add_notes(int count)
{
    for (int i = 0; i < count; i++)
        assert_ok(APPLY(state, "{'origin': {'user': 'u'}, 'note': {'text': '%d'}}", i));
}

static PB(LedgerRecord) *kept_record(const lattice_state *from, size_t place)
{
    ck_assert_uint_gt(lattice_state_get_entries(from, entries, MOST_ENTRIES), place);
    PB(LedgerRecord) *record;
    assert_ok(lattice__record_unpack(&arena, entries[place].data, entries[place].size, &record,
                                     &last_error));
    return record;
}

static void restore_into(lattice_state *other)
{
    lattice_command snapshot = snapshot_of(state);
    assert_ok(lattice_state_restore(other, snapshot.data, snapshot.size, &last_error));
    lattice_free(snapshot.data);
}

static void assert_root(const lattice_state *of, lattice_hash expected)
{
    lattice_hash root = lattice_state_get_ledger_root(of);
    ck_assert_mem_eq(&root, &expected, sizeof(root));
}

/* By the definition in RFC 6962, and not by a frontier. */
static lattice_hash root_of(const lattice_ledger_entry *first, size_t count)
{
    if (count == 1)
        return lattice_ledger_hash_entry(first->data, first->size);
    size_t split = 1;
    while (2 * split < count)
        split *= 2;
    lattice_hash left = root_of(first, split), right = root_of(first + split, count - split);
    return lattice__hash_pair(&left, &right);
}

START_TEST(each_attempt_that_ends_is_an_entry_and_a_submission_is_not)
{
    assert_ok(APPLY(state, "{'origin': {'user': 'u'}, 'submit': {'owner': {}, 'spec': {}}}"));
    assert_ok(APPLY(state, "{'start': {'id': 1, 'attempt': 1, 'nodes': 'n1'}}"));
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 0);

    assert_ok(APPLY(state, "{'finish': {'id': 1, 'attempt': 1, 'outcome': {'kind': 'lost'}}}"));
    assert_ok(APPLY(state, "{'start': {'id': 1, 'attempt': 2, 'nodes': 'n1'}}"));
    assert_ok(APPLY(state, "{'time_ms': 9, 'finish': {'id': 1, 'attempt': 2, 'outcome': "
                           "{'kind': 'exited', 'exit_code': 0}}}"));
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 2);
    ck_assert_int_eq(kept_record(state, 0)->allocation->state, PB_ENUM(ALLOCATION_STATE, PENDING));
    ck_assert_int_eq(kept_record(state, 0)->allocation->cause, PB_ENUM(CAUSE, NODE_FAILURE));
    ck_assert_int_eq(kept_record(state, 1)->allocation->state,
                     PB_ENUM(ALLOCATION_STATE, COMPLETED));
    ck_assert_uint_eq(kept_record(state, 1)->time_ms, 9);
}
END_TEST

START_TEST(an_action_is_an_entry_only_if_it_has_an_origin_and_takes_effect)
{
    assert_ok(APPLY(state, "{'create_tenant': {'name': 'a'}}"));
    assert_fails(APPLY(state, "{'origin': {'user': 'eve'}, 'create_tenant': {'name': 'a'}}"),
                 LATTICE_ERR_EXISTS, "exists");
    assert_ok(APPLY(state, "{'origin': {'user': 'ada'}, 'create_tenant': {'name': 'b'}}"));
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 1);
    ck_assert_str_eq(kept_record(state, 0)->action->origin->user, "ada");
}
END_TEST

START_TEST(a_script_stays_out_of_its_entry_but_is_kept_until_the_entry_is_dropped)
{
    assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {'raw_script': 'c2VjcmV0'}}}"));
    assert_ok(APPLY(state, "{'cancel': {'id': 1}}"));
    ck_assert_uint_eq(kept_record(state, 0)->allocation->submission->spec->raw_script.len, 0);

    restore_into(state);
    const struct lattice__leaf *leaf =
        LIST_FIRST(&state->records->leaves, struct lattice__leaf, link);
    ck_assert_mem_eq(leaf->script->bytes, "secret", 6);
    lattice_state_drop_entries(state, 1);
    ck_assert_uint_eq(state->records->blobs_by_hash.count, 0);
}
END_TEST

START_TEST(the_entries_hash_to_the_root_whether_or_not_they_are_kept)
{
    uint64_t seed = (uint64_t)_i;
    lattice_state *forgetful = state_with_nodes(1);
    for (int step = 0; step < 1000; step++) {
        uint64_t same_seed = seed;
        apply(forgetful, random_any_command(&same_seed, forgetful));
        apply(state, random_any_command(&seed, state));
    }
    size_t count = lattice_state_get_entries(state, entries, MOST_ENTRIES);
    ck_assert_uint_gt(count, 0);
    ck_assert_uint_eq(count, lattice_state_get_ledger_size(state));
    assert_root(state, root_of(entries, count));
    assert_root(forgetful, root_of(entries, count));
    ck_assert_uint_eq(lattice_state_get_first_kept(forgetful), count);
    lattice_state_free(forgetful);
}
END_TEST

START_TEST(dropping_entries_leaves_the_later_ones_and_the_root)
{
    add_notes(5);
    lattice_hash root = lattice_state_get_ledger_root(state);
    lattice_state_drop_entries(state, 3);
    lattice_state_drop_entries(state, 1);
    ck_assert_uint_eq(lattice_state_get_first_kept(state), 3);
    ck_assert_uint_eq(lattice_state_get_entries(state, entries, 1), 1);
    ck_assert_str_eq(kept_record(state, 0)->action->note->text, "3");

    lattice_state_drop_entries(state, UINT64_MAX);
    ck_assert_uint_eq(lattice_state_get_first_kept(state), 5);
    ck_assert_uint_eq(lattice_state_get_entries(state, entries, MOST_ENTRIES), 0);
    assert_root(state, root);
}
END_TEST

START_TEST(a_snapshot_carries_the_tree_and_the_entries_that_were_not_dropped)
{
    add_notes(7);
    lattice_state_drop_entries(state, 5);
    lattice_state *keeping = keeping_state(), *forgetful = state_with_nodes(0);
    restore_into(keeping);
    restore_into(forgetful);
    ck_assert_uint_eq(lattice_state_get_first_kept(keeping), 5);
    ck_assert_str_eq(kept_record(keeping, 1)->action->note->text, "6");
    ck_assert_uint_eq(lattice_state_get_first_kept(forgetful), 7);

    lattice_state *all[] = { state, keeping, forgetful };
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++) {
        assert_ok(APPLY(all[i], "{'origin': {}, 'note': {}}"));
        assert_root(all[i], lattice_state_get_ledger_root(state));
    }
    lattice_state_free(keeping);
    lattice_state_free(forgetful);
}
END_TEST

START_TEST(an_entry_of_a_later_release_or_of_nothing_is_refused)
{
    PB(LedgerRecord) *record;
    assert_fails(lattice__record_unpack(&arena, "\x08\x02", 2, &record, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "version 2");
    assert_fails(lattice__record_unpack(&arena, "\x08\x01", 2, &record, &last_error),
                 LATTICE_ERR_CORRUPT, "not a cluster's record");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, each_attempt_that_ends_is_an_entry_and_a_submission_is_not);
    tcase_add_test(tests, an_action_is_an_entry_only_if_it_has_an_origin_and_takes_effect);
    tcase_add_test(tests, a_script_stays_out_of_its_entry_but_is_kept_until_the_entry_is_dropped);
    tcase_add_loop_test(tests, the_entries_hash_to_the_root_whether_or_not_they_are_kept, 0, 10);
    tcase_add_test(tests, dropping_entries_leaves_the_later_ones_and_the_root);
    tcase_add_test(tests, a_snapshot_carries_the_tree_and_the_entries_that_were_not_dropped);
    tcase_add_test(tests, an_entry_of_a_later_release_or_of_nothing_is_refused);
}
