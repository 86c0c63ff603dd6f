#include <stdio.h>
#include <unistd.h>

#include "fixture.h"

static void assert_hex(const void *bytes, const char *expected)
{
    char hex[65];
    for (size_t i = 0; i < 32; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
    ck_assert_str_eq(hex, expected);
}

static lattice_hash root_at(uint64_t size)
{
    lattice_hash root;
    assert_ok(lattice_ledger_read_root(ledger, size, &root, &last_error));
    return root;
}

static lattice_status check_entry(uint64_t number, uint64_t claimed, uint64_t size)
{
    char text[32];
    lattice_hash leaf = lattice_ledger_hash_entry(
        text, (size_t)snprintf(text, sizeof(text), "entry %02d", (int)claimed));
    lattice_hash root = root_at(size);
    lattice_proof proof;
    assert_ok(lattice_ledger_prove_inclusion(ledger, number, size, &proof, &last_error));
    return lattice_ledger_check_inclusion(number, &leaf, size, &root, &proof, &last_error);
}

/* The expected values come from Python's hashlib and the RFC's recursive definition. */
START_TEST(roots_are_those_of_rfc_6962)
{
    append_up_to(29);
    assert_hex(root_at(0).bytes,
               "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    assert_hex(root_at(1).bytes,
               "76c15f93f3f93ffce0d144d894bbed32a11bc945d9fc370ce159560312bdb19f");
    assert_hex(root_at(29).bytes,
               "9bb5a28897e25d30444c241074108c58d6d5ac79969f8e86cd0f8e89f672c176");
    assert_hex(signed_head().root.bytes,
               "9bb5a28897e25d30444c241074108c58d6d5ac79969f8e86cd0f8e89f672c176");
}
END_TEST

START_TEST(every_proof_at_every_size_holds_and_only_for_what_it_is_about)
{
    append_up_to(70);
    for (uint64_t size = 1; size <= 70; size++) {
        for (uint64_t number = 0; number < size; number++) {
            assert_ok(check_entry(number, number, size));
            ck_assert_int_eq(check_entry(number, number + 1, size), LATTICE_ERR_CORRUPT);

            lattice_proof proof;
            lattice_hash older = root_at(number + 1), other = root_at(number),
                         newer = root_at(size);
            assert_ok(
                lattice_ledger_prove_consistency(ledger, number + 1, size, &proof, &last_error));
            assert_ok(lattice_ledger_check_consistency(number + 1, &older, size, &newer, &proof,
                                                       &last_error));
            ck_assert_int_eq(
                lattice_ledger_check_consistency(number + 1, &other, size, &newer, &proof, NULL),
                LATTICE_ERR_CORRUPT);
        }
    }
}
END_TEST

START_TEST(what_is_out_of_range_is_refused)
{
    lattice_proof proof;
    append_up_to(3);
    assert_fails(lattice_ledger_prove_inclusion(ledger, 3, 3, &proof, &last_error),
                 LATTICE_ERR_INVALID, "no such proof");
    assert_fails(lattice_ledger_prove_inclusion(ledger, UINT64_MAX, 3, &proof, &last_error),
                 LATTICE_ERR_INVALID, "no such proof");
    assert_fails(lattice_ledger_prove_consistency(ledger, 0, 3, &proof, &last_error),
                 LATTICE_ERR_INVALID, "no such proof");
    assert_fails(lattice_ledger_prove_consistency(ledger, 1, 4, &proof, &last_error),
                 LATTICE_ERR_INVALID, "has 3 entries");
    assert_fails(
        lattice_ledger_dup_entry(ledger, 3, &(void *){ NULL }, &(size_t){ 0 }, &last_error),
        LATTICE_ERR_NOT_FOUND, "no entry 3");
    assert_fails(
        lattice_ledger_append(ledger, &(lattice_ledger_entry){ "", SIZE_MAX }, 1, &last_error),
        LATTICE_ERR_LIMIT, "256 MiB");
}
END_TEST

START_TEST(entries_are_there_after_reopening_at_any_size_and_may_be_empty)
{
    for (uint64_t size = 1; size <= 40; size++) {
        append_up_to(size);
        assert_ok(reopen());
        ck_assert_uint_eq(lattice_ledger_get_size(ledger), size);
    }
    for (uint64_t number = 0; number < 40; number++)
        assert_entry(number);
    assert_ok(lattice_ledger_append(ledger, &(lattice_ledger_entry){ NULL, 0 }, 1, &last_error));
    assert_sound(NULL, 41);
    ck_assert_str_eq(logged, "");
}
END_TEST

START_TEST(a_directory_is_for_one_handle_and_one_first_key)
{
    lattice_ledger *second;
    lattice_ledger_options options = { sizeof(options), scratch_directory };
    assert_fails(lattice_ledger_new(&options, &second, &last_error), LATTICE_ERR_EXISTS,
                 "is using");
    lattice_ledger_free(MOVE(ledger));
    options.first_key = &(lattice_public_key){ 0 };
    assert_fails(lattice_ledger_new(&options, &second, &last_error), LATTICE_ERR_INVALID,
                 "another key");
    options = (lattice_ledger_options){ sizeof(options), "/no/such" };
    assert_fails(lattice_ledger_new(&options, &second, &last_error), LATTICE_ERR_NOT_FOUND,
                 "no ledger");
}
END_TEST

START_TEST(a_head_survives_as_text_and_no_part_of_it_can_be_changed)
{
    append_up_to(5);
    lattice_ledger_head head = signed_head(), read;
    char *text, saved[1024] = "\xef\xbb\xbf";
    assert_ok(lattice_ledger_head_dup_text(&head, &text, &last_error));
    for (const char *at = text; *at; at++)
        snprintf(strchr(saved, '\0'), 4, *at == '\n' ? " \r%c" : "%c", *at);
    assert_ok(lattice_ledger_head_parse(saved, &read, &last_error));
    ck_assert_mem_eq(&read, &head, sizeof(head));
    for (size_t size = strlen(text) - 1; size-- > 0;) {
        text[size] = '\0';
        ck_assert_int_eq(lattice_ledger_head_parse(text, &read, NULL), LATTICE_ERR_INVALID);
    }
    lattice_free(text);

    assert_ok(lattice_ledger_check_head(&head, &head.ledger, NULL, 0, &last_error));
    for (size_t i = 0; i < sizeof(head); i++) {
        read = head;
        ((uint8_t *)&read)[i] ^= 1;
        ck_assert_int_eq(lattice_ledger_check_head(&read, &head.ledger, NULL, 0, NULL),
                         LATTICE_ERR_CORRUPT);
    }
}
END_TEST

START_TEST(after_a_rotation_only_the_new_key_signs_and_old_heads_still_hold)
{
    append_up_to(3);
    lattice_signing_key old_key = key;
    lattice_ledger_head before = signed_head(), refused;
    rotate();
    assert_ok(reopen());
    assert_fails(lattice_ledger_sign_head(ledger, &old_key, 0, &refused, &last_error),
                 LATTICE_ERR_DENIED, "not the key");
    lattice_ledger_head after = signed_head();
    assert_sound(&before, 4);
    assert_sound(&after, 4);

    size_t count;
    lattice_ledger_rotation rotation = *lattice_ledger_get_rotations(ledger, &count);
    assert_ok(lattice_ledger_check_head(&after, &before.ledger, &rotation, count, &last_error));
    assert_fails(lattice_ledger_check_head(&after, &before.ledger, NULL, 0, &last_error),
                 LATTICE_ERR_CORRUPT, "not in force");
    assert_fails(lattice_ledger_append(ledger,
                                       &(lattice_ledger_entry){ &rotation, sizeof(rotation) }, 1,
                                       &last_error),
                 LATTICE_ERR_INVALID, "did not sign");
    rotation.bytes[60] ^= 1;
    assert_fails(lattice_ledger_check_head(&after, &before.ledger, &rotation, count, &last_error),
                 LATTICE_ERR_CORRUPT, "broken chain");
    assert_fails(lattice_ledger_sign_rotation(ledger, &key, &(lattice_public_key){ 0 }, &rotation,
                                              &last_error),
                 LATTICE_ERR_INVALID, "not an Ed25519");
}
END_TEST

START_TEST(pruning_frees_old_entries_and_keeps_their_proofs_and_rotations)
{
    append_up_to(12);
    lattice_ledger_head early = signed_head();
    rotate();
    append_up_to(60);
    assert_ok(lattice_ledger_prune(ledger, 40, &last_error));
    assert_ok(reopen());

    uint64_t first_kept = lattice_ledger_get_first_kept(ledger);
    ck_assert(first_kept > 28 && first_kept <= 40);
    ck_assert_int_ne(
        access(lattice__path_join(scratch_directory, "entries-00000000000000000000").text, F_OK),
        0);
    assert_fails(
        lattice_ledger_dup_entry(ledger, 5, &(void *){ NULL }, &(size_t){ 0 }, &last_error),
        LATTICE_ERR_NOT_FOUND, "pruned");
    assert_entry(first_kept);
    assert_ok(check_entry(5, 5, 60));
    assert_sound(&early, 60);
    lattice_ledger_head late = signed_head();
    assert_ok(lattice_ledger_prune(ledger, UINT64_MAX, &last_error));
    assert_sound(&late, 60);
    assert_entry(59);
}
END_TEST

START_TEST(running_out_of_memory_anywhere_loses_and_adds_nothing)
{
    rotate();
    for (size_t successes = 0;; successes++) {
        assert_ok(reopen());
        uint64_t size = lattice_ledger_get_size(ledger);
        fail_allocation_after(successes);
        lattice_status status = reopen();
        for (int i = 0; i < 4 && status == LATTICE_OK; i++) {
            status = append_batch(4);
            size += status == LATTICE_OK ? 4 : 0;
        }
        if (status == LATTICE_OK)
            status = lattice_ledger_prune(ledger, size, &last_error);
        if (status == LATTICE_OK)
            status = lattice_ledger_verify(scratch_directory, NULL, NULL, &last_error);
        bool has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        assert_sound(NULL, size);
        if (!has_failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, roots_are_those_of_rfc_6962);
    tcase_add_test(tests, every_proof_at_every_size_holds_and_only_for_what_it_is_about);
    tcase_add_test(tests, what_is_out_of_range_is_refused);
    tcase_add_test(tests, entries_are_there_after_reopening_at_any_size_and_may_be_empty);
    tcase_add_test(tests, a_directory_is_for_one_handle_and_one_first_key);
    tcase_add_test(tests, a_head_survives_as_text_and_no_part_of_it_can_be_changed);
    tcase_add_test(tests, after_a_rotation_only_the_new_key_signs_and_old_heads_still_hold);
    tcase_add_test(tests, pruning_frees_old_entries_and_keeps_their_proofs_and_rotations);
    tcase_add_test(tests, running_out_of_memory_anywhere_loses_and_adds_nothing);
}
