/* The conformance fingerprint: the software and firmware that a node runs, and their hash. Nodes
 * that are installed alike get the same one. */
#ifndef LATTICE_SYSTEM_HARDWARE_FINGERPRINT_H
#define LATTICE_SYSTEM_HARDWARE_FINGERPRINT_H

#include "base/arena.h"
#include "base/document.h"

enum {
    LATTICE__MOST_COMPONENTS = 256,
    LATTICE__LONGEST_COMPONENT = 256
};

/* Both are printable text of at most LATTICE__LONGEST_COMPONENT bytes. */
struct lattice__component {
    const char *name;  /* Such as "gpu.driver" or "boot.iommu". It has no blank and no '='. */
    const char *value; /* May be empty. */
};

struct lattice__fingerprint {
    char hash[65]; /* In hexadecimal: SHA-256 of a line "NAME=VALUE" for each component. */
    struct lattice__component *components; /* Sorted by name; no name comes twice. */
    size_t count;
    struct lattice__arena arena;
};

struct lattice__fingerprint_request {
    const char *root; /* Stands before "/sys", "/proc", "/etc" and a site's files. May be NULL. */
    const char *node; /* Its name, which is taken out of the values. May be NULL. */
    /* A map with the keys `ignore`, `extra` and `boot_parameters`. May be NULL. */
    const struct lattice__value *settings;
    int cancel_fd; /* Ends a site's command once it is readable. -1: none. */
};

/* Touches nothing outside. Fails with INVALID, naming the file and the line. */
lattice_status lattice__fingerprint_check_settings(const struct lattice__value *settings,
                                                   lattice_error *error);

/* Fills a zeroed `fingerprint`. What the machine lacks is no component; but if a site's command
 * fails there is no fingerprint, since a wrong one would look like drift. It blocks only while a
 * site's commands run. */
lattice_status lattice__fingerprint_take(const struct lattice__fingerprint_request *request,
                                         struct lattice__fingerprint *fingerprint,
                                         lattice_error *error);

void lattice__fingerprint_clear(struct lattice__fingerprint *fingerprint);
#define lattice__fingerprint_clear_at_exit lattice__fingerprint_clear

#endif
