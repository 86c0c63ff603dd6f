/* The faults that a source has reported and not yet cleared, so that it emits only changes. A fault
 * is known by its check and its first entity, which alone is saved and named when it ends. Set
 * `context`, and zero the rest. */
#ifndef LATTICE_SYSTEM_HEALTH_FAULTS_H
#define LATTICE_SYSTEM_HEALTH_FAULTS_H

#include <jansson.h>

#include "base/list.h"
#include "system/health/source.h"

struct lattice__faults {
    const struct lattice__source_context *context;
    struct lattice__list open;
};

/* Emits it unless only its message, metadata or later entities are new. Fails with NOMEM. */
lattice_status lattice__faults_raise(struct lattice__faults *faults,
                                     const lattice_health_event *event, lattice_error *error);
/* Spares an entity's faults the next sweep: it could not be looked at. */
void lattice__faults_keep(struct lattice__faults *faults, const char *entity);
/* Clears those that have not been raised or kept since the last sweep. */
void lattice__faults_sweep(struct lattice__faults *faults);

/* The open fault of `entity` that has `code`, or NULL. */
const lattice_health_event *lattice__faults_find(const struct lattice__faults *faults,
                                                 const char *entity, const char *code);
void lattice__faults_restate(const struct lattice__faults *faults);

/* `more` is what else the source remembers. It may be NULL; otherwise `save` takes it, and
 * `restore` gives it, or NULL. */
void lattice__faults_save(const struct lattice__faults *faults, json_t *more,
                          struct lattice__buffer *bytes);
lattice_status lattice__faults_restore(struct lattice__faults *faults, const char *bytes,
                                       size_t size, json_t **more, lattice_error *error);
void lattice__faults_forget(struct lattice__faults *faults);

/* Notes a reading, if anyone listens. */
void lattice__source_note(const struct lattice__source_context *context, const char *key,
                          const char *format, ...) PRINTF_LIKE(3, 4);

#endif
