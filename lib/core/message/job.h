/* Between the structs of <lattice/job.h> and their messages. */
#ifndef LATTICE_CORE_MESSAGE_JOB_H
#define LATTICE_CORE_MESSAGE_JOB_H

#include <lattice/job.h>

#include "core/message/message.h"

/* The message borrows the text of `spec`. */
lattice_status lattice__spec_to_message(struct lattice__arena *arena, const lattice_job_spec *spec,
                                        PB(AllocationSpec) **out, lattice_error *error);
lattice_status lattice__job_from_message(const PB(Allocation) *message, lattice_job **out,
                                         lattice_error *error);
lattice_status lattice__explanation_from_message(const PB(Explanation) *message,
                                                 lattice_job_explanation **out,
                                                 lattice_error *error);

/* Each gives an empty message where the spec has none. */
const PB(Resources) *lattice__spec_resources(const PB(AllocationSpec) *spec);
const PB(Constraints) *lattice__spec_constraints(const PB(AllocationSpec) *spec);
const PB(Lifecycle) *lattice__spec_lifecycle(const PB(AllocationSpec) *spec);

/* Whether "NAME=value" holds a credential that no job should inherit. */
bool lattice__variable_is_token(const char *variable);

#endif
