/* Health events as messages, and back. */
#ifndef LATTICE_CORE_MESSAGE_HEALTH_EVENT_H
#define LATTICE_CORE_MESSAGE_HEALTH_EVENT_H

#include "core/health/event.h"
#include "core/message/message.h"
#include "lattice/v1/health_event.pb-c.h"

/* It borrows the event's text. NULL, with `arena->failed` set, when memory runs out. */
PB(HealthEvent) *lattice__health_event_to_message(struct lattice__arena *arena,
                                                  const lattice_health_event *event);
/* Checks and copies it, as lattice__health_event_copy() does. */
lattice_status lattice__health_event_from_message(struct lattice__arena *arena,
                                                  const PB(HealthEvent) *message,
                                                  lattice_health_event *event,
                                                  lattice_error *error);

#endif
