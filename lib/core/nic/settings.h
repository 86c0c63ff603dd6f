/* What a site tells the NIC monitor. */
#ifndef LATTICE_CORE_NIC_SETTINGS_H
#define LATTICE_CORE_NIC_SETTINGS_H

#include "base/document.h"

enum {
    LATTICE__MOST_NIC_COUNTERS = 64,
    LATTICE__NIC_NAME_BYTES = 65,
    LATTICE__NIC_FILE_BYTES = 129,
};

/* Stored, so only ever added to. */
enum lattice__nic_role {
    LATTICE__NIC_IGNORED = 0,
    LATTICE__NIC_MANAGEMENT = 1,
    LATTICE__NIC_COMPUTE = 2,
    LATTICE__NIC_STORAGE = 3,
    LATTICE__NIC_ROLE_COUNT = 4,
};
const char *lattice__nic_role_name(enum lattice__nic_role role);

struct lattice__nic_counter_rule {
    const char *name;
    const char *file; /* In the port's directory; or after "net/", in that of its interface. */
    uint64_t above, per_ms; /* The most that it may rise, and in what time. 0: in one poll. */
    bool fatal;
    bool named; /* By the site, which will want to know if there is no such file. */
};

/* It points into the document that it was read from. */
struct lattice__nic_settings {
    uint64_t period_ms, settle_ms, flap_window_ms;
    uint64_t flap_drops, vanished_polls, least_ports;
    struct {
        const struct lattice__value *items;
        size_t count;
    } patterns[LATTICE__NIC_ROLE_COUNT];
    struct lattice__nic_counter_rule rules[LATTICE__MOST_NIC_COUNTERS];
    size_t rule_count;
};

enum {
    LATTICE__MOST_FLAP_DROPS = 16
};

/* NULL gives the defaults. Fails with INVALID. */
lattice_status lattice__nic_settings_read(const struct lattice__value *section,
                                          struct lattice__nic_settings *settings,
                                          lattice_error *error);

/* The value at which an InfiniBand counter stops, or 0 for a file that is none of them. */
uint64_t lattice__nic_counter_ceiling(const char *file);

#endif
