/* Where an OCI image has its way, and where its job does. */
#ifndef LATTICE_CORE_STEP_IMAGE_ENV_H
#define LATTICE_CORE_STEP_IMAGE_ENV_H

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

/* What an image's Env, which ends with NULL, does to a job's variables. `tools` goes to the end of
 * PATH. Lack of memory sets `arena->failed`. */
PB(VariableEdit) **lattice__image_edits(struct lattice__arena *arena, const char *const *env,
                                        const char *tools, size_t *count);

/* Whether the node's directory of that name would cover the image's own software. */
bool lattice__image_needs_path(const char *path);

#endif
