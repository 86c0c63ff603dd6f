/* A port as it stands, for people. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/nic/snapshot.h"

enum remark {
    NO_REMARK,
    STUCK,
    ABOVE_ZERO,
    UNREADABLE,
    ABSENT
};

static enum remark choose_remark(const struct lattice__nic_settings *settings, size_t index,
                                 uint64_t value)
{
    const struct lattice__nic_counter_rule *rule = &settings->rules[index];
    for (size_t i = 0; i < index; i++) {
        if (!rule->named && strcmp(settings->rules[i].file, rule->file) == 0)
            return NO_REMARK;
    }
    if (value == LATTICE__COUNTER_ABSENT)
        return rule->named ? ABSENT : NO_REMARK;
    if (value == LATTICE__COUNTER_UNREADABLE)
        return UNREADABLE;
    if (value == 0)
        return NO_REMARK;
    if (value == lattice__nic_counter_ceiling(rule->file))
        return STUCK;
    return rule->fatal ? ABOVE_ZERO : NO_REMARK;
}

static void append_remarks(const struct lattice__nic_settings *settings,
                           const struct lattice__nic_reading *reading, char *text, size_t capacity)
{
    static const char *const headings[] = {
        [STUCK] = "; full, and blind until reset: ",
        [ABOVE_ZERO] = "; counted earlier: ",
        [UNREADABLE] = "; unreadable: ",
        [ABSENT] = "; not on this port: ",
    };
    for (enum remark remark = STUCK; remark <= ABSENT; remark++) {
        const char *before = headings[remark];
        for (size_t i = 0; i < settings->rule_count; i++) {
            uint64_t value = reading->counts[i];
            if (choose_remark(settings, i, value) != remark)
                continue;
            char amount[24] = "";
            if (value < LATTICE__COUNTER_UNREADABLE)
                lattice__text_format(amount, sizeof(amount), " %" PRIu64, value);
            size_t used = strlen(text);
            lattice__text_format(text + used, capacity - used, "%s%s%s", before,
                                 strrchr(settings->rules[i].file, '/') + 1, amount);
            before = ", ";
        }
    }
}

static const char *explain_unwatched(const struct lattice__nic_place *place)
{
    if (place->role_is_configured)
        return "the settings say so";
    if (place->has_default_route)
        return "it has the default route";
    return place->far_from_gpus ? "its NUMA node has no GPU" : "it had the default route";
}

void lattice__nic_describe(const struct lattice__nic_settings *settings,
                           const struct lattice__nic_reading *reading, enum lattice__nic_role role,
                           char *text, size_t capacity)
{
    static const char *const links[] = {
        [LATTICE__LINK_UNREADABLE] = "unreadable",
        [LATTICE__LINK_STARTING] = "not active",
        [LATTICE__LINK_DOWN] = "down",
    };
    struct lattice__nic_place place = reading->place;
    place.role = role;
    const char *name = lattice__nic_role_name(role);
    if (!lattice__nic_is_watched(&place)) {
        lattice__text_format(text, capacity, "%s, not watched: %s", name,
                             explain_unwatched(&place));
        return;
    }
    if (reading->link != LATTICE__LINK_UP)
        lattice__text_format(text, capacity, "%s, %s (%s)", name, links[reading->link],
                             reading->state);
    else if (reading->rate_mbps)
        lattice__text_format(text, capacity, "%s, up at %g Gb/s", name,
                             (double)reading->rate_mbps / 1000);
    else
        lattice__text_format(text, capacity, "%s, up", name);
    append_remarks(settings, reading, text, capacity);
}
