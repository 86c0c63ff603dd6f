#include <stdlib.h>

#include "history.h"

#include "base/memory.h"
#include "core/message/json.h"

#define PROBED(uuid, counts)                                                                 \
    "{'uuid': '" uuid "', 'simulated': true, 'fingerprint': 'f\u00e9', 'probes': {'probe': " \
    "'fma', 'purpose': 'before_job', " counts "}}"
#define CLEAN PROBED("a", "'passed': 2") ", " PROBED("b", "'passed': '9223372036854775807'")

static PB(Receipt) receipt;
static lattice_receipt *summary;

static void run_job(const char *coverage)
{
    start_attempt(state, submit_with(state, "'name': 'x'"), "n1", 100);
    finish_with(state, 1, 0, 200, coverage);
}

static char *signed_text(void)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    assert_ok(lattice__receipt_sign(&arena, &receipt, &key, &last_error));
    lattice__json_write(&receipt, &text);
    return lattice__arena_strdup(&arena, text.data);
}

static char *issue_from(uint64_t job, uint64_t entry_count)
{
    lattice_ledger_head head;
    receipt = (PB(Receipt))PB_INIT(RECEIPT);
    assert_ok(lattice_ledger_sign_head(ledger, &key, 999, &head, &last_error));
    assert_ok(lattice__dossier_gather(history, job, entry_count, &arena, &receipt, &last_error));
    assert_ok(lattice__dossier_prove(ledger, &head, &arena, &receipt, &last_error));
    assert_ok(lattice__receipt_derive(&arena, &receipt, &(lattice_claim){ 0 }, &last_error));
    return signed_text();
}

static char *issue(uint64_t job)
{
    catch_up();
    return issue_from(job, lattice_ledger_get_size(ledger));
}

static lattice_status verify(const char *text)
{
    lattice_free(MOVE(summary));
    return lattice_receipt_verify(text, strlen(text), &first_key, &summary, &last_error);
}

static lattice_claim claim_of(uint64_t job)
{
    assert_ok(verify(issue(job)));
    return summary->claim;
}

START_TEST(a_receipt_has_the_fingerprint_that_the_node_had_at_the_start)
{
    static const char report[] =
        "{'update_conformance': {'changes': {'nodes': 'n1', 'fingerprint': {'hash': '%s'}}}}";
    assert_ok(APPLY(state, report, "then"));
    run_job(CLEAN);
    assert_ok(APPLY(state, report, "now"));
    assert_ok(verify(issue(1)));
    ck_assert_str_eq(receipt.attempts[0]->fingerprints[0], "then");
}
END_TEST

START_TEST(a_receipt_has_each_set_of_nodes_that_a_reactive_job_had)
{
    run_resized();
    end_resized();
    believe(state, "a", "Quarantined", 250, 500);
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_EVIDENCE);
    ck_assert_uint_eq(receipt.n_attempts, 3);
    ck_assert_str_eq(receipt.attempts[1]->nodes[1], "n1");
}
END_TEST

static void rotate(void)
{
    lattice_signing_key next;
    lattice_ledger_rotation rotation;
    assert_ok(lattice_signing_key_generate(&next, &last_error));
    lattice_public_key next_public = lattice_signing_key_get_public(&next);
    assert_ok(lattice_ledger_sign_rotation(ledger, &key, &next_public, &rotation, &last_error));
    assert_ok(lattice_ledger_append(ledger, &(lattice_ledger_entry){ &rotation, sizeof(rotation) },
                                    1, &last_error));
    key = next;
}

START_TEST(a_clean_job_has_no_evidence_against_it_and_its_gaps_are_named)
{
    believe(state, "a", "Suspect", 1, 10);
    believe(state, "a", "Healthy", 0, 20);
    run_job(CLEAN);
    believe(state, "c", "Quarantined", 1, 300);
    believe(state, "a", "Quarantined", 0, 290);
    believe(state, "a", "Quarantined", 201, 300);
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_NO_EVIDENCE);
    ck_assert(summary->job_id == 1 && summary->issue_time_ms == 999 && summary->is_simulated);
    ck_assert_ptr_null(summary->evidence[0]);
    assert_contains(summary->gaps[0], "GPU n1:0: no probe passed while the job ran");
    assert_contains(summary->gaps[1], "no pass of tensor");
    ck_assert_uint_eq(receipt.n_trust_events, 0);
    ck_assert_uint_lt(receipt.attempts[0]->gpus[1]->probes[0]->passed_before, UINT64_C(1) << 53);
}
END_TEST

START_TEST(skipped_probes_and_missing_reports_are_no_evidence_either_way)
{
    run_job(PROBED("a", "'skipped': 3"));
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_NOT_PROBED);
    assert_contains(summary->gaps[1], "did not report");
    assert_ok(APPLY(state, "{'cancel': {'id': %d}}", (int)submit_with(state, "'name': 'y'")));
    ck_assert_int_eq(claim_of(2), LATTICE_CLAIM_NOT_PROBED);
    assert_contains(summary->gaps[0], "never ran");
}
END_TEST

START_TEST(a_mismatch_is_evidence)
{
    run_job(PROBED("a", "'passed': 9, 'mismatched': 1"));
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_EVIDENCE);
    assert_contains(summary->evidence[0], "fma probe mismatched");
}
END_TEST

START_TEST(a_later_doubt_counts_while_it_stands_and_a_quarantine_for_good)
{
    run_job(CLEAN);
    believe(state, "a", "Suspect", 150, 300);
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_EVIDENCE);
    believe(state, "a", "Healthy", 0, 400);
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_NO_EVIDENCE);
    ck_assert_uint_eq(receipt.n_trust_events, 2);
    believe(state, "a", "Quarantined", 150, 500);
    believe(state, "a", "Healthy", 0, 600);
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_EVIDENCE);
    assert_contains(summary->evidence[0], "it is Quarantined");
}
END_TEST

START_TEST(a_recall_is_evidence_also_through_a_dependency)
{
    run_job(CLEAN);
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'marks': {'job': 1, 'touch': 'ran'}}}"));
    ck_assert_int_eq(claim_of(1), LATTICE_CLAIM_EVIDENCE);
    start_attempt(state, submit_with(state, "'depends_on': {'id': 1}"), "n2", 300);
    finish_with(state, 2, 0, 400, PROBED("c", "'passed': 1"));
    ck_assert_int_eq(claim_of(2), LATTICE_CLAIM_EVIDENCE);
    assert_contains(summary->evidence[0], "depends on job 1");
}
END_TEST

START_TEST(only_the_ledgers_key_and_its_successors_can_sign)
{
    run_job(CLEAN);
    catch_up();
    lattice_signing_key old = key;
    rotate();
    const char *text = issue_from(1, 2);
    assert_ok(verify(text));
    key = old;
    assert_fails(verify(signed_text()), LATTICE_ERR_CORRUPT, "changed after");
    first_key.bytes[0] ^= 1;
    assert_fails(verify(text), LATTICE_ERR_CORRUPT, "not of the ledger");
}
END_TEST

START_TEST(even_the_signer_cannot_state_what_the_ledger_does_not_hold)
{
    run_job(PROBED("a", "'passed': 9, 'mismatched': 1"));
    issue(1);
    receipt.claim = (char *)lattice_claim_name(LATTICE_CLAIM_NO_EVIDENCE);
    assert_fails(verify(signed_text()), LATTICE_ERR_CORRUPT, "facts");
    issue(1);
    receipt.attempts[0]->gpus[0]->simulated = false;
    assert_fails(verify(signed_text()), LATTICE_ERR_CORRUPT, "facts");
    issue(1);
    receipt.entries[0]->entry.data[3] ^= 1;
    assert_fails(verify(signed_text()), LATTICE_ERR_CORRUPT, "not in the ledger");
    issue(1);
    receipt.n_entries = 1;
    assert_fails(verify(signed_text()), LATTICE_ERR_CORRUPT, "one job");
}
END_TEST

static char *full_receipt(void)
{
    run_job(CLEAN);
    believe(state, "a", "Quarantined", 150, 500);
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'marks': {'job': 1, 'touch': 'ran'}}}"));
    catch_up();
    uint64_t entry_count = lattice_ledger_get_size(ledger);
    rotate();
    return issue_from(1, entry_count);
}

static size_t refused_count;

static void assert_refused(const json_t *document)
{
    char *text = json_dumps(document, JSON_COMPACT);
    if (verify(text) == LATTICE_OK)
        ck_abort_msg("this passed: %.3000s", text);
    free(text);
    refused_count++;
}

/* Each takes what it is given. */
static void try_member(const json_t *document, json_t *object, const char *name, json_t *other)
{
    json_t *value = json_incref(json_object_get(object, name));
    if (other)
        json_object_set_new(object, name, other);
    else
        json_object_del(object, name);
    assert_refused(document);
    if (value)
        json_object_set_new(object, name, value);
    else
        json_object_del(object, name);
}

static json_t *changed(const json_t *value)
{
    if (json_is_integer(value))
        return json_integer(json_integer_value(value) + 1);
    if (json_is_string(value))
        return json_sprintf("%s ", json_string_value(value));
    return json_is_boolean(value) ? json_boolean(json_is_false(value)) : json_null();
}

static void spoil(const json_t *document, json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_t *item = json_incref(json_array_get(value, i));
        spoil(document, item);
        json_array_insert(value, i, item);
        assert_refused(document);
        json_array_remove(value, i);
        json_array_set_new(value, i, changed(item));
        assert_refused(document);
        json_array_remove(value, i);
        assert_refused(document);
        json_array_insert_new(value, i, item);
    }
    if (!json_is_object(value))
        return;
    OWNED(json_decref) json_t *members = json_copy(value);
    const char *name;
    json_t *each;
    json_object_foreach (members, name, each) {
        spoil(document, each);
        try_member(document, value, name, changed(each));
        try_member(document, value, name, NULL);
        if (json_is_integer(each))
            try_member(document, value, name, json_sprintf("%lld", json_integer_value(each)));
    }
    try_member(document, value, "note", json_null());
}

START_TEST(no_value_can_be_changed_added_or_removed)
{
    OWNED(json_decref) json_t *document = json_loads(full_receipt(), 0, NULL);
    spoil(document, document);
    ck_assert_uint_gt(refused_count, 600);
    char *text = json_dumps(document, JSON_INDENT(3) | JSON_SORT_KEYS | JSON_ENSURE_ASCII);
    assert_ok(verify(text));
    assert_ok(verify(lattice__arena_format(&arena, "\xef\xbb\xbf%s\r\n", text)));
    assert_fails(verify(lattice__arena_format(&arena, "{\"simulated\": true, %s", text + 1)),
                 LATTICE_ERR_INVALID, "duplicate");
    free(text);
}
END_TEST

START_TEST(a_signature_has_one_spelling)
{
    char *text = full_receipt(), *last = strrchr(text, '=') - 2;
    ++*last; /* Its low bits are padding. */
    ck_assert_int_eq(verify(text), LATTICE_ERR_CORRUPT);
}
END_TEST

START_TEST(a_key_is_read_from_its_digits_or_from_a_head)
{
    full_receipt();
    lattice_public_key read;
    assert_ok(lattice_public_key_parse(receipt.head, &read, &last_error));
    ck_assert_mem_eq(&read, &first_key, sizeof(read));
    const char *digits = strstr(receipt.head, "\nledger ") + 8;
    assert_ok(lattice_public_key_parse(
        lattice__arena_format(&arena, "\xef\xbb\xbf%.64s\r\n", digits), &read, &last_error));
    ck_assert_mem_eq(&read, &first_key, sizeof(read));
    assert_fails(lattice_public_key_parse(lattice__arena_format(&arena, "%.63s", digits), &read,
                                          &last_error),
                 LATTICE_ERR_INVALID, "key");
    assert_fails(lattice_public_key_parse(digits, &read, &last_error), LATTICE_ERR_INVALID, "key");
}
END_TEST

START_TEST(checking_survives_a_lack_of_memory)
{
    const char *text = full_receipt();
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = verify(text);
        bool has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        if (!has_failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_receipt_has_the_fingerprint_that_the_node_had_at_the_start);
    tcase_add_test(tests, a_clean_job_has_no_evidence_against_it_and_its_gaps_are_named);
    tcase_add_test(tests, skipped_probes_and_missing_reports_are_no_evidence_either_way);
    tcase_add_test(tests, a_receipt_has_each_set_of_nodes_that_a_reactive_job_had);
    tcase_add_test(tests, a_mismatch_is_evidence);
    tcase_add_test(tests, a_later_doubt_counts_while_it_stands_and_a_quarantine_for_good);
    tcase_add_test(tests, a_recall_is_evidence_also_through_a_dependency);
    tcase_add_test(tests, only_the_ledgers_key_and_its_successors_can_sign);
    tcase_add_test(tests, even_the_signer_cannot_state_what_the_ledger_does_not_hold);
    tcase_add_test(tests, no_value_can_be_changed_added_or_removed);
    tcase_add_test(tests, a_signature_has_one_spelling);
    tcase_add_test(tests, a_key_is_read_from_its_digits_or_from_a_head);
    tcase_add_test(tests, checking_survives_a_lack_of_memory);
}
