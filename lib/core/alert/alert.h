/* What an alert is, and which of them a receiver wants. */
#ifndef LATTICE_CORE_ALERT_ALERT_H
#define LATTICE_CORE_ALERT_ALERT_H

#include <lattice/health.h>

#include "core/message/message.h"
#include "lattice/v1/alert_store.pb-c.h"

enum {
    LATTICE__ALERT_FORMAT_VERSION = 1
};

/* Both end with NULL. The second starts with LATTICE_HEALTH_INFO. */
extern const char *const lattice__alert_kinds[];
extern const char *const lattice__alert_severities[];
/* 0 for any other name. */
uint32_t lattice__alert_severity_named(const char *name);

struct lattice__alert_route {
    uint32_t least_severity;
    uint32_t kinds; /* A bit for each of lattice__alert_kinds. */
};

struct lattice__alert_routes {
    const struct lattice__alert_route *items;
    size_t count;
};
bool lattice__alert_routes_match(struct lattice__alert_routes routes, const PB(Alert) *alert);

/* What one message says. */
struct lattice__alert_batch {
    PB(Alert) **alerts;
    size_t count;
    uint64_t lost; /* Alerts that the receiver will never get. */
    uint64_t time_ms;
};

/* Such as "2027-03-01T08:00:00.000Z". */
struct lattice__timestamp {
    char text[40];
};
struct lattice__timestamp lattice__timestamp(uint64_t ms);

/* Fails with UNSUPPORTED for the stored form of a later release. */
lattice_status lattice__alert_format_check(uint32_t version, lattice_error *error);

#endif
