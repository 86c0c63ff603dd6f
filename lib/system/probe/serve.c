/* The child's side: takes orders for one GPU. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/hardware/nvml.h"
#include "system/os/clock.h"
#include "system/probe/context.h"

#define LEAST_FREE_BYTES (UINT64_C(4) << 30)

/* Asked before there is a context, which itself takes some hundred MiB. NULL if nothing is. */
static const char *obstacle_beside_job(const struct lattice__sensors *sensors)
{
    struct lattice__gpu_use use;
    if (!lattice__sensors_read_use(sensors, &use))
        return "the driver does not say how much memory the job leaves free";
    if (use.is_exclusive)
        return "the GPU's compute mode allows no second process";
    if (use.uses_mps)
        return "the job shares the GPU through MPS";
    if (use.free_bytes < GREATER(use.total_bytes / 4, LEAST_FREE_BYTES))
        return "the job leaves too little memory free";
    return NULL;
}

static void carry_out(struct lattice__context *context, const struct lattice__sensors *sensors,
                      const struct lattice__order *order)
{
    struct lattice__report *report = context->report;
    bool is_beside_job = order->flags & LATTICE_PROBE_BESIDE_JOB;
    const char *obstacle = is_beside_job ? obstacle_beside_job(sensors) : NULL;
    memset(report, 0, sizeof(*report));
    if (obstacle) {
        lattice__report_fail(report, LATTICE_PROBE_SKIPPED, obstacle);
    } else {
        uint64_t start_us = lattice__monotonic_us();
        lattice__context_run(context, order);
        report->duration_us = lattice__monotonic_us() - start_us;
    }
    report->is_ending |= is_beside_job;
    report->readings = lattice__sensors_read(sensors);
}

static lattice_status take_orders(struct lattice__context *context,
                                  const struct lattice__sensors *sensors, lattice_error *error)
{
    uint64_t build = lattice__probe_build();
    while (!context->report->is_ending) {
        struct lattice__order order;
        ssize_t size = recv(context->fd, &order, sizeof(order), MSG_TRUNC);
        if (size == 1 || (size < 0 && errno == EINTR))
            continue;
        if (size == 0 || (size < 0 && errno == ECONNRESET))
            break;
        if (size != sizeof(order) || order.build != build)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Try `lattice probe run`.",
                                 "descriptor %d is not that of a prober of this build",
                                 context->fd);
        carry_out(context, sensors, &order);
        if (send(context->fd, context->report, sizeof(*context->report), MSG_NOSIGNAL) < 0)
            break;
    }
    return LATTICE_OK;
}

lattice_status lattice_prober_serve(const char *uuid, int fd, lattice_error *error)
{
    /* While the driver hangs, nothing here would notice that the parent has gone. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    OWNED(lattice_free) struct lattice__report *report = lattice__calloc(1, sizeof(*report));
    if (!report || setenv("CUDA_VISIBLE_DEVICES", uuid, true) != 0)
        return lattice__fail_nomem(error);
    struct lattice__context context = { uuid, fd, report };
    struct lattice__sensors *sensors = lattice__sensors_open(uuid);
    lattice_status status = take_orders(&context, sensors, error);
    lattice__sensors_close(sensors);
    lattice_free(context.records);
    return status;
}
