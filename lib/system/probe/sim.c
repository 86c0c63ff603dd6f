/* Simulated GPUs: the real bodies, cut short, with faults. They test no hardware. */
#include <string.h>

#include "base/error.h"
#include "system/os/clock.h"
#include "system/os/random.h"
#include "system/probe/backend.h"
#include "system/probe/host.h"

enum {
    DEFAULT_UNITS = 8,
    LEAST_SLICES = 8,
    MOST_FAULTS = 64,
    IDLE_CELSIUS = 45,
    DEEP_CELSIUS = 83,
};

struct faults {
    size_t count;
    lattice_probe_fault list[MOST_FAULTS];
};

struct sim {
    uint32_t units;
    uint64_t random;
    uint32_t memory[MOST_SHARED_WORDS];
    pthread_mutex_t lock;
    struct faults *faults; /* For each device. */
};

static uint64_t draw_random(struct sim *sim)
{
    sim->random += UINT64_C(0x9e3779b97f4a7c15);
    return lattice__hash_step(lattice__hash_step(sim->random >> 32, sim->random), 0);
}

static uint32_t count_units(const struct sim *sim, uint32_t probe)
{
    return probe == LATTICE_PROBE_MEMORY ? GREATER(sim->units, LEAST_SLICES) : sim->units;
}

static lattice_status open_sim(const lattice_prober_options *options, struct lattice__arena *arena,
                               struct lattice__devices *devices, lattice_error *error)
{
    if (options->units > MOST_UNITS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "a simulated GPU has at most %d units, not %u", MOST_UNITS,
                             options->units);
    static const char *const one[] = { "SIM-0", NULL };
    const char *const *uuids = options->uuids ? options->uuids : one;
    size_t count = 0;
    while (uuids[count])
        count++;
    struct sim *sim = lattice__arena_calloc(arena, 1, sizeof(*sim));
    struct faults *faults = lattice__arena_calloc(arena, count + 1, sizeof(*faults));
    const char *fingerprint = lattice__arena_format(arena, "simulated, probes %d", PROBE_REVISION);
    devices->list = lattice__arena_calloc(arena, count + 1, sizeof(*devices->list));
    if (arena->failed)
        return lattice__fail_nomem(error);
    sim->units = options->units ? options->units : DEFAULT_UNITS;
    sim->faults = faults;
    pthread_mutex_init(&sim->lock, NULL);
    devices->state = sim;
    devices->count = count;
    for (size_t i = 0; i < count; i++) {
        devices->list[i] = (lattice_device){
            .kind = LATTICE_DEVICE_SIM,
            .uuid = lattice__arena_strdup(arena, uuids[i]),
            .model = "simulated GPU",
            .fingerprint = fingerprint,
            .link_group = "",
            .units = sim->units,
        };
    }
    if (arena->failed)
        return lattice__fail_nomem(error);
    return lattice__random_bytes(&sim->random, sizeof(sim->random), error);
}

static void close_sim(void *state)
{
    struct sim *sim = state;
    pthread_mutex_destroy(&sim->lock);
}

static lattice_status check_fault(const struct sim *sim, const lattice_probe_fault *fault,
                                  lattice_error *error)
{
    if (fault->probe > LATTICE_PROBE_COUNT)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no probe %u", fault->probe);
    if (fault->unit >= count_units(sim, fault->probe))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Units are numbered from 0.",
                             "the simulated GPU has no unit %u among its %u", fault->unit,
                             count_units(sim, fault->probe));
    if (!(fault->rate >= 0 && fault->rate <= 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a rate from 0 to 1.",
                             "a fault cannot have the rate %g", fault->rate);
    if (fault->operand_value & ~fault->operand_mask)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "no operand has the value %#x under the mask %#x",
                             fault->operand_value, fault->operand_mask);
    return LATTICE_OK;
}

static lattice_status set_fault(void *state, size_t device, const lattice_probe_fault *fault,
                                lattice_error *error)
{
    struct sim *sim = state;
    struct faults *faults = &sim->faults[device];
    size_t at = 0;
    if (fault) {
        TRY(check_fault(sim, fault, error));
        while (at < faults->count &&
               (faults->list[at].probe != fault->probe || faults->list[at].unit != fault->unit))
            at++;
        if (at == MOST_FAULTS)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Remove them first.",
                                 "a simulated GPU has at most %d faults", MOST_FAULTS);
    }
    pthread_mutex_lock(&sim->lock);
    if (fault)
        faults->list[at] = *fault;
    faults->count = fault ? GREATER(faults->count, at + 1) : 0;
    pthread_mutex_unlock(&sim->lock);
    return LATTICE_OK;
}

static lattice_readings make_readings(struct sim *sim, bool is_deep)
{
    int32_t celsius = (is_deep ? DEEP_CELSIUS : IDLE_CELSIUS) + (int32_t)(draw_random(sim) % 4);
    return (lattice_readings){
        .present = LATTICE_READING_TEMPERATURE | LATTICE_READING_MEMORY_TEMPERATURE |
                   LATTICE_READING_POWER | LATTICE_READING_CLOCKS | LATTICE_READING_ECC |
                   LATTICE_READING_REMAPPED_ROWS,
        .temperature_celsius = celsius,
        .memory_temperature_celsius = celsius + 5,
        .power_milliwatts = is_deep ? 650000 : 120000,
        .unit_clock_mhz = is_deep ? 1700 : 1900,
        .memory_clock_mhz = 2600,
    };
}

/* The one of the unit's faults that fires in this run, or NULL. */
static const lattice_probe_fault *firing(struct sim *sim, const struct faults *faults,
                                         const struct lattice__run *run, uint32_t unit)
{
    for (size_t i = 0; i < faults->count; i++) {
        const lattice_probe_fault *fault = &faults->list[i];
        if (fault->unit == unit && (!fault->probe || fault->probe == run->launch.kernel) &&
            run->finding.readings.temperature_celsius >= fault->from_celsius &&
            (double)(draw_random(sim) >> 11) * 0x1p-53 < fault->rate)
            return fault;
    }
    return NULL;
}

/* Runs the block once to count the fault's chances, and again to flip a bit at one of them. */
static void run_faulty_block(struct sim *sim, const struct lattice__launch *launch,
                             const lattice_probe_fault *fault, struct lattice__record *record)
{
    struct lattice__flip flip = { fault->operand_mask, fault->operand_value };
    lattice__block_run_whole(launch, fault->unit, sim->memory, VECTORS_BASELINE, &flip, record);
    if (flip.chances == 0)
        return;
    flip.at_chance = draw_random(sim) % flip.chances;
    flip.chances = 0;
    while (!flip.bit)
        flip.bit = UINT32_C(1) << draw_random(sim) % 32 & (fault->bits ? fault->bits : UINT32_MAX);
    lattice__block_run_whole(launch, fault->unit, sim->memory, VECTORS_BASELINE, &flip, record);
}

static void run_sim(void *state, struct lattice__run *run)
{
    struct sim *sim = state;
    uint64_t start_us = lattice__monotonic_us();
    struct faults faults;
    pthread_mutex_lock(&sim->lock);
    faults.count = sim->faults[run->device].count;
    memcpy(faults.list, sim->faults[run->device].list, faults.count * sizeof(*faults.list));
    pthread_mutex_unlock(&sim->lock);
    run->finding.readings = make_readings(sim, run->flags & LATTICE_PROBE_DEEP);
    run->finding.expected_unit_count = count_units(sim, run->launch.kernel);

    /* Sound units all compute what the host does, so that is done once. */
    struct lattice__record sound, faulty;
    lattice__block_run_whole(&run->launch, 0, sim->memory, lattice__host_vectors(), NULL, &sound);
    uint64_t answer = lattice__record_exact(&run->launch, &sound);
    for (uint32_t unit = 0; unit < run->finding.expected_unit_count; unit++) {
        const lattice_probe_fault *fault = firing(sim, &faults, run, unit);
        struct lattice__record *record = fault ? &faulty : &sound;
        if (fault)
            run_faulty_block(sim, &run->launch, fault, record);
        record->unit_before = record->unit_after = unit;
        lattice__tally_add(&run->tally, &run->launch, record);
    }
    lattice__judge(&run->tally, &run->launch, &answer, &run->finding);
    run->finding.duration_us = lattice__monotonic_us() - start_us;
}

const struct lattice__backend lattice__sim_backend = {
    .open = open_sim,
    .run = run_sim,
    .set_fault = set_fault,
    .close = close_sim,
    .shares_thread = true,
};
