/* The processor: a thread on each core runs the body at once, and the cores check each other. */
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/clock.h"
#include "system/os/file.h"
#include "system/probe/backend.h"
#include "system/probe/host.h"

enum {
    /* Twice, so that a core which errs now and then contradicts itself, even if it is alone. */
    LEAST_ROUNDS = 2,
    HEAT_STEPS = 20000,
    LARGEST_CPUINFO_BYTES = 16 << 20,
};

struct core {
    struct cpu *cpu;
    int number;
    uint32_t index;
    pthread_t thread;
    bool is_started;
};

struct cpu {
    struct core *cores;
    uint32_t core_count;
    enum lattice__vectors vectors;

    struct lattice__run *run;
    uint64_t until_ms;
    uint32_t *memory;
    struct lattice__record slices[MEMORY_SLICES];
    pthread_mutex_t lock; /* For the run's tally. */
};

static const char *read_model(struct lattice__arena *arena, const char *otherwise)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    const char *line = NULL;
    if (lattice__file_read("/proc/cpuinfo", LARGEST_CPUINFO_BYTES, &text, NULL) == LATTICE_OK &&
        text.data)
        line = strstr(text.data, "model name");
    arena->failed |= text.failed;
    const char *name = line ? strstr(line, ": ") : NULL;
    return name ? lattice__arena_memdup(arena, name + 2, strcspn(name + 2, "\n"))
                : lattice__arena_strdup(arena, otherwise);
}

static lattice_status open_cpu(const lattice_prober_options *options, struct lattice__arena *arena,
                               struct lattice__devices *devices, lattice_error *error)
{
    static const char *const vector_names[] = { "baseline", "AVX2", "AVX-512" };
    (void)options;
    cpu_set_t allowed;
    struct utsname host;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || uname(&host) != 0)
        return lattice__fail_errno(error, errno, "", "cannot list this machine's cores");
    struct cpu *cpu = lattice__arena_calloc(arena, 1, sizeof(*cpu));
    struct core *cores = lattice__arena_calloc(arena, (size_t)CPU_COUNT(&allowed), sizeof(*cores));
    devices->list = lattice__arena_calloc(arena, 1, sizeof(*devices->list));
    if (arena->failed)
        return lattice__fail_nomem(error);
    cpu->cores = cores;
    cpu->vectors = lattice__host_vectors();
    for (int number = 0; number < CPU_SETSIZE; number++) {
        if (CPU_ISSET(number, &allowed)) {
            cores[cpu->core_count] = (struct core){ cpu, number, cpu->core_count };
            cpu->core_count++;
        }
    }
    /* The model of the special functions is the C library's. */
    char library[64] = "";
    confstr(_CS_GNU_LIBC_VERSION, library, sizeof(library));
    pthread_mutex_init(&cpu->lock, NULL);
    devices->state = cpu;
    devices->count = 1;
    devices->list[0] = (lattice_device){
        .kind = LATTICE_DEVICE_CPU,
        .uuid = lattice__arena_format(arena, "CPU-%s", host.nodename),
        .model = read_model(arena, host.machine),
        .fingerprint = lattice__arena_format(arena, "%s %s, %s, probes %d", host.machine,
                                             vector_names[cpu->vectors], library, PROBE_REVISION),
        .link_group = "",
        .units = cpu->core_count,
    };
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static void close_cpu(void *state)
{
    struct cpu *cpu = state;
    pthread_mutex_destroy(&cpu->lock);
}

static void hand_in(struct cpu *cpu, const struct lattice__record *record)
{
    pthread_mutex_lock(&cpu->lock);
    lattice__tally_add(&cpu->run->tally, &cpu->run->launch, record);
    pthread_mutex_unlock(&cpu->lock);
}

static void test_core(struct cpu *cpu)
{
    uint32_t shared[MOST_SHARED_WORDS];
    struct lattice__record record;
    if (cpu->run->deep_ms) {
        struct lattice__launch heat = { .kernel = HEAT_KERNEL, .warps = 8, .steps = HEAT_STEPS };
        lattice__block_run_whole(&heat, 0, shared, cpu->vectors, NULL, &record);
    }
    uint32_t before = (uint32_t)sched_getcpu();
    lattice__block_run_whole(&cpu->run->launch, 0, shared, cpu->vectors, NULL, &record);
    record.unit_before = before;
    record.unit_after = (uint32_t)sched_getcpu();
    hand_in(cpu, &record);
}

/* A phase passes over all of the core's slices before the next, to push each out of its caches. */
static void test_slices(struct cpu *cpu, uint32_t first)
{
    struct lattice__launch launch = cpu->run->launch;
    for (launch.phase = 0; launch.phase < MEMORY_PHASES; launch.phase++) {
        for (uint32_t slice = first; slice < MEMORY_SLICES; slice += cpu->core_count) {
            struct lattice__record *record = &cpu->slices[slice];
            if (launch.phase == 0)
                *record = (struct lattice__record){ .unit_before = slice, .unit_after = slice };
            lattice__block_run(&launch, slice, cpu->memory + (size_t)slice * launch.words,
                               cpu->vectors, NULL, record);
            if (launch.phase == MEMORY_PHASES - 1)
                hand_in(cpu, record);
        }
    }
}

static void *work_on_core(void *argument)
{
    const struct core *core = argument;
    struct cpu *cpu = core->cpu;
    if (cpu->memory && core->index >= MEMORY_SLICES)
        return NULL;
    for (int round = 0; !atomic_load(&cpu->run->is_cancelled); round++) {
        uint64_t now_ms = lattice__monotonic_ms();
        if (now_ms >= cpu->run->deadline_ms ||
            (round >= (cpu->memory ? 1 : LEAST_ROUNDS) && now_ms >= cpu->until_ms))
            break;
        if (cpu->memory)
            test_slices(cpu, core->index);
        else
            test_core(cpu);
    }
    return NULL;
}

static bool take_memory(struct cpu *cpu, size_t bytes)
{
    struct sysinfo machine;
    if (cpu->run->flags & LATTICE_PROBE_BESIDE_JOB &&
        (sysinfo(&machine) != 0 || (uint64_t)machine.freeram * machine.mem_unit < 8 * bytes))
        return false;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise(memory, bytes, MADV_HUGEPAGE);
    cpu->memory = memory;
    return true;
}

static void run_cpu(void *state, struct lattice__run *run)
{
    struct cpu *cpu = state;
    struct lattice__finding *finding = &run->finding;
    uint32_t probe = run->launch.kernel;
    size_t bytes = (size_t)MEMORY_SLICES * run->launch.words * sizeof(uint32_t);
    uint64_t start_us = lattice__monotonic_us();
    cpu->run = run;
    cpu->until_ms = start_us / 1000 + run->deep_ms;
    cpu->memory = NULL;
    finding->expected_unit_count = probe == LATTICE_PROBE_MEMORY ? MEMORY_SLICES : cpu->core_count;
    if (probe == LATTICE_PROBE_MEMORY && !take_memory(cpu, bytes)) {
        finding->outcome = LATTICE_PROBE_SKIPPED;
        lattice__finding_note(finding, "too little memory is free");
        return;
    }
    for (struct core *core = cpu->cores; core < cpu->cores + cpu->core_count; core++)
        core->is_started =
            lattice__host_thread_start(&core->thread, core->number, work_on_core, core) == 0;
    for (struct core *core = cpu->cores; core < cpu->cores + cpu->core_count; core++) {
        if (core->is_started)
            pthread_join(core->thread, NULL);
    }
    if (cpu->memory)
        munmap(cpu->memory, bytes);
    finding->duration_us = lattice__monotonic_us() - start_us;

    lattice__judge(&run->tally, &run->launch, NULL, finding);
    if (finding->outcome != LATTICE_PROBE_MISMATCH && lattice__monotonic_ms() >= run->deadline_ms) {
        finding->outcome = LATTICE_PROBE_TIMED_OUT;
        lattice__finding_note(finding, "its time ran out");
    }
    if (cpu->core_count == 1)
        lattice__finding_note(finding, "one core can only be compared with itself");
    if (probe != LATTICE_PROBE_FMA && probe != LATTICE_PROBE_AES && probe != LATTICE_PROBE_MEMORY)
        lattice__finding_note(finding, "only a model on a CPU");
}

const struct lattice__backend lattice__cpu_backend = {
    .open = open_cpu,
    .run = run_cpu,
    .close = close_cpu,
};
