/* NVSentinel's events as ours. It does no I/O. */
#ifndef LATTICE_SERVICE_AGENT_HEALTH_NVSENTINEL_H
#define LATTICE_SERVICE_AGENT_HEALTH_NVSENTINEL_H

#include "core/health/event.h"
#include "datamodels/platform_connector.pb-c.h"

/* Checks and copies it, as lattice__health_event_copy() does. */
lattice_status lattice__nvsentinel_read(struct lattice__arena *arena,
                                        const Datamodels__HealthEvent *given,
                                        lattice_health_event *event, lattice_error *error);

/* Whether `given` is `name`, or that with a domain, in any case. */
bool lattice__nvsentinel_names(const char *given, const char *name);

#endif
