/* What a leader has observed of the jobs that have ports or scale. None of it is replicated. */
#ifndef LATTICE_SERVICE_SERVER_SERVICES_SERVICES_H
#define LATTICE_SERVICE_SERVER_SERVICES_SERVICES_H

#include <lattice/scaler.h>

#include "lattice/v1/serving.pb-c.h"
#include "service/server/session.h"

struct lattice__leader_services {
    struct lattice__map by_id; /* Each such job that is live. */
    uint64_t start_ms;         /* Monotonic. */
    uint64_t clock_offset_ms;  /* From the monotonic clock to the state's, as the lead began. */
};

struct lattice__metric_value {
    double value;
    uint64_t expiry_ms; /* Monotonic. */
};

struct lattice__served_replica {
    char address[INET6_ADDRSTRLEN];
    bool is_ready, was_ready;
    struct lattice__metric_value metric;
    char problem[128]; /* With that. */
    char node[];
};

/* All but the first two are of the attempt that runs. */
struct lattice__served_job {
    struct lattice__server *server;
    uint64_t id;
    struct lattice__map replicas;        /* By node. */
    size_t inherited_replicas;           /* That ran as the lead began. */
    struct lattice__metric_value metric; /* Of the job as a whole. */
    char failure[256];                   /* Of the last replica that has failed. */

    lattice_scaler *scaler;
    struct lattice__timer *timer;
    uint64_t evaluation_count, evaluated_ms;
    uint32_t evaluated_nodes;
    lattice_scaler_decision decision;
};

static inline const struct lattice__allocation *job_of(const struct lattice__served_job *served)
{
    return lattice__state_allocation(served->server->state, served->id);
}

/* part.c */
/* Makes one if need be. Fails with NOT_FOUND unless the job runs a replica there. */
lattice_status lattice__served_find_replica(struct lattice__served_job *served, const char *node,
                                            struct lattice__served_replica **replica,
                                            lattice_error *error);

/* metrics.c */
lattice__handler lattice__serve_report_metric;
void lattice__served_take_sample(struct lattice__served_replica *replica,
                                 const PB(MetricSample) *sample);
/* NaN if there is no recent one. */
double lattice__served_get_value(const struct lattice__served_job *served);

/* sizing.c */
lattice_status lattice__sizing_start(struct lattice__served_job *served, lattice_error *error);
void lattice__sizing_stop(struct lattice__served_job *served);
bool lattice__sizing_drains(const struct lattice__served_job *served, const char *node);
void lattice__sizing_show(const struct lattice__served_job *served, struct lattice__arena *arena,
                          PB(Allocation) *view);

/* registry.c */
lattice__handler lattice__serve_list_services, lattice__serve_lookup_service;
void lattice__registry_show(const struct lattice__served_job *served, PB(Allocation) *view);

#endif
