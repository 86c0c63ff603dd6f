/* What a script's header alone sets, for `submit --dry-run`. */
#ifndef LATTICE_CORE_SLURM_DIRECTIVES_H
#define LATTICE_CORE_SLURM_DIRECTIVES_H

#include "core/slurm/draft.h"

struct lattice__directives {
    struct lattice__directive {
        const char *key;  /* NULL ends the list. */
        const char *text; /* NULL: the value is `number`. */
        uint64_t number;
    } items[9];
};

/* Call it when only the header has been applied. The result points into the draft's memory. */
struct lattice__directives lattice__directives_of(const struct lattice__draft *draft);
lattice_status lattice__directives_to_json(const struct lattice__directives *directives,
                                           char **json, lattice_error *error);

#endif
