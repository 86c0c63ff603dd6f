/* What a uenv says of itself in meta/env.json, and the views that a job chooses from it. */
#ifndef LATTICE_CORE_STEP_VIEWS_H
#define LATTICE_CORE_STEP_VIEWS_H

#include "base/document.h"
#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

struct lattice__uenv_meta {
    const char *name, *mount;
    const char *default_view;           /* May be NULL. */
    const struct lattice__value *views; /* May be NULL. */
};

/* Changes only what the text gives. Fails with INVALID, LIMIT or NOMEM. */
lattice_status lattice__uenv_meta_read(struct lattice__arena *arena, const char *text, size_t size,
                                       struct lattice__uenv_meta *meta, lattice_error *error);

struct lattice__views {
    PB(VariableEdit) **edits;
    size_t edit_count;
    char *names; /* For UENV_VIEW: MOUNT:UENV:VIEW, with commas. */
};

/* `wanted` has VIEW or UENV:VIEW, with commas, or is "none". An image of which it names no view
 * gives its default. */
lattice_status lattice__views_choose(struct lattice__arena *arena,
                                     const struct lattice__uenv_meta *images, size_t count,
                                     const char *wanted, struct lattice__views *views,
                                     lattice_error *error);

#endif
