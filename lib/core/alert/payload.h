/* A batch of alerts as each service takes it. A lack of memory shows in `body->failed`. */
#ifndef LATTICE_CORE_ALERT_PAYLOAD_H
#define LATTICE_CORE_ALERT_PAYLOAD_H

#include "core/alert/alert.h"

struct lattice__payload {
    const char *cluster;
    const struct lattice__alert_batch *batch;
    const char *routing_key; /* PagerDuty's. */
    uint64_t repeat_ms;      /* How soon Alertmanager will hear again of what is firing. */
};

typedef void lattice__payload_fn(const struct lattice__payload *payload,
                                 struct lattice__buffer *body);
lattice__payload_fn lattice__webhook_payload, lattice__slack_payload, lattice__alertmanager_payload;
/* The batch is one incident. It writes nothing if only some of that has been resolved. */
lattice__payload_fn lattice__pagerduty_payload;

/* Without `to`. It must not be used if `arena->failed` is set. */
PB(Letter) lattice__letter_of_alerts(struct lattice__arena *arena,
                                     const struct lattice__payload *payload);

#endif
