/* NVIDIA's GPUs. This process never starts CUDA: a child does for each GPU, and is judged here. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "system/hardware/gpus.h"
#include "system/hardware/nvml.h"
#include "system/os/clock.h"
#include "system/os/file.h"
#include "system/os/process.h"
#include "system/probe/answers.h"
#include "system/probe/child.h"

enum {
    CLOSE_GRACE_MS = 2000
};

struct cuda {
    uint64_t build;
    struct lattice__answers *answers;
    struct lattice__child *children;
    size_t count;
};

/* Such as "pci0000:40". */
static const char *find_link_group(struct lattice__arena *arena, const struct lattice__gpu *gpu)
{
    char path[PATH_MAX];
    const char *root = NULL;
    if (*gpu->pci_address &&
        realpath(lattice__path_join("/sys/bus/pci/devices", gpu->pci_address).text, path))
        root = strstr(path, "/pci");
    return root ? lattice__arena_memdup(arena, root + 1, strcspn(root + 1, "/")) : "";
}

static lattice_device describe(struct lattice__arena *arena, const struct lattice__gpu *gpu,
                               uint64_t build)
{
    return (lattice_device){
        .kind = LATTICE_DEVICE_CUDA,
        .uuid = gpu->uuid,
        .model = gpu->model,
        .fingerprint = lattice__arena_format(arena, "%s, driver %s, probes %016" PRIx64,
                                             *gpu->architecture ? gpu->architecture : gpu->model,
                                             *gpu->driver ? gpu->driver : "unknown", build),
        .link_group = find_link_group(arena, gpu),
    };
}

static lattice_status find_devices(const lattice_prober_options *options,
                                   struct lattice__arena *arena, uint64_t build,
                                   struct lattice__devices *devices, lattice_error *error)
{
    struct lattice__log log = { options->log, options->userdata }, silence = { NULL };
    const char *const *uuids = options->uuids;
    if (!uuids) {
        struct lattice__gpus visible;
        TRY(lattice__gpus_find(arena, lattice__gpus_visible_here(), &log, &visible, error));
        size_t kept = 0;
        for (size_t i = 0; i < visible.count; i++) {
            const char *reason = lattice__gpu_why_unprobed(visible.uuids[i]);
            if (reason)
                lattice__log(&log, LATTICE_LOG_WARNING, "%s is left out: %s", visible.uuids[i],
                             reason);
            else
                visible.uuids[kept++] = visible.uuids[i];
        }
        visible.uuids[kept] = NULL;
        uuids = visible.uuids;
    }
    if (!*uuids)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "See what nvidia-smi lists, and what CUDA_VISIBLE_DEVICES allows.",
                             "there is no NVIDIA GPU to probe");
    struct lattice__gpu *all = NULL;
    size_t total;
    TRY(lattice__nvml_list(arena, options->uuids ? &log : &silence, &all, &total, error));
    while (uuids[devices->count])
        devices->count++;
    devices->list = lattice__arena_calloc(arena, devices->count, sizeof(*devices->list));
    for (size_t i = 0; devices->list && i < devices->count; i++) {
        size_t at = 0;
        while (at < total && strcmp(all[at].uuid, uuids[i]) != 0)
            at++;
        if (at == total)
            return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "`nvidia-smi -L` lists them.",
                                 "there is no GPU %.80s", uuids[i]);
        devices->list[i] = describe(arena, &all[at], build);
    }
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status open_cuda(const lattice_prober_options *options, struct lattice__arena *arena,
                                struct lattice__devices *devices, lattice_error *error)
{
    if (lattice__kernels_size == 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Build Lattice where nvcc 12.8 or later is, with -Dcuda=enabled.",
                             "this build has no probes for NVIDIA GPUs");
    uint64_t build = lattice__probe_build();
    const char *program;
    TRY(find_devices(options, arena, build, devices, error));
    TRY(lattice__program_find(arena, options->program_dir, "lattice-prober", &program, error));
    struct cuda *cuda = lattice__arena_calloc(arena, 1, sizeof(*cuda));
    struct lattice__child *children =
        lattice__arena_calloc(arena, devices->count, sizeof(*children));
    struct lattice__answers *answers = lattice__answers_open(arena, devices->count);
    if (!answers)
        return lattice__fail_nomem(error);
    *cuda = (struct cuda){ build, answers, children, devices->count };
    for (size_t i = 0; i < devices->count; i++) {
        children[i].program = program;
        children[i].uuid = devices->list[i].uuid;
    }
    devices->state = cuda;
    return LATTICE_OK;
}

static void close_cuda(void *state)
{
    struct cuda *cuda = state;
    uint64_t until_ms = lattice__monotonic_ms() + CLOSE_GRACE_MS;
    for (size_t i = 0; i < cuda->count; i++)
        lattice__child_kill(&cuda->children[i]);
    for (size_t i = 0; i < cuda->count; i++) {
        if (!lattice__child_end(&cuda->children[i], -1, until_ms))
            lattice__child_abandon(&cuda->children[i]);
    }
    lattice__answers_close(cuda->answers);
}

static lattice_status prepare(void *state, const struct lattice__launch *launch,
                              lattice_error *error)
{
    const struct cuda *cuda = state;
    return lattice__answers_want(cuda->answers, launch, error);
}

static void run_cuda(void *state, struct lattice__run *run)
{
    struct cuda *cuda = state;
    struct lattice__child *child = &cuda->children[run->device];
    const struct lattice__report *report = &child->report;
    struct lattice__finding *finding = &run->finding;
    lattice_error error;
    const char *reason = lattice__gpu_why_unprobed(child->uuid);
    if (reason || prepare(cuda, &run->launch, &error) != LATTICE_OK) {
        finding->outcome = LATTICE_PROBE_SKIPPED;
        lattice__finding_note(finding, "%s", reason ? reason : error.message);
        return;
    }
    struct lattice__order order = { cuda->build, run->deep_ms, run->flags, run->launch };
    lattice__child_ask(child, &order, run);
    if (atomic_load(&run->is_cancelled))
        return;
    finding->expected_unit_count = report->expected_unit_count;
    finding->duration_us = report->duration_us;
    finding->readings = report->readings;
    if (!report->failure || report->tally.count) {
        uint64_t answer = lattice__answers_get(cuda->answers, &run->launch);
        lattice__judge(&report->tally, &run->launch, &answer, finding);
    }
    /* A wrong answer before a crash is still a wrong answer. */
    if (report->failure && finding->outcome != LATTICE_PROBE_MISMATCH) {
        finding->outcome = report->failure;
        finding->unit_count = finding->digest = 0;
        *finding->detail = 0;
    }
    if (*report->detail)
        lattice__finding_note(finding, "%s", report->detail);
}

static bool release(void *state, struct lattice__run *run)
{
    struct cuda *cuda = state;
    return lattice__child_end(&cuda->children[run->device], run->cancel_fd, UINT64_MAX);
}

const struct lattice__backend lattice__cuda_backend = {
    .open = open_cuda,
    .run = run_cuda,
    .release = release,
    .prepare = prepare,
    .close = close_cuda,
};
