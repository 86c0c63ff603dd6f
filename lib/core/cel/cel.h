/* Conditions over `event` and `node`, in the subset of CEL that doc/cel.md describes. */
#ifndef LATTICE_CORE_CEL_CEL_H
#define LATTICE_CORE_CEL_CEL_H

#include <stdbool.h>

#include <lattice/health_event.h>

#include "base/macros.h"

/* What a condition sees as `node`. NULL text is empty. */
struct lattice__cel_node {
    const char *name;
    const char *rack; /* Or its group in the topology. */
    const char *gpu_type;
    const char *const *features; /* Each is a label too: "key=value", or "key" for "key=true". */
    size_t feature_count;
    const lattice_health_pair *labels;
    size_t label_count;
    uint32_t gpu_count;
};

/* Never changes, so threads may share it. */
struct lattice__cel;

/* Fails with NOMEM, or with INVALID: "column 7: event has no field isFatl", and a hint. */
lattice_status lattice__cel_compile(const char *text, struct lattice__cel **out,
                                    lattice_error *error);
/* Accepts NULL. */
void lattice__cel_free(struct lattice__cel *condition);
DEFINE_OWNED(struct lattice__cel, lattice__cel_free)

/* Fails with NOMEM, with LIMIT if it costs too much, or with INVALID if the result is an error of
 * CEL's, such as a missing key. `*holds` is then false. */
lattice_status lattice__cel_test(const struct lattice__cel *condition,
                                 const lattice_health_event *event,
                                 const struct lattice__cel_node *node, bool *holds,
                                 lattice_error *error);

#endif
