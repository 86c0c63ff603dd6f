/* Which parts of the kernel's command line may enter a fingerprint. It can hold any secret, and
 * anything that names one node, so only what is known to be neither is let through. */
#ifndef LATTICE_SYSTEM_HARDWARE_BOOT_PARAMETERS_H
#define LATTICE_SYSTEM_HARDWARE_BOOT_PARAMETERS_H

#include <stdbool.h>

struct lattice__boot_parameter {
    const char *name;  /* With '_' for '-', which the kernel takes as the same. */
    const char *value; /* Empty if it has none. */
};

/* Cuts the next parameter out of the line at `*cursor`. False at its end, and at "--". */
bool lattice__boot_parameter_next(char **cursor, struct lattice__boot_parameter *parameter);

bool lattice__boot_parameter_looks_secret(const struct lattice__boot_parameter *parameter);
/* Whether it is known to tune the kernel or a driver, or is plainly a switch. */
bool lattice__boot_parameter_tunes(const struct lattice__boot_parameter *parameter);

/* For root=live:URL, the length of the image's file name, which `*name` then points to; else 0. */
int lattice__boot_parameter_find_image(const struct lattice__boot_parameter *parameter,
                                       const char **name);

#endif
