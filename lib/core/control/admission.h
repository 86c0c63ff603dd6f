/* Checks what a caller submits, and completes it into what the state stores. */
#ifndef LATTICE_CORE_CONTROL_ADMISSION_H
#define LATTICE_CORE_CONTROL_ADMISSION_H

#include "core/control/scheduling.h"

struct lattice__admission {
    const struct lattice__scheduling *scheduling;
    struct lattice__arena *arena; /* Owns what is added to the spec. */
    const PB(Identity) *owner;
    bool is_admin;
    uint64_t now_ms;
    size_t script_limit_bytes;

    char **warnings; /* In the arena. */
    size_t warning_count;
};

/* Afterwards the spec has a tenant, a name, a working directory, a node count, and constraints that
 * cover its tasks. What it runs is in `command` and `raw_script`, and its environment is all in
 * `inherited_env`. Fails for a job that could never run. */
lattice_status lattice__admit(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                              lattice_error *error);

/* For the steps of admission. */
void lattice__admission_warn(struct lattice__admission *admission, const char *format, ...)
    PRINTF_LIKE(2, 3);
lattice_status lattice__admit_size(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                   lattice_error *error);

#endif
