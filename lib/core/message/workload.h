/* What a job asks for beside its nodes: from text and from <lattice/job.h> to messages. These check
 * only the form. What the values mean together is for admission. */
#ifndef LATTICE_CORE_MESSAGE_WORKLOAD_H
#define LATTICE_CORE_MESSAGE_WORKLOAD_H

#include <lattice/job.h>

#include "core/message/message.h"

/* In place of a uenv, it turns down the one that a default would give. */
#define LATTICE__NO_UENV "none"

/* workload_text.c */

/* A DataMount, an ExposedPort, a LivenessProbeSpec and a CheckpointSpec each have the form of their
 * submit option. */
bool lattice__message_has_text_form(const ProtobufCMessageDescriptor *type);
lattice_status lattice__message_read_text_form(struct lattice__arena *arena, const char *text,
                                               void *message, lattice_error *error);
/* "0.8", "80%", or a duration such as "100ms", which gives seconds. */
lattice_status lattice__scale_target_read(const char *text, double *target, lattice_error *error);

/* workload.c */

/* Adds to a message that has its resources, constraints and lifecycle. */
lattice_status lattice__workload_to_message(struct lattice__arena *arena,
                                            const lattice_job_spec *spec,
                                            PB(AllocationSpec) *message, lattice_error *error);
/* Whether it is unbounded or reactive. */
bool lattice__spec_is_service(const PB(AllocationSpec) *spec);
/* Takes from `defaults` what `own` rules out, such as a uenv where `own` names an image. */
void lattice__software_narrow(PB(Software) *defaults, const PB(Software) *own);
/* lattice__message_fill(), without the defaults that go against the spec's own choices. It changes
 * `defaults`. */
void lattice__spec_fill(PB(AllocationSpec) *spec, PB(AllocationSpec) *defaults);

#endif
