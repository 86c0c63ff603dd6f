/* Between a supervisor and lattice-preparer. That is a program of its own so that a job which
 * needs none loads none of its code, nor the libraries that read images' metadata. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_PREPARER_H
#define LATTICE_SYSTEM_ENCLOSURE_PREPARER_H

#include "system/enclosure/enclosure.h"

/* What it starts with. */
enum {
    PREPARER_REPORT_FD = 3,
    PREPARER_SETUP_FD, /* These two are files, each with a packed message. */
    PREPARER_USER_FD,
    PREPARER_USERS_FD, /* The namespaces to add to; closed for the node's own. */
    PREPARER_MOUNTS_FD,
    PREPARER_END_FD,
    PREPARER_FD_COUNT = PREPARER_END_FD - PREPARER_REPORT_FD,
};

/* Sends the result and the caller's namespaces, for lattice__enclosure_take(). */
void lattice__preparer_report(int report, const PB(Preparation) *result, int container);

#endif
