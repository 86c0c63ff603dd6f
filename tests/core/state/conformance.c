/* Fingerprints, baselines and drift. */
#include "fixture.h"

#include "core/state/audit.h"
#include "core/state/view.h"

static lattice_state *state;
static struct lattice__arena arena;

static void set_up(void)
{
    lattice_state_options options = { sizeof(options), .keep_entries = 1 };
    assert_ok(lattice_state_new(&options, &state, &last_error));
    for (int i = 1; i <= 3; i++)
        assert_ok(APPLY(state,
                        "{'register_node': {'name': 'n%d', 'attributes': {'gpu_type': "
                        "'A100-80', 'gpu_count': %d}}}",
                        i, i < 3));
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice__arena_clear(&arena);
    lattice_state_free(state);
}

static void report(const char *name, const char *driver, int time_ms)
{
    assert_ok(APPLY(state,
                    "{'time_ms': %d, 'update_conformance': {'changes': {'nodes': '%s', "
                    "'fingerprint': {'hash': 'h%s', 'components': [{'name': 'kernel', 'value': "
                    "'6'}, {'name': 'driver', 'value': '%s'}]}}}}",
                    time_ms, name, driver, driver));
}

static lattice_status set_baseline(const char *members)
{
    return APPLY(state, "{'time_ms': 50, 'change_baseline': {'baseline': {%s}}}", members);
}

static PB(Node) node(const char *name)
{
    return lattice__node_view(&arena, state, lattice__state_node(state, name));
}

#define assert_drifted_since(name, time_ms) \
    ck_assert_uint_eq(node(name).conformance->drifted_since_ms, time_ms)

static void assert_last_entry(const char *action, const char *detail)
{
    lattice_ledger_entry entries[64];
    size_t last = lattice_state_get_entries(state, entries, ARRAY_LENGTH(entries)) - 1;
    PB(LedgerRecord) *record;
    assert_ok(lattice__record_unpack(&arena, entries[last].data, entries[last].size, &record,
                                     &last_error));
    PB(AuditRecord) view = lattice__audit_view(&arena, last, record);
    ck_assert_str_eq(view.action, action);
    ck_assert_str_eq(view.detail, detail);
}

START_TEST(a_fingerprint_is_stored_once_and_only_its_changes_are_recorded)
{
    report("n1", "550", 10);
    report("n2", "550", 10);
    uint64_t size = lattice_state_get_ledger_size(state);
    report("n2", "550", 20);
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), size);
    ck_assert_uint_eq(state->records->conformance.fingerprints_by_hash.count, 1);
    report("n2", "560", 30);
    assert_last_entry("FingerprintChanged", "h560: driver is 560, not 550");
    assert_ok(APPLY(state, "{'remove_nodes': {'nodes': 'n1'}}"));
    ck_assert_ptr_null(lattice__state_fingerprint(state, "h550"));
}
END_TEST

START_TEST(a_group_is_the_fresh_fingerprint_unless_the_site_names_one)
{
    report("n1", "550", 10);
    ck_assert_str_eq(node("n1").attributes->conformance_group, "h550");
    assert_ok(APPLY(state, "{'update_conformance': {'changes': {'nodes': ['n1', 'n2', 'gone']}}}"));
    restart_state(state);
    ck_assert(node("n1").conformance->stale);
    ck_assert_str_eq(node("n1").attributes->conformance_group, "");
    assert_fails(set_baseline("'from_node': 'n1'"), LATTICE_ERR_STATE, "stale");
    assert_fails(set_baseline("'from_node': 'n2'"), LATTICE_ERR_STATE, "unknown");
    report("n1", "550", 20);
    ck_assert_uint_eq(node("n1").conformance->changed_ms, 10);
    assert_ok(
        APPLY(state, "{'override_nodes': {'nodes': 'n1', 'set': {'conformance_group': 'x'}}}"));
    ck_assert_str_eq(node("n1").attributes->conformance_group, "x");
}
END_TEST

START_TEST(drift_names_the_component_and_lasts_until_the_node_is_back_in_line)
{
    report("n1", "550", 10);
    report("n2", "560", 10);
    assert_drifted_since("n2", 0);
    assert_ok(set_baseline("'from_node': 'n1'"));
    assert_last_entry("NodeDrifted", "driver is 560, not 550");
    report("n2", "570", 60);
    report("n1", "570", 70);
    restart_state(state);
    assert_drifted_since("n2", 50);
    assert_drifted_since("n1", 70);
    report("n2", "550", 80);
    assert_drifted_since("n2", 0);
    assert_last_entry("NodeDriftEnded", "it has its baseline's fingerprint");
}
END_TEST

START_TEST(a_node_goes_by_its_list_then_its_kind_then_the_cluster)
{
    report("n1", "550", 10);
    report("n2", "560", 10);
    report("n3", "570", 10);
    assert_ok(set_baseline("'nodes': 'n[2,9]', 'from_node': 'n2'"));
    assert_ok(set_baseline("'kind': 'a100-80', 'from_node': 'n1'"));
    assert_ok(set_baseline("'from_node': 'n3'"));
    restart_state(state);
    for (int i = 0; i < 3; i++)
        assert_drifted_since(((const char *[]){ "n1", "n2", "n3" })[i], 0);
    assert_ok(APPLY(
        state,
        "{'time_ms': 60, 'change_baseline': {'remove': true, 'baseline': {'nodes': 'n9,n2'}}}"));
    assert_drifted_since("n2", 60);
    assert_ok(APPLY(state,
                    "{'time_ms': 70, 'override_nodes': {'nodes': 'n3', 'set': {'gpu_count': 1}}}"));
    assert_drifted_since("n3", 70);
}
END_TEST

START_TEST(what_is_malformed_is_refused_and_stores_nothing)
{
    assert_fails(APPLY(state,
                       "{'update_conformance': {'changes': [{'nodes': 'n1', 'fingerprint': "
                       "{'hash': 'a'}}, {'fingerprint': {'hash': 'b', 'components': [{'name': "
                       "'x'}, {'name': 'x'}]}}]}}"),
                 LATTICE_ERR_INVALID, "component");
    ck_assert_ptr_null(lattice__state_fingerprint(state, "a"));
    assert_fails(set_baseline("'hash': 'a'"), LATTICE_ERR_NOT_FOUND, "no node has");
    assert_fails(set_baseline("'nodes': 'n1', 'kind': 'cpu'"), LATTICE_ERR_INVALID, "which nodes");
    assert_fails(APPLY(state, "{'change_baseline': {'remove': true, 'baseline': {}}}"),
                 LATTICE_ERR_NOT_FOUND, "no such");
}
END_TEST

START_TEST(a_start_on_unlike_nodes_is_refused_and_an_attempt_keeps_its_fingerprints)
{
    static const char start[] = "{'start': {'id': %d, 'attempt': 1, 'nodes': ['n1', 'n2']}}";
    submit_with(state, "'resources': {'nodes': 2, 'constraints': {'require_conformance': true}}");
    assert_fails(APPLY(state, start, 1), LATTICE_ERR_STATE, "n1 lacks");
    report("n1", "550", 10);
    report("n2", "560", 10);
    assert_fails(APPLY(state, start, 1), LATTICE_ERR_STATE, "n2 lacks");
    report("n2", "550", 20);
    assert_ok(APPLY(state, start, 1));
    report("n1", "570", 30);
    restart_state(state);
    PB(Allocation) view = lattice__allocation_view(&arena, lattice__state_allocation(state, 1));
    ck_assert_uint_eq(view.n_fingerprints, 1);
    ck_assert_str_eq(view.fingerprints[0], "h550");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_fingerprint_is_stored_once_and_only_its_changes_are_recorded);
    tcase_add_test(tests, a_group_is_the_fresh_fingerprint_unless_the_site_names_one);
    tcase_add_test(tests, drift_names_the_component_and_lasts_until_the_node_is_back_in_line);
    tcase_add_test(tests, a_node_goes_by_its_list_then_its_kind_then_the_cluster);
    tcase_add_test(tests, what_is_malformed_is_refused_and_stores_nothing);
    tcase_add_test(tests, a_start_on_unlike_nodes_is_refused_and_an_attempt_keeps_its_fingerprints);
}
