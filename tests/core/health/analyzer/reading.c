#include "core/health/analyzer/reading.h"

#include "../../../support/test.h"

static struct lattice__arena arena;
static struct lattice__pattern *patterns;
static size_t count;

static lattice_status read_text(const char *text)
{
    const struct lattice__value *root;
    TRY(lattice__document_read(&arena, text, strlen(text), "policy.yaml", &root, &last_error));
    return lattice__patterns_read(&arena, root, &patterns, &count, &last_error);
}

START_TEST(examples_of_the_manual_are_read)
{
    assert_ok(read_text("- name: RepeatedPCIeErrors\n"
                        "  match: event.checkName == 'SysLogsPCIeError' && !event.isFatal\n"
                        "  by: [PCI, code]\n"
                        "  count: 10\n"
                        "  window: 6h\n"
                        "  action: RUN_FIELDDIAG\n"
                        "  message: Reseat the card.\n"
                        "- { name: RepeatedXID31OnSameGPU, count: 4, effect: hold }\n"
                        "- { name: RisingErrorRate, effect: off }\n"));
    ck_assert_uint_eq(count, 3);
    ck_assert_str_eq(patterns[0].by, "PCI,code");
    ck_assert_uint_eq(patterns[0].window_ms, 6 * 3600000);
    ck_assert(patterns[1].effect == LATTICE__PATTERN_HOLDS && !patterns[1].by);
    ck_assert(patterns[2].effect == LATTICE__PATTERN_OFF && !patterns[2].kind);
    lattice__arena_clear(&arena);
}
END_TEST

static const struct {
    const char *text, *message, *hint;
} mistakes[] = {
    { "\n- { name: A, match: event.fatal, count: 2, window: 1h }",
      "policy.yaml:2: pattern A: column 7", "" },
    { "- { name: RackFalt, count: 5 }", "not built in", "RackFault?" },
    { "- { name: RackFault, windw: 5m }", "windw", "window" },
    { "- { name: RackFault, effect: hold }", "can only warn", "" },
    { "- { name: RackFault, by: [codes] }", "cannot count by", "code?" },
    { "- { name: RackFault, by: 'PCI code' }", "cannot count by", "" },
    { "- { name: RackFault, window: 0s }", "window must be", "" },
    { "- { name: RackFault }\n- { name: RackFault }", "policy.yaml:2: two patterns", "" },
    { "- { name: A, match: 'true', window: 1h }", "count must be from 1 to 32", "" },
    { "- { name: A, match: 'true', count: 5, window: 10m }", "do not fit", "burst" },
    { "- { name: FlappingFault, action: RESTART }", "no action", "" },
    { "- { name: FlappingFault, action: CUSTOM }", "does not say which", "CUSTOM:name" },
    { "- { name: 'a b', match: 'true' }", "cannot name", "" },
    { "- { count: 2 }", "no name", "" },
    { "- name: RackFault\n  match: !event.isFatal", "policy.yaml:2: !event.isFatal is a tag",
      "Quote" },
    { "- name: RackFault\n  match: ! event.isFatal", "! is a tag", "Quote" },
    { "- ~", "no name", "" },
};

START_TEST(mistake_is_refused)
{
    assert_fails(read_text(mistakes[_i].text), LATTICE_ERR_INVALID, mistakes[_i].message);
    assert_contains(last_error.hint, mistakes[_i].hint);
    lattice__arena_clear(&arena);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, examples_of_the_manual_are_read);
    tcase_add_loop_test(tests, mistake_is_refused, 0, ARRAY_LENGTH(mistakes));
}
