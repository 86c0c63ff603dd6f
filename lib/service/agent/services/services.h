/* What an agent does for a replica: an attempt that has ports, a liveness probe or a metric. */
#ifndef LATTICE_SERVICE_AGENT_SERVICES_SERVICES_H
#define LATTICE_SERVICE_AGENT_SERVICES_SERVICES_H

#include "lattice/v1/serving.pb-c.h"
#include "service/agent/agent.h"

#define LATTICE__ADDRESS_VARIABLE "LATTICE_SERVICE_ADDRESS"

/* Each has a thread from its first use, so that a GPU's driver which hangs holds up no other. */
struct lattice__agent_service {
    struct lattice__worker *kernel_worker, *driver_worker;
};

struct lattice__attempt_service {
    char address[INET6_ADDRSTRLEN];
    int *claims; /* On its ports. */
    size_t claim_count;

    struct lattice__timer *timer; /* Until it has launched, and then for its probes. */
    uint64_t launch_ms, knock_ms;
    struct lattice__knock *knock;
    bool knocks_on_loopback;
    uint32_t failures;
    bool is_ready, was_ready;
    bool is_known; /* Whether it is ready; after a restart of the agent that takes a probe. */
    char verdict[sizeof(((struct lattice__attempt *)0)->message)];

    struct lattice__meter *meter;
};

/* part.c */
void lattice__service_replica_save(const struct lattice__attempt *attempt);
/* `sample` may be NULL. */
void lattice__service_replica_report(const struct lattice__attempt *attempt,
                                     PB(MetricSample) *sample);

/* ports.c */
/* Chooses its address, and keeps other jobs from its ports there. Fails with EXISTS. */
lattice_status lattice__ports_claim(struct lattice__attempt *attempt, lattice_error *error);
/* For one that an earlier agent started. */
void lattice__ports_reclaim(struct lattice__attempt *attempt);
void lattice__ports_release(struct lattice__attempt *attempt);
/* Whether what listens on this port of loopback can be its own. Not if it has been given an address
 * of its own there, since the usual one is then another replica's. */
bool lattice__ports_include_loopback(const struct lattice__attempt *attempt, uint32_t port);

/* liveness.c. It must have launched. */
void lattice__service_replica_check(struct lattice__attempt *attempt);

/* meter.c: sends the metric of a reactive job. */
lattice_status lattice__meter_start(struct lattice__attempt *attempt, lattice_error *error);
void lattice__meter_hurry(struct lattice__attempt *attempt);
void lattice__meter_stop(struct lattice__attempt *attempt);

#endif
