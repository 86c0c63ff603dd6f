/* Asks a cloud provider what maintenance it plans for this machine. */
#ifndef LATTICE_SYSTEM_HEALTH_NOTICES_H
#define LATTICE_SYSTEM_HEALTH_NOTICES_H

#include <stdbool.h>
#include <stdint.h>

#include "system/net/curl.h"

struct lattice__cloud_notice {
    char code[64], description[160];
    uint64_t start_ms; /* Since 1970. 0: at once. */
    bool spares_jobs;  /* As a live migration does. */
};

struct lattice__inquiry {
    struct lattice__curl *curl;
    const char *endpoint; /* Of the metadata service. */
    const char *program;  /* OCI's command line. */
    uint64_t limit_ms;    /* Of each call. */
    int cancel_fd;
    /* The answer: how many there are, and the one that will stop jobs first. */
    size_t count;
    struct lattice__cloud_notice first;
};

struct lattice__provider {
    const char *name, *usual_endpoint;
    const char *resource; /* NVSentinel's name for such a machine. */
    uint64_t usual_period_ms;
    /* It may have found notices even if it fails. */
    lattice_status (*ask)(struct lattice__inquiry *inquiry, lattice_error *error);
};

enum {
    LATTICE__PROVIDER_COUNT = 3,
    LATTICE__MOST_INQUIRY_CALLS = 3,
};
extern const struct lattice__provider lattice__providers[LATTICE__PROVIDER_COUNT];

#endif
