/* A batch of alerts in words. Nodes of which the same is said share a line. */
#ifndef LATTICE_CORE_ALERT_DIGEST_H
#define LATTICE_CORE_ALERT_DIGEST_H

#include <inttypes.h>

#include "core/alert/alert.h"

#define LATTICE__LOSS_FORMAT \
    "Earlier alerts that were dropped or refused: %" PRIu64 ". See `lattice alerts list`."

struct lattice__digest_line {
    const char *text;
    size_t alert_count;
};

struct lattice__digest {
    const char *title;                  /* Of our own words and of names, and under 600 bytes. */
    const char *nodes;                  /* A host list, perhaps cut short. */
    const char *loss;                   /* NULL if no alert was lost. */
    struct lattice__digest_line *lines; /* The gravest first, and the resolved last. */
    size_t line_count;
};

/* It must not be used if `arena->failed` is set. */
struct lattice__digest lattice__digest_of(struct lattice__arena *arena, const char *cluster,
                                          const struct lattice__alert_batch *batch);
/* Appends as many lines as fit, and says how many alerts that leaves out. `append` may make text
 * longer, which counts. */
void lattice__digest_write(const struct lattice__digest *digest, size_t most_bytes,
                           void (*append)(struct lattice__buffer *text, const char *line),
                           struct lattice__buffer *text);

#endif
