#include "../../support/test.h"
#include "base/buffer.h"
#include "sample.h"

static lattice_status test_on(const lattice_health_event *event, const char *text, bool *holds)
{
    OWNED(lattice__cel_free) struct lattice__cel *condition = NULL;
    TRY(lattice__cel_compile(text, &condition, &last_error));
    return lattice__cel_test(condition, event, &sample_node, holds, &last_error);
}

static const char *const true_conditions[] = {
    ("event.agent == 'syslog-health-monitor' && event.componentClass == \"GPU\" && event.isFatal "
     "== "
     "true"),
    "event.errorCode.contains(\"XID-48\") || (event.componentClass == \"GPU\" && event.isFatal)",
    "event.errorCode == null || !event.errorCode.exists(e, e == 'DCGM_FR_CLOCK_THROTTLE_POWER')",
    ("'example.com/managed' in node.metadata.labels && node.metadata.labels['example.com/managed'] "
     "== \"false\""),
    "event.checkName.startsWith('SysLogs') && !event.isHealthy && event.nodeName == node.name",
    "event.errorCode.contains('48') && '48' in event.errorCode && !event.errorCode.contains('4')",
    "event.errorCode.exists(code, int(code) >= 46 && int(code) < 49)",
    "event.recommendedAction == 2 && event.recommendedAction == 2.0",
    "event.recommendedAction == 'COMPONENT_RESET' && 'NONE' != event.recommendedAction",
    ("event.recommendedAction in ['RESTART_BM', 'COMPONENT_RESET'] && event.recommendedAction in "
     "[2]"),
    "event.processingStrategy == 'EXECUTE_REMEDIATION' && event.count == 1 && event.version == 1",
    "event.entitiesImpacted.exists(e, e.entityType == 'GPU_UUID' && e.entityValue.endsWith('1f'))",
    "event.entitiesImpacted.map(e, e.entityType) == ['PCI', 'GPU_UUID']",
    "event.entitiesImpacted.filter(e, e.entityType == 'PCI')[0].entityValue == '0000:3b:00'",
    "has(event.metadata.temperature) && double(event.metadata.temperature) > 90",
    "!has(event.metadata.fan) && !has(event.id) && has(event.message) && event.id == ''",
    "int(event.metadata['driver'].split('.')[0]) < 550 && 'a,,'.split(',') == ['a', '', '']",
    "event.message.matches(r'^Xid \\d+:.*(single|double) bit') && event.message.matches('(?i)XID')",
    "event.message.upperAscii().contains('DOUBLE BIT') && 'ÄB'.lowerAscii() == 'Äb'",
    ("event.quarantineOverrides == null && event.drainOverrides != null && "
     "event.drainOverrides.skip"),
    "event.generatedTimestamp.seconds == 1761646530 && event.generatedTimestamp.nanos == 250000000",
    ("node.rack == 'r1' && node.gpuType == 'h100' && node.gpuCount == 8 && 'nvlink' in "
     "node.features"),
    "node.metadata.labels.tier == 'gold' && node.metadata.labels.nvlink == 'true'",
    "node.metadata.labels.owner == 'ml' && size(node.metadata.labels) == 4",
    "(event.isFatal ? size(event.errorCode) : 0) == 1 // A comment.\n && string(-7) == '-7'",
    "event.errorCode.all(event, event == '48') && 1 + 2 * 3 == 7 && 10 - 4 - 3 == 3",
    "int('-9223372036854775808') < 0 && int(-1.9) == -1 && double('-1e3') == -1000",
    "event.metadata.fan == 'off' || event.isFatal",
    "!(event.metadata.fan == 'off' && event.isHealthy)",
};

START_TEST(condition_holds_and_its_opposite_does_not)
{
    bool holds = false;
    assert_ok(test_on(&sample_event, true_conditions[_i], &holds));
    ck_assert_msg(holds, "%s", true_conditions[_i]);
    OWNED(lattice__buffer_clear) struct lattice__buffer opposite = { 0 };
    lattice__buffer_format(&opposite, "!(%s)", true_conditions[_i]);
    assert_ok(test_on(&sample_event, opposite.data, &holds));
    ck_assert(!holds);
}
END_TEST

START_TEST(empty_event_has_null_lists_and_empty_text)
{
    bool holds = false;
    assert_ok(test_on(&(lattice_health_event){ 0 },
                      "event.errorCode == null && null == event.metadata && event.agent == '' && "
                      "size(event.entitiesImpacted) == 0 && !event.quarantineOverrides.skip",
                      &holds));
    ck_assert(holds);
}
END_TEST

static const struct {
    const char *text, *message, *hint;
} mistakes[] = {
    { "event.isFatl", "column 7: event has no field isFatl", "Did you mean isFatal?" },
    { "true ||\n  node.racks == 'a'", "line 2, column 8: node has no field racks", "rack?" },
    { "'é' == evnt.id", "column 8: there is no variable evnt", "event?" },
    { "event.severity > 1", "no field severity", "It has agent, componentClass" },
    { "event.checkName", "the result is string, not bool", "Compare" },
    { "event.isFatal && event.errorCode", "&& needs bool here, not list(string)", "size(x)" },
    { "event.errorCode == '48'", "== does not take list(string) and string", "in list" },
    { "48 in event.errorCode", "in does not take int and list(string)", "in list" },
    { "event.metadata.temperature > 90", "> does not take string and int", "double()" },
    { "event.metadata.fan == null", "does not take string and null", "has(" },
    { "event.entitiesImpacted.entityType == 'GPU'", "list(entity) has no field", "exists" },
    { "event.recommendedAction == 'RESTART_MB'", "no action \"RESTART_MB\"", "RESTART_" },
    { "event.recommendedAction in ['NONE', 'MONITOR']", "column 37: there is no action", "name" },
    { "event.checkName = 'x'", "no operator =", "==" },
    { "event.isFatal and true", "expected an operator, not and", "&&" },
    { "event.checkName == “x”", "column 20", "curly quote" },
    { "event.checkName == 'x", "does not end", "quote" },
    { "event.checkName.startswith('x')", "no function startswith", "startsWith?" },
    { "contains(event.message, 'x')", "not called in this way", "x.f(y)" },
    { "event.message.matches('\\d')", "no such escape", "raw string" },
    { "event.message.matches('a(b')", "a ( that is not closed", "backslash" },
    { "event.message.matches(r'(a)\\1')", "outside the subset", "" },
    { "event.message.matches('(a{900}){900}')", "too many parts", "" },
    { "event.message.matches(event.id)", "computed", "quotes" },
    { "timestamp('2025-01-01T00:00:00Z') > 0", "no function timestamp", "It has size" },
    { "event.?id == ''", "not ?", "has()" },
    { "has(event)", "has takes one field", "event.metadata" },
    { "event == event", "does not take event and event", "fields" },
    { "[1].all(a, [1].all(b, [1].all(c, [1].all(d, true))))", "more than 3 loops", "" },
    { "9223372036854775808 > 0", "too large", "64 bits" },
    { "(event.isFatal", "ends where ) should be", "bracket" },
    { " // nothing", "empty", "event.isFatal" },
    { "'\xff' == ''", "not UTF-8", "UTF-8" },
};

START_TEST(mistake_is_refused_with_its_place_and_a_hint)
{
    struct lattice__cel *condition = NULL;
    assert_fails(lattice__cel_compile(mistakes[_i].text, &condition, &last_error),
                 LATTICE_ERR_INVALID, mistakes[_i].message);
    assert_contains(last_error.hint, mistakes[_i].hint);
}
END_TEST

START_TEST(error_that_nothing_decides_fails_the_test)
{
    bool holds = true;
    assert_fails(test_on(&sample_event, "event.isFatal && event.metadata.fan != 'on'", &holds),
                 LATTICE_ERR_INVALID, "column 33: no such key: \"fan\"");
    ck_assert(!holds);
    assert_fails(test_on(&sample_event, "int(event.metadata.driver) > 1", &holds),
                 LATTICE_ERR_INVALID, "no int: \"535.104.05\"");
    assert_fails(test_on(&sample_event, "event.errorCode[-1] == ''", &holds), LATTICE_ERR_INVALID,
                 "no such item");
}
END_TEST

static lattice_status test_repeated(const char *start, const char *part, size_t count,
                                    const char *end)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, start);
    while (count--)
        lattice__buffer_append_text(&text, part);
    lattice__buffer_append_text(&text, end);
    bool holds;
    return test_on(&sample_event, text.data, &holds);
}

START_TEST(length_depth_and_cost_are_bounded)
{
    assert_ok(test_repeated("", "event.isHealthy || ", 150, "true"));
    assert_fails(test_repeated("", " ", 9000, "true"), LATTICE_ERR_INVALID, "longer than");
    const char *const nesting[] = { "(", "[", "!", "-", "1+", "a?b:", "{1:", "f(" };
    for (size_t i = 0; i < ARRAY_LENGTH(nesting); i++)
        assert_fails(test_repeated("", nesting[i], 2000, "1"), LATTICE_ERR_INVALID, "too deeply");
    assert_fails(test_repeated("['ab']", ".map(s, s + s)", 60, " == [] || true"), LATTICE_ERR_LIMIT,
                 "steps");
    assert_fails(test_repeated("[[1]]", ".map(l, l + l)", 60, " == []"), LATTICE_ERR_LIMIT,
                 "steps");
    assert_fails(test_repeated("[1]", ".map(l, [l, l])", 60, ".all(l, l == l)"), LATTICE_ERR_LIMIT,
                 "steps");
    assert_fails(test_repeated("['", "x", 200, "'.split('')].all(l, l.all(a, l.all(b, l == l)))"),
                 LATTICE_ERR_LIMIT, "steps");
    assert_ok(test_repeated("'", "a", 1000, "'.matches('^(a*)*(a+)+b')"));
}
END_TEST

START_TEST(any_allocation_may_fail)
{
    for (size_t successes = 0;; successes++) {
        bool holds = false;
        fail_allocation_after(successes);
        lattice_status status = test_on(&sample_event, true_conditions[_i], &holds);
        if (!allocation_failed())
            break;
        ck_assert_int_eq(status, LATTICE_ERR_NOMEM);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, condition_holds_and_its_opposite_does_not, 0,
                        ARRAY_LENGTH(true_conditions));
    tcase_add_test(tests, empty_event_has_null_lists_and_empty_text);
    tcase_add_loop_test(tests, mistake_is_refused_with_its_place_and_a_hint, 0,
                        ARRAY_LENGTH(mistakes));
    tcase_add_test(tests, error_that_nothing_decides_fails_the_test);
    tcase_add_test(tests, length_depth_and_cost_are_bounded);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, ARRAY_LENGTH(true_conditions));
}
