/* What staging allows. Nothing here does any I/O. */
#ifndef LATTICE_SYSTEM_STAGING_RULES_H
#define LATTICE_SYSTEM_STAGING_RULES_H

#include "system/s3/location.h"

enum {
    LATTICE__STAGER_VERSION = 1
};

/* Some stores resolve ".." in a key, and some of those take a backslash for a slash. */
bool lattice__key_climbs(const char *key);

/* A grant is TENANT=s3://BUCKET/PREFIX. The tenant "*" is any. */
lattice_status lattice__grant_check(const char *grant, lattice_error *error);
/* `tenant` may be empty. */
bool lattice__grant_covers(const char *grant, const char *tenant,
                           const struct lattice__s3_location *location);

/* Whether a link at the relative `path` stays in its tree, given that all others there do. */
bool lattice__link_stays_inside(const char *path, const char *target);

#endif
