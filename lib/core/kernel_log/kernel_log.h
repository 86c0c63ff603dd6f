/* What a monitor needs of the scanner beyond its public calls. */
#ifndef LATTICE_CORE_KERNEL_LOG_KERNEL_LOG_H
#define LATTICE_CORE_KERNEL_LOG_KERNEL_LOG_H

#include <stdbool.h>

#include <lattice/kernel_log.h>

#include "base/buffer.h"

#define LATTICE__KERNEL_AGENT "syslog-health-monitor"

struct lattice__kernel_check {
    const char *name, *component;
};
/* Each check that events may name, and then NULL. */
const struct lattice__kernel_check *lattice__kernel_check_at(size_t index);

/* Fails with INVALID, and the nearest name. */
lattice_status lattice__kernel_override_check(const lattice_kernel_override *override,
                                              lattice_error *error);

/* What the log has said of each GPU, as lines of text. Restoring is false if they are damaged. */
void lattice__kernel_log_save(const lattice_kernel_log *log, struct lattice__buffer *text);
bool lattice__kernel_log_restore(lattice_kernel_log *log, const char *text, size_t size);

#endif
