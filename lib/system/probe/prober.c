/* The handle: hands runs to threads, which start when first needed, and takes their findings. */
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <lattice/probe.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "system/os/clock.h"
#include "system/os/random.h"
#include "system/probe/backend.h"
#include "system/probe/host.h"

enum {
    DEFAULT_TIMEOUT_MS = 30000,
    LONGEST_DEEP_MS = 10000,
};

struct slot {
    enum {
        IDLE,
        QUEUED,
        RUNNING,
        FINISHED
    } state;
    bool holds_device, must_release;
    struct lattice__launch launch;
    uint32_t flags;
    struct lattice__finding finding;
};

struct worker {
    lattice_prober *prober;
    size_t first_device, device_count, turn;
    pthread_t thread;
    pthread_cond_t has_work;
    bool is_started;
    enum {
        WAITING,
        PROBING,
        RELEASING
    } activity;
    struct lattice__run run;
};

struct lattice_prober {
    struct lattice__arena arena;
    const struct lattice__backend *backend;
    struct lattice__devices devices;
    lattice_device_kind kind;
    uint64_t timeout_ms;
    int fd;
    size_t turn;
    lattice_probe_result result;
    struct lattice__finding lent;

    pthread_mutex_t lock; /* For all below, but a worker's `run`. */
    bool is_ending;
    struct slot *slots;
    struct worker *workers;
    size_t worker_count;
};

DEFINE_OWNED(lattice_prober, lattice_prober_free)

static void copy_finding(struct lattice__finding *to, const struct lattice__finding *from)
{
    memcpy(to, from,
           offsetof(struct lattice__finding, units) + from->unit_count * sizeof(*from->units));
}

static void drain(int fd)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}

/* These two are entered and left with the lock held. */

static void release_device(struct worker *worker, struct slot *slot)
{
    lattice_prober *prober = worker->prober;
    worker->activity = RELEASING;
    pthread_mutex_unlock(&prober->lock);
    bool is_released = prober->backend->release(prober->devices.state, &worker->run);
    pthread_mutex_lock(&prober->lock);
    if (is_released) {
        slot->holds_device = slot->must_release = false;
        eventfd_write(prober->fd, 1);
    }
}

static void probe_device(struct worker *worker, struct slot *slot)
{
    lattice_prober *prober = worker->prober;
    struct lattice__run *run = &worker->run;
    worker->activity = PROBING;
    slot->state = RUNNING;
    slot->holds_device = prober->backend->release != NULL;
    run->launch = slot->launch;
    run->flags = slot->flags;
    pthread_mutex_unlock(&prober->lock);

    run->deadline_ms = lattice__monotonic_ms() + prober->timeout_ms;
    run->deep_ms =
        run->flags & LATTICE_PROBE_DEEP ? LESSER(prober->timeout_ms / 3 + 1, LONGEST_DEEP_MS) : 0;
    lattice__tally_clear(&run->tally);
    memset(&run->finding, 0, offsetof(struct lattice__finding, units));
    prober->backend->run(prober->devices.state, run);

    pthread_mutex_lock(&prober->lock);
    if (run->flags & LATTICE_PROBE_BESIDE_JOB && slot->holds_device && slot->state != QUEUED)
        slot->must_release = true;
    if (slot->state == RUNNING) {
        copy_finding(&slot->finding, &run->finding);
        slot->state = FINISHED;
        eventfd_write(prober->fd, 1);
    }
}

static struct slot *next_task(struct worker *worker)
{
    for (size_t i = 0; i < worker->device_count; i++) {
        worker->run.device = worker->first_device + worker->turn++ % worker->device_count;
        struct slot *slot = &worker->prober->slots[worker->run.device];
        if (slot->state == QUEUED || slot->must_release)
            return slot;
    }
    return NULL;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    lattice_prober *prober = worker->prober;
    pthread_mutex_lock(&prober->lock);
    while (!prober->is_ending) {
        struct slot *slot = next_task(worker);
        if (!slot) {
            pthread_cond_wait(&worker->has_work, &prober->lock);
            continue;
        }
        if (atomic_exchange(&worker->run.is_cancelled, false))
            drain(worker->run.cancel_fd);
        if (slot->must_release)
            release_device(worker, slot);
        else
            probe_device(worker, slot);
        worker->activity = WAITING;
    }
    pthread_mutex_unlock(&prober->lock);
    return NULL;
}

static void interrupt(struct worker *worker)
{
    atomic_store(&worker->run.is_cancelled, true);
    eventfd_write(worker->run.cancel_fd, 1);
}

static struct worker *worker_of(const lattice_prober *prober, size_t device)
{
    return &prober->workers[prober->backend->shares_thread ? 0 : device];
}

static lattice_status start_worker(struct worker *worker, lattice_error *error)
{
    if (worker->is_started)
        return LATTICE_OK;
    worker->run.cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->run.cancel_fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot make a descriptor for probes");
    pthread_cond_init(&worker->has_work, NULL);
    int result = lattice__host_thread_start(&worker->thread, -1, work, worker);
    if (result != 0) {
        pthread_cond_destroy(&worker->has_work);
        close(worker->run.cancel_fd);
        return lattice__fail_errno(error, result, "", "cannot start a thread for probes");
    }
    worker->is_started = true;
    return LATTICE_OK;
}

static lattice_status make_workers(lattice_prober *prober, lattice_error *error)
{
    size_t devices = prober->devices.count;
    size_t count = prober->backend->shares_thread ? 1 : devices;
    prober->slots = lattice__arena_calloc(&prober->arena, devices, sizeof(*prober->slots));
    prober->workers = lattice__arena_calloc(&prober->arena, count, sizeof(*prober->workers));
    if (prober->arena.failed)
        return lattice__fail_nomem(error);
    prober->worker_count = count;
    for (size_t i = 0; i < count; i++) {
        prober->workers[i].prober = prober;
        prober->workers[i].first_device = i;
        prober->workers[i].device_count = devices / count;
    }
    return LATTICE_OK;
}

lattice_status lattice_prober_new(const lattice_prober_options *options, lattice_prober **out,
                                  lattice_error *error)
{
    static const struct lattice__backend *const backends[] = {
        [LATTICE_DEVICE_CUDA] = &lattice__cuda_backend,
        [LATTICE_DEVICE_CPU] = &lattice__cpu_backend,
        [LATTICE_DEVICE_SIM] = &lattice__sim_backend,
    };
    lattice_prober_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    if (given.kind >= ARRAY_LENGTH(backends))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no kind of device %u",
                             given.kind);
    OWNED(lattice_prober_free) lattice_prober *prober = lattice__calloc(1, sizeof(*prober));
    if (!prober)
        return lattice__fail_nomem(error);
    pthread_mutex_init(&prober->lock, NULL);
    prober->kind = given.kind ? given.kind : LATTICE_DEVICE_CUDA;
    prober->backend = backends[prober->kind];
    prober->timeout_ms = given.timeout_ms ? LESSER(given.timeout_ms, DAY_MS) : DEFAULT_TIMEOUT_MS;
    prober->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (prober->fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot make a descriptor for probes");
    TRY(prober->backend->open(&given, &prober->arena, &prober->devices, error));
    if (prober->devices.count == 0)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "there is no GPU to probe");
    TRY(make_workers(prober, error));
    *out = MOVE(prober);
    return LATTICE_OK;
}

void lattice_prober_free(lattice_prober *prober)
{
    if (!prober)
        return;
    pthread_mutex_lock(&prober->lock);
    prober->is_ending = true;
    for (size_t i = 0; i < prober->worker_count; i++) {
        if (prober->workers[i].is_started) {
            interrupt(&prober->workers[i]);
            pthread_cond_signal(&prober->workers[i].has_work);
        }
    }
    pthread_mutex_unlock(&prober->lock);
    for (size_t i = 0; i < prober->worker_count; i++) {
        if (prober->workers[i].is_started) {
            pthread_join(prober->workers[i].thread, NULL);
            pthread_cond_destroy(&prober->workers[i].has_work);
            close(prober->workers[i].run.cancel_fd);
        }
    }
    if (prober->devices.state && prober->backend->close)
        prober->backend->close(prober->devices.state);
    if (prober->fd >= 0)
        close(prober->fd);
    pthread_mutex_destroy(&prober->lock);
    lattice__arena_clear(&prober->arena);
    lattice_free(prober);
}

const lattice_device *lattice_prober_get_device(const lattice_prober *prober, size_t index)
{
    return index < prober->devices.count ? &prober->devices.list[index] : NULL;
}

int lattice_prober_get_fd(const lattice_prober *prober)
{
    return prober->fd;
}

static lattice_status check_device(const lattice_prober *prober, size_t device,
                                   lattice_error *error)
{
    if (device >= prober->devices.count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Devices are numbered from 0.",
                             "there is no device %zu among %zu", device, prober->devices.count);
    return LATTICE_OK;
}

static lattice_status plan(const lattice_prober *prober, const lattice_probe_request *request,
                           struct lattice__launch *launch, uint32_t *flags, lattice_error *error)
{
    lattice_probe_request given;
    TRY(lattice__options_copy(&given, sizeof(given), request, error));
    if (given.probe < 1 || given.probe > LATTICE_PROBE_COUNT)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no probe %u", given.probe);
    if (given.flags & ~(uint32_t)(LATTICE_PROBE_DEEP | LATTICE_PROBE_BESIDE_JOB))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the flags %#x are not all known",
                             given.flags);
    if (given.flags == (LATTICE_PROBE_DEEP | LATTICE_PROBE_BESIDE_JOB))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a deep run cannot be beside a job");
    while (given.seed == 0) {
        TRY(lattice__random_bytes(&given.seed, sizeof(given.seed), error));
        given.seed >>= 11; /* So that any reader of JSON keeps it exactly. */
    }
    *launch = lattice__launch_plan(prober->kind, given.probe, given.flags & LATTICE_PROBE_DEEP,
                                   given.seed);
    *flags = given.flags;
    return LATTICE_OK;
}

lattice_status lattice_prober_prepare(lattice_prober *prober, const lattice_probe_request *request,
                                      uint64_t *seed, lattice_error *error)
{
    struct lattice__launch launch;
    uint32_t flags;
    TRY(plan(prober, request, &launch, &flags, error));
    if (prober->backend->prepare)
        TRY(prober->backend->prepare(prober->devices.state, &launch, error));
    *seed = launch.seed;
    return LATTICE_OK;
}

lattice_status lattice_prober_start(lattice_prober *prober, size_t device,
                                    const lattice_probe_request *request, lattice_error *error)
{
    struct lattice__launch launch;
    uint32_t flags;
    TRY(check_device(prober, device, error));
    TRY(plan(prober, request, &launch, &flags, error));
    struct worker *worker = worker_of(prober, device);
    TRY(start_worker(worker, error));

    struct slot *slot = &prober->slots[device];
    pthread_mutex_lock(&prober->lock);
    bool is_idle = slot->state == IDLE;
    if (is_idle) {
        slot->state = QUEUED;
        slot->launch = launch;
        slot->flags = flags;
        slot->must_release = false;
        if (worker->activity == RELEASING)
            interrupt(worker);
    }
    pthread_mutex_unlock(&prober->lock);
    if (!is_idle)
        return lattice__fail(error, LATTICE_ERR_STATE, "Take its result, or cancel it.",
                             "device %zu already has a run", device);
    pthread_cond_signal(&worker->has_work);
    return LATTICE_OK;
}

static void end_run(lattice_prober *prober, size_t device, bool releases)
{
    if (device >= prober->devices.count)
        return;
    struct slot *slot = &prober->slots[device];
    struct worker *worker = worker_of(prober, device);
    pthread_mutex_lock(&prober->lock);
    if (slot->state == RUNNING)
        interrupt(worker);
    /* A run beside a job may have taken the place of a release, which is then owed again. */
    releases |= slot->state == QUEUED && slot->flags & LATTICE_PROBE_BESIDE_JOB;
    slot->state = IDLE;
    if (releases && slot->holds_device) {
        slot->must_release = true;
        pthread_cond_signal(&worker->has_work);
    } else if (releases) {
        eventfd_write(prober->fd, 1);
    }
    pthread_mutex_unlock(&prober->lock);
}

void lattice_prober_cancel(lattice_prober *prober, size_t device)
{
    end_run(prober, device, false);
}

void lattice_prober_release(lattice_prober *prober, size_t device)
{
    end_run(prober, device, true);
}

bool lattice_prober_is_released(lattice_prober *prober, size_t device)
{
    if (device >= prober->devices.count)
        return true;
    const struct slot *slot = &prober->slots[device];
    pthread_mutex_lock(&prober->lock);
    bool is_released = !slot->holds_device && slot->state != QUEUED && slot->state != RUNNING;
    pthread_mutex_unlock(&prober->lock);
    return is_released;
}

static void lend(lattice_prober *prober, size_t device)
{
    struct slot *slot = &prober->slots[device];
    const struct lattice__finding *finding = &prober->lent;
    copy_finding(&prober->lent, &slot->finding);
    slot->state = IDLE;
    prober->result = (lattice_probe_result){
        .device = device,
        .probe = slot->launch.kernel,
        .outcome = finding->outcome,
        .seed = slot->launch.seed,
        .flags = slot->flags,
        .units = finding->units,
        .unit_count = finding->unit_count,
        .expected_unit_count = finding->expected_unit_count,
        .digest = finding->digest,
        .duration_us = finding->duration_us,
        .readings = finding->readings,
        .detail = finding->detail,
    };
    if (finding->expected_unit_count && slot->launch.kernel != LATTICE_PROBE_MEMORY)
        prober->devices.list[device].units = (uint32_t)finding->expected_unit_count;
}

const lattice_probe_result *lattice_prober_poll(lattice_prober *prober)
{
    bool is_found = false;
    pthread_mutex_lock(&prober->lock);
    for (size_t i = 0; i < prober->devices.count && !is_found; i++) {
        size_t device = prober->turn++ % prober->devices.count;
        is_found = prober->slots[device].state == FINISHED;
        if (is_found)
            lend(prober, device);
    }
    if (!is_found)
        drain(prober->fd);
    pthread_mutex_unlock(&prober->lock);
    return is_found ? &prober->result : NULL;
}

lattice_status lattice_prober_set_fault(lattice_prober *prober, size_t device,
                                        const lattice_probe_fault *fault, lattice_error *error)
{
    lattice_probe_fault given;
    TRY(check_device(prober, device, error));
    if (!prober->backend->set_fault)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Only a simulated GPU can be given a fault.", "%s is real",
                             prober->devices.list[device].uuid);
    TRY(lattice__options_copy(&given, sizeof(given), fault, error));
    return prober->backend->set_fault(prober->devices.state, device, fault ? &given : NULL, error);
}
