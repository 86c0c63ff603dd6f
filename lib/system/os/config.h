#ifndef LATTICE_SYSTEM_OS_CONFIG_H
#define LATTICE_SYSTEM_OS_CONFIG_H

#include "base/settings.h"

/* Reads the file at `path`, then each "key=value" of `assignments`. Either may be NULL. */
lattice_status lattice__config_load(const struct lattice__settings *settings, const char *path,
                                    const char *const *assignments, lattice_error *error);

#endif
