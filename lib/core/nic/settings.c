#include "core/nic/settings.h"

#include <string.h>

#include "base/text.h"

enum {
    SECOND = 1000,
    MINUTE = 60 * SECOND,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR
};

/* NVSentinel's names and thresholds. The widths are those of InfiniBand's PortCounters. */
static const struct known_counter {
    struct lattice__nic_counter_rule rule;
    unsigned bits;
    bool by_default;
} known_counters[] = {
#define WATCHED(name, file, above, per_ms, fatal, bits)         \
    {                                                           \
        { name, file, above, per_ms, fatal, false }, bits, true \
    }
#define OPTIONAL(directory, name, fatal, bits)                        \
    {                                                                 \
        { name, directory "/" name, 0, 0, fatal, false }, bits, false \
    }
    WATCHED("link_downed", "counters/link_downed", 0, 0, true, 8),
    WATCHED("excessive_buffer_overrun_errors", "counters/excessive_buffer_overrun_errors", 0, 0,
            true, 4),
    WATCHED("local_link_integrity_errors", "counters/local_link_integrity_errors", 0, 0, true, 4),
    WATCHED("rnr_nak_retry_err", "hw_counters/rnr_nak_retry_err", 0, 0, true, 0),
    WATCHED("symbol_error_fatal", "counters/symbol_error", 120, HOUR, true, 16),
    WATCHED("symbol_error", "counters/symbol_error", 10, SECOND, false, 16),
    WATCHED("link_error_recovery", "counters/link_error_recovery", 5, MINUTE, false, 8),
    WATCHED("port_rcv_errors", "counters/port_rcv_errors", 10, SECOND, false, 16),
    WATCHED("port_xmit_discards", "counters/port_xmit_discards", 100, SECOND, false, 16),
    WATCHED("local_ack_timeout_err", "hw_counters/local_ack_timeout_err", 1, SECOND, false, 0),
    WATCHED("roce_slow_restart", "hw_counters/roce_slow_restart", 10, SECOND, false, 0),
    WATCHED("carrier_changes", "net/carrier_changes", 2, 0, false, 0),
    OPTIONAL("hw_counters", "req_transport_retries_exceeded", true, 0),
    OPTIONAL("counters", "port_rcv_discards", false, 0),
    OPTIONAL("counters", "port_rcv_remote_physical_errors", false, 16),
    OPTIONAL("counters", "port_rcv_switch_relay_errors", false, 16),
    OPTIONAL("counters", "port_rcv_constraint_errors", false, 8),
    OPTIONAL("counters", "port_xmit_constraint_errors", false, 8),
    OPTIONAL("counters", "port_xmit_wait", false, 32),
    OPTIONAL("counters", "VL15_dropped", false, 16),
    OPTIONAL("hw_counters", "implied_nak_seq_err", false, 0),
    OPTIONAL("hw_counters", "out_of_sequence", false, 0),
    OPTIONAL("hw_counters", "packet_seq_err", false, 0),
    OPTIONAL("net/statistics", "rx_crc_errors", false, 0),
    OPTIONAL("net/statistics", "rx_errors", false, 0),
    OPTIONAL("net/statistics", "rx_missed_errors", false, 0),
    OPTIONAL("net/statistics", "tx_carrier_errors", false, 0),
    OPTIONAL("net/statistics", "tx_errors", false, 0),
#undef WATCHED
#undef OPTIONAL
};

static const char *const role_names[] = { "ignored", "management", "compute", "storage", NULL };

const char *lattice__nic_role_name(enum lattice__nic_role role)
{
    return role_names[role];
}

uint64_t lattice__nic_counter_ceiling(const char *file)
{
    for (size_t i = 0; i < ARRAY_LENGTH(known_counters); i++) {
        if (strcmp(known_counters[i].rule.file, file) == 0)
            return (UINT64_C(1) << known_counters[i].bits) - 1;
    }
    return 0;
}

static lattice_status read_time(const struct lattice__value *value, uint64_t least_ms, uint64_t *ms,
                                lattice_error *error)
{
    TRY(lattice__value_to_duration(value, ms, error));
    if (value && (*ms < least_ms || *ms > 30 * (uint64_t)DAY))
        return lattice__value_fail(value, error,
                                   least_ms ? "Give a time from 10ms to 30d." : "Give at most 30d.",
                                   "%s is out of range", value->text);
    return LATTICE_OK;
}

static bool is_plain(const char *text, size_t capacity, const char *also)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    size_t size = 0;
    while (text[size] && (strchr(letters, text[size]) || strchr(also, text[size])))
        size++;
    return size > 0 && size < capacity && !text[size];
}

static lattice_status refuse_unknown_counter(const struct lattice__value *value,
                                             lattice_error *error)
{
    struct lattice__spelling spelling = { .word = value->key };
    for (size_t i = 0; i < ARRAY_LENGTH(known_counters); i++)
        lattice__spelling_offer(&spelling, known_counters[i].rule.name);
    char hint[sizeof(error->hint)] = "Give its file, such as \"file: hw_counters/out_of_buffer\".";
    if (spelling.nearest)
        lattice__text_format(hint, sizeof(hint), "Did you mean \"%s\"? If not, give its \"file\".",
                             spelling.nearest);
    return lattice__value_fail(value, error, hint, "no counter of this name is built in");
}

static lattice_status read_rule(const struct lattice__value *value, bool has_threshold,
                                struct lattice__nic_counter_rule *rule, lattice_error *error)
{
    static const char *const keys[] = { "file", "above", "per", "fatal", NULL };
    const struct lattice__value *file = lattice__value_get(value, "file");
    const struct lattice__value *above = lattice__value_get(value, "above");
    const struct lattice__value *per = lattice__value_get(value, "per");
    if (value->kind != LATTICE__VALUE_TEXT)
        TRY(lattice__value_check_keys(value, keys, error));
    TRY(lattice__value_to_text(file, &rule->file, error));
    TRY(lattice__value_to_number(above, 0, UINT64_C(1) << 53, &rule->above, error));
    TRY(lattice__value_to_flag(lattice__value_get(value, "fatal"), &rule->fatal, error));
    if (per && per->text && strcmp(per->text, "poll") == 0)
        rule->per_ms = 0;
    else
        TRY(read_time(per, 10, &rule->per_ms, error));

    if (!rule->file)
        return refuse_unknown_counter(value, error);
    if (!is_plain(rule->name, LATTICE__NIC_NAME_BYTES, ""))
        return lattice__value_fail(value, error, "Use up to 64 letters, digits, '_' and '-'.",
                                   "this cannot name a counter");
    if (file && (!is_plain(rule->file, LATTICE__NIC_FILE_BYTES, "/") || rule->file[0] == '/' ||
                 !strchr(rule->file, '/')))
        return lattice__value_fail(file, error,
                                   "Write counters/NAME, hw_counters/NAME or net/statistics/NAME.",
                                   "\"%s\" is not a port's or an interface's file", rule->file);
    if (!above && !has_threshold)
        return lattice__value_fail(value, error, "Give one, such as {above: 10, per: 1s}.",
                                   "this counter has no threshold by default");
    uint64_t ceiling = lattice__nic_counter_ceiling(rule->file);
    if (above && ceiling && ceiling < UINT32_MAX && rule->above >= ceiling)
        return lattice__value_fail(above, error, "Give a lower threshold.",
                                   "%s stops at %u, so it can never rise by more than %s",
                                   rule->file, (unsigned)ceiling, above->text);
    rule->named = true;
    return LATTICE_OK;
}

static lattice_status read_counter(const struct lattice__value *value,
                                   struct lattice__nic_settings *settings, lattice_error *error)
{
    struct lattice__nic_counter_rule rule = { .name = value->key }, *rules = settings->rules;
    for (size_t i = 0; i < ARRAY_LENGTH(known_counters); i++) {
        if (strcmp(known_counters[i].rule.name, value->key) == 0)
            rule = known_counters[i].rule;
    }
    size_t at = 0;
    while (at < settings->rule_count && strcmp(rules[at].name, value->key) != 0)
        at++;
    bool listed = at < settings->rule_count, wanted = true;
    if (value->kind == LATTICE__VALUE_TEXT && lattice__value_to_flag(value, &wanted, NULL))
        return lattice__value_fail(value, error, "Write off, or such as {above: 10, per: 1s}.",
                                   "\"%s\" is not a counter's setting", value->text);
    if (!wanted) {
        if (listed)
            memmove(&rules[at], &rules[at + 1], (--settings->rule_count - at) * sizeof(rule));
        return rule.file ? LATTICE_OK : refuse_unknown_counter(value, error);
    }

    TRY(read_rule(value, listed, &rule, error));
    if (at == LATTICE__MOST_NIC_COUNTERS)
        return lattice__value_fail(value, error, "Turn others off first.",
                                   "at most %d counters can be watched",
                                   LATTICE__MOST_NIC_COUNTERS);
    rules[at] = rule;
    settings->rule_count += !listed;
    return LATTICE_OK;
}

static lattice_status read_roles(const struct lattice__value *section,
                                 struct lattice__nic_settings *settings, lattice_error *error)
{
    const struct lattice__value *roles = lattice__value_get(section, "roles");
    TRY(lattice__value_check_keys(roles, &role_names[LATTICE__NIC_MANAGEMENT], error));
    for (size_t role = 0; role < LATTICE__NIC_ROLE_COUNT; role++) {
        const struct lattice__value *list = role == LATTICE__NIC_IGNORED
                                                ? lattice__value_get(section, "ignore")
                                                : lattice__value_get(roles, role_names[role]);
        TRY(lattice__value_to_texts(list, &settings->patterns[role].items,
                                    &settings->patterns[role].count, error));
        for (size_t i = 0; i < settings->patterns[role].count; i++) {
            const char *pattern = settings->patterns[role].items[i].text;
            if (!is_plain(pattern, LATTICE__NIC_FILE_BYTES, "*?.:/"))
                return lattice__value_fail(
                    list, error, "List names or PCI addresses, with * and ?: [mlx5_2, \"eno*\"].",
                    "\"%s\" is no name of a device", pattern);
        }
    }
    return LATTICE_OK;
}

lattice_status lattice__nic_settings_read(const struct lattice__value *section,
                                          struct lattice__nic_settings *settings,
                                          lattice_error *error)
{
    static const char *const keys[] = { "period", "settle",      "vanished_polls",
                                        "flaps",  "least_ports", "ignore",
                                        "roles",  "counters",    NULL };
    static const char *const flap_keys[] = { "drops", "within", NULL };
    *settings = (struct lattice__nic_settings){
        .period_ms = SECOND,
        .settle_ms = 2 * MINUTE,
        .flap_window_ms = 10 * MINUTE,
        .flap_drops = 3,
        .vanished_polls = 3,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(known_counters); i++) {
        if (known_counters[i].by_default)
            settings->rules[settings->rule_count++] = known_counters[i].rule;
    }

    TRY(lattice__value_check_keys(section, keys, error));
    TRY(read_time(lattice__value_get(section, "period"), 10, &settings->period_ms, error));
    TRY(read_time(lattice__value_get(section, "settle"), 0, &settings->settle_ms, error));
    TRY(lattice__value_to_number(lattice__value_get(section, "vanished_polls"), 1, 100000,
                                 &settings->vanished_polls, error));
    TRY(lattice__value_to_number(lattice__value_get(section, "least_ports"), 0, 1024,
                                 &settings->least_ports, error));
    const struct lattice__value *flaps = lattice__value_get(section, "flaps");
    TRY(lattice__value_check_keys(flaps, flap_keys, error));
    TRY(lattice__value_to_number(lattice__value_get(flaps, "drops"), 0, LATTICE__MOST_FLAP_DROPS,
                                 &settings->flap_drops, error));
    TRY(read_time(lattice__value_get(flaps, "within"), 10, &settings->flap_window_ms, error));
    TRY(read_roles(section, settings, error));

    const struct lattice__value *counters = lattice__value_get(section, "counters");
    TRY(lattice__value_expect(counters, LATTICE__VALUE_MAP, error));
    for (size_t i = 0; counters && i < counters->count; i++)
        TRY(read_counter(&counters->items[i], settings, error));
    return LATTICE_OK;
}
