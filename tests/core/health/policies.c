#include "fixture.h"

static const char site_file[] = "policies:\n"
                                "  - name: trial\n"
                                "    match: \"'13' in event.errorCode\"\n"
                                "    response: drain\n"
                                "    dry_run: true\n"
                                "  - name: needs-metadata\n"
                                "    match: event.metadata['absent'] == 'x'\n"
                                "    response: ignore\n"
                                "  - name: lab\n"
                                "    match: \"'lab' in node.metadata.labels\"\n"
                                "    response: ignore\n"
                                "  - name: heat\n"
                                "    match: event.checkName == 'Heat'\n"
                                "    response: hold\n"
                                "    remedy: reboot\n"
                                "  - name: quick\n"
                                "    match: \"'79' in event.errorCode\"\n"
                                "    response: drain\n"
                                "    grace: 10s\n"
                                "patterns:\n"
                                "  - {name: Twice, match: event.checkName == 'Odd', count: 2,\n"
                                "     window: 1h, action: CONTACT_SUPPORT}\n";

static lattice_status load(const char *text)
{
    return lattice_health_load_policies(health, text, strlen(text), "p.yaml", &last_error);
}

static void start_site(void)
{
    start(10, (lattice_health_options){ 0 });
    set_use("n0", LATTICE_HEALTH_BUSY, NULL);
    assert_ok(load(site_file));
}

START_TEST(the_first_policy_that_matches_decides)
{
    REPORT(.check = "Heat");
    pass(HOURS(9));
    assert_stage("n0", "Draining");
    ck_assert_str_eq(fault_of("n0", 0)->policy, "heat");
    ck_assert_str_eq(fault_of("n0", 0)->remedy, "reboot");
    FATAL(XID_79);
    ck_assert_uint_eq(standing("n0")->evict_ms, now_ms + SECONDS(10));
    describe("n1", "", "lab", "a");
    FATAL(.node = "n1", XID_79);
    ck_assert_uint_eq(standing("n1")->fault_count, 0);
}
END_TEST

START_TEST(a_policy_that_fails_or_rehearses_hides_nothing)
{
    REPORT(.code = "13");
    assert_stage("n0", "InService");
    assert_contains(told.last_text[LATTICE_HEALTH_ON_DRY_RUN], "policy trial would drain");
    REPORT(.check = "Gone", .action = LATTICE_ACTION_REPLACE_VM);
    assert_stage("n0", "Draining");
    ck_assert_uint_eq(told.of_kind[LATTICE_HEALTH_ON_POLICY], 1);
    assert_contains(told.last_text[LATTICE_HEALTH_ON_POLICY], "needs-metadata");
}
END_TEST

START_TEST(overrides_prevail_over_policies)
{
    REPORT(XID_79, .flags = LATTICE_HEALTH_FATAL | LATTICE_HEALTH_SKIP_HOLD);
    assert_stage("n0", "InService");
    REPORT(.check = "A", .flags = LATTICE_HEALTH_FORCE_HOLD | LATTICE_HEALTH_SKIP_DRAIN);
    pass(HOURS(1));
    assert_stage("n0", "Draining");
    ck_assert_uint_eq(told.evictions, 0);
    REPORT(.check = "Heat", .flags = LATTICE_HEALTH_FORCE_DRAIN);
    ck_assert_uint_eq(told.evictions, 1);
}
END_TEST

START_TEST(a_label_leaves_a_node_to_people)
{
    describe("n1", "reboot", "health", "manual");
    REPORT(.node = "n1", XID_79, .flags = LATTICE_HEALTH_FATAL | LATTICE_HEALTH_FORCE_HOLD);
    ck_assert_int_eq(fault_of("n1", 0)->effect, LATTICE_FAULT_OPTED_OUT);
    act("n1", LATTICE_HEALTH_ENFORCE, 0);
    assert_contains(standing("n1")->advice, "health=manual");
    assert_ok(load("opt_out_label: mine=true"));
    pass(0);
    ck_assert_str_eq(ordered("n1"), "reboot");
}
END_TEST

START_TEST(a_feature_is_a_label_too)
{
    const char *features[] = { "lab", "health=manual" };
    for (size_t i = 0; i < 2; i++) {
        lattice_health_node node = { sizeof(node), name_of(i), .features = &features[i],
                                     .feature_count = 1 };
        assert_ok(lattice_health_set_node(health, &node, &last_error));
        FATAL(.node = name_of(i), XID_79);
        ck_assert_uint_eq(standing(name_of(i))->fault_count, i);
    }
    ck_assert_uint_eq(told.holds, 0);
}
END_TEST

START_TEST(a_sites_pattern_holds_a_node)
{
    REPORT(.check = "Odd");
    pass(MINUTES(10));
    REPORT(.check = "Odd");
    assert_contains(standing("n0")->reason, "Twice");
}
END_TEST

START_TEST(a_bad_file_names_its_line_and_changes_nothing)
{
    static const char *const cases[][2] = {
        { "polices: []", "p.yaml:1" },
        { "policies: {a: b}", "p.yaml:1" },
        { "policies:\n- text", "p.yaml:2" },
        { "policies:\n-\n", "needs a name" },
        { "policies:\n- {name: a, match: 'true'}", "needs a response" },
        { "policies:\n- {name: a, response: warn}", "needs a match" },
        { "policies:\n- name: a\n  response: warn\n  match: event.isFatl", "p.yaml:4" },
        { "policies:\n- {name: a, match: 'true', response: cordon}", "p.yaml:2" },
        { "policies:\n- {name: a, match: 'true', response: hold, grace: 1m}", "only a drain" },
        { "policies:\n- {name: a, match: 'true', response: warn, remedy: reboot}", "is held" },
        { "policies:\n- &a {name: a, match: 'true', response: warn}\n- *a", "named a too" },
        { "opt_out_label: manual", "no label" },
        { "patterns:\n- {name: New}", "p.yaml:2" },
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
        assert_fails(load(cases[i][0]), LATTICE_ERR_INVALID, cases[i][1]);
    ck_assert_uint_eq(lattice_health_get_policies(health)->policy_count, 5);
    assert_ok(load(""));
    ck_assert_uint_eq(lattice_health_get_policies(health)->policy_count, 0);
}
END_TEST

START_TEST(loading_survives_each_failed_allocation)
{
    assert_ok(load(""));
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = load(site_file);
        if (!allocation_failed())
            break;
        ck_assert_int_eq(status, LATTICE_ERR_NOMEM);
        ck_assert_uint_eq(lattice_health_get_policies(health)->policy_count, 0);
    }
    ck_assert_uint_eq(lattice_health_get_policies(health)->rule_count, 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_site, stop);
    tcase_add_test(tests, the_first_policy_that_matches_decides);
    tcase_add_test(tests, a_policy_that_fails_or_rehearses_hides_nothing);
    tcase_add_test(tests, overrides_prevail_over_policies);
    tcase_add_test(tests, a_label_leaves_a_node_to_people);
    tcase_add_test(tests, a_feature_is_a_label_too);
    tcase_add_test(tests, a_sites_pattern_holds_a_node);
    tcase_add_test(tests, a_bad_file_names_its_line_and_changes_nothing);
    tcase_add_test(tests, loading_survives_each_failed_allocation);
}
