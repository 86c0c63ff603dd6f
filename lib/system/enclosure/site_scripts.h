/* A site's prologue and epilogue. These block. What the scripts print goes to standard error. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_SITE_SCRIPTS_H
#define LATTICE_SYSTEM_ENCLOSURE_SITE_SCRIPTS_H

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

/* Stops at the first that fails. Both accept NULL for `scripts`. */
lattice_status lattice__prologue_run(const PB(SiteScripts) *scripts, lattice_error *error);
/* Runs them all, and tells of the first that failed. */
lattice_status lattice__epilogue_run(const PB(SiteScripts) *scripts, const PB(Outcome) *outcome,
                                     lattice_error *error);

#endif
