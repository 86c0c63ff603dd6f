/* The default assumptions about faults, and a site's own. doc/fault-replay.md gives the reasons. */
#include <string.h>

#include "core/replay/reader.h"

static const struct lattice__fault_rule built_in_rules[] = {
    { "Double Bit ECC", HARM_CRASHES, SIGN_RESET, "GpuMemWatch" },
    { "Xid", HARM_CRASHES, SIGN_RESET, "SysLogsXIDError" },
    { "GPU Lost", HARM_CRASHES, SIGN_REBOOT, "GpuPcieWatch" },
    { "GPU device", HARM_CRASHES, SIGN_FATAL, "GpuDriverWatch" },
    { "nvidia-smi", HARM_CRASHES, SIGN_FATAL, "GpuDriverWatch" },
    { "NIC Lost", HARM_CRASHES, SIGN_FATAL, "InfiniBandStateCheck" },
    { "Link Down", HARM_CRASHES, SIGN_FATAL, "InfiniBandStateCheck" },
    { "GPU Temperature", HARM_NONE, SIGN_FATAL, "GpuThermalWatch" },
    { "Single Bit ECC", HARM_NONE, SIGN_WARNING, "GpuMemWatch" },
    { "GPU PCI link width", HARM_NONE, SIGN_WARNING, "GpuPcieWatch" },
    { "Server down", HARM_DOWN },
    { "Kernel Panic", HARM_DOWN },
    { "Machine Check", HARM_DOWN },
    { "Motherboard Failed", HARM_DOWN },
    { "Offline", HARM_DOWN },
    { "Stress Test", HARM_DOWN },
    { "Fan", HARM_NONE },
    { "Power Supply", HARM_NONE },
    { "Battery", HARM_NONE },
    { " low", HARM_NONE },
    { "Bus Correctable", HARM_NONE },
    { "Configuration Error", HARM_NONE },
    { "Firmware", HARM_NONE },
    { "Kubelet", HARM_NONE },
    { "Silent Data Corruption", HARM_NONE },
};

struct lattice__assumptions lattice__assumptions_usual(void)
{
    return (struct lattice__assumptions){
        .notice_ms = HOUR_MS,
        .crash_ms = 2 * MINUTE_MS,
        .detect_ms = 15 * SECOND_MS,
        .checkpoint_every_ms = HOUR_MS,
        .remedy_ms = 5 * MINUTE_MS,
        .seed = 1,
        .job_failures = 0.1,
        .health = { .size = sizeof(lattice_health_options) },
    };
}

static const struct lattice__fault_rule *first_match(const struct lattice__fault_rule *rules,
                                                     size_t count, const char *fault_class)
{
    for (size_t i = 0; i < count; i++) {
        if (strcasestr(fault_class ? fault_class : "", rules[i].match))
            return &rules[i];
    }
    return NULL;
}

const struct lattice__fault_rule *
lattice__assumptions_find_rule(const struct lattice__assumptions *assumptions,
                               const char *fault_class)
{
    const struct lattice__fault_rule *own =
        first_match(assumptions->rules, assumptions->rule_count, fault_class);
    return own ? own : first_match(built_in_rules, ARRAY_LENGTH(built_in_rules), fault_class);
}

static lattice_status read_time(const struct lattice__value *map, const char *key,
                                uint64_t least_ms, uint64_t *ms, lattice_error *error)
{
    const struct lattice__value *value = lattice__value_get(map, key);
    TRY(lattice__value_to_duration(value, ms, error));
    if (value && (*ms < least_ms || *ms > 30 * DAY_MS))
        return lattice__value_fail(value, error, "Check its unit.",
                                   "this must be from %s to 30 days", least_ms ? "1 second" : "0");
    return LATTICE_OK;
}

static lattice_status read_rate(const struct lattice__value *map, const char *key, double most,
                                double *rate, lattice_error *error)
{
    const struct lattice__value *value = lattice__value_get(map, key);
    TRY(lattice__value_to_real(value, rate, error));
    if (!(*rate >= 0 && *rate <= most))
        return lattice__value_fail(value, error, "Write a plain number, such as 0.25.",
                                   "this must be from 0 to %g", most);
    return LATTICE_OK;
}

static lattice_status read_rule(lattice_trace *trace, const struct lattice__value *map,
                                struct lattice__fault_rule *rule, lattice_error *error)
{
    static const char *const keys[] = { "match", "harm", "monitor", "check", NULL };
    static const char *const harms[] = { "crashes", "down", "none", NULL };
    static const char *const signs[] = { "none", "warning", "fatal", "reset", "reboot", NULL };
    size_t harm = HARM_CRASHES, sign = SIGN_NONE;
    const char *match = "", *check = "";
    TRY(lattice__value_check_keys(map, keys, error));
    if (!lattice__value_get(map, "harm"))
        return lattice__value_fail(map, error,
                                   "A class is like {match: Fan, harm: none, monitor: warning}.",
                                   "this class has no \"harm\"");
    TRY(lattice__value_to_text(lattice__value_get(map, "match"), &match, error));
    TRY(lattice__value_to_text(lattice__value_get(map, "check"), &check, error));
    TRY(lattice__value_to_choice(lattice__value_get(map, "harm"), harms, &harm, error));
    TRY(lattice__value_to_choice(lattice__value_get(map, "monitor"), signs, &sign, error));
    if (!lattice__trace_keep_word(trace, &match) || !lattice__trace_keep_word(trace, &check))
        return lattice__fail_nomem(error);
    *rule = (struct lattice__fault_rule){ match ? match : "", (enum lattice__harm)harm,
                                          (enum lattice__sign)sign, check ? check : "SiteCheck" };
    return LATTICE_OK;
}

static lattice_status read_rules(lattice_trace *trace, const struct lattice__value *list,
                                 struct lattice__assumptions *out, lattice_error *error)
{
    TRY(lattice__value_expect(list, LATTICE__VALUE_LIST, error));
    if (!list || list->count == 0)
        return LATTICE_OK;
    struct lattice__fault_rule *rules =
        lattice__arena_calloc(&trace->arena, list->count, sizeof(*rules));
    if (!rules)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < list->count; i++)
        TRY(read_rule(trace, &list->items[i], &rules[i], error));
    out->rules = rules;
    out->rule_count = list->count;
    return LATTICE_OK;
}

static lattice_status read_engine(const struct lattice__value *root, lattice_health_options *health,
                                  lattice_error *error)
{
    bool blames = true;
    TRY(read_time(root, "drain_grace", SECOND_MS, &health->drain_grace_ms, error));
    TRY(lattice__value_to_number(lattice__value_get(root, "breaker_most_held"), 1, MOST_NODES,
                                 &health->breaker_most_held, error));
    TRY(lattice__value_to_flag(lattice__value_get(root, "blame"), &blames, error));
    health->flags = blames ? 0 : LATTICE_HEALTH_NO_BLAME;
    return LATTICE_OK;
}

lattice_status lattice__assumptions_parse(lattice_trace *trace,
                                          const struct lattice__source *source,
                                          lattice_error *error)
{
    static const char *const keys[] = {
        "notice_after",      "crash_after",  "detect_after", "checkpoint_every",
        "remedy_time",       "job_failures", "false_alarms", "remedy_success",
        "classes",           "seed",         "drain_grace",  "blame",
        "breaker_most_held", NULL,
    };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__assumptions read = lattice__assumptions_usual();
    const struct lattice__value *root;
    TRY(lattice__source_read_document(source, &arena, &root, error));
    TRY(lattice__value_check_keys(root, keys, error));
    TRY(read_time(root, "notice_after", SECOND_MS, &read.notice_ms, error));
    TRY(read_time(root, "crash_after", SECOND_MS, &read.crash_ms, error));
    TRY(read_time(root, "detect_after", 0, &read.detect_ms, error));
    TRY(read_time(root, "checkpoint_every", 0, &read.checkpoint_every_ms, error));
    TRY(read_time(root, "remedy_time", SECOND_MS, &read.remedy_ms, error));
    TRY(read_rate(root, "job_failures", 1, &read.job_failures, error));
    TRY(read_rate(root, "false_alarms", 365, &read.false_alarms, error));
    TRY(read_rate(root, "remedy_success", 1, &read.remedy_success, error));
    TRY(lattice__value_to_number(lattice__value_get(root, "seed"), 0, UINT64_MAX, &read.seed,
                                 error));
    TRY(read_engine(root, &read.health, error));
    TRY(read_rules(trace, lattice__value_get(root, "classes"), &read, error));
    trace->assumptions = read;
    return LATTICE_OK;
}

lattice_status lattice__health_policies_parse(lattice_trace *trace,
                                              const struct lattice__source *source,
                                              lattice_error *error)
{
    lattice_health *trial;
    TRY(lattice_health_new(NULL, &trial, error));
    const char *text = source->text.data ? source->text.data : "";
    lattice_status status =
        lattice_health_load_policies(trial, text, source->text.size, source->name, error);
    lattice_health_free(trial);
    TRY(status);
    if (!lattice__trace_keep_word(trace, &text))
        return lattice__fail_nomem(error);
    trace->health_policies = text;
    return LATTICE_OK;
}
