#ifndef LATTICE_BASE_LOG_H
#define LATTICE_BASE_LOG_H

#include <lattice/error.h>

#include "base/macros.h"

struct lattice__log {
    lattice_log_fn write; /* NULL discards. */
    void *userdata;
};

void lattice__log(const struct lattice__log *log, lattice_log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

#endif
