#include "base/bitset.h"
#include "core/hardware/hardware.h"

static uint32_t fit_of_links(const PB(Hardware) *hardware, const struct lattice__gpu_choice *choice)
{
    uint64_t strongest = 0;
    for (size_t i = 0; i < hardware->n_links; i++)
        strongest = GREATER(strongest, hardware->links[i]->megabytes_per_second);
    if (!strongest || lattice__bitset_count(choice->gpus, LATTICE__GPU_WORDS) < 2)
        return 1000;
    return (uint32_t)(choice->weakest_megabytes_per_second * UINT64_C(1000) / strongest);
}

/* The GPUs count for one half and the CPUs for the other, unless there are only the one kind. */
static uint32_t fit_of_domains(const PB(Hardware) *hardware, const uint64_t *gpus, size_t cpu_count)
{
    size_t gpus_in[LATTICE__MOST_DOMAINS] = { 0 }, gpu_count = 0, best = 0;
    BITSET_FOR_EACH (gpu, gpus, hardware->n_gpus) {
        gpus_in[hardware->gpus[gpu]->domain]++;
        gpu_count++;
    }
    if (hardware->n_memory < 2 || (!gpu_count && !cpu_count))
        return 1000;
    for (size_t i = 0; i < hardware->n_memory; i++) {
        size_t cpus = LESSER(hardware->memory[i]->cpu_count, cpu_count);
        size_t of_gpus = gpu_count ? 1000 * gpus_in[i] / gpu_count : 0;
        size_t of_cpus = cpu_count ? 1000 * cpus / cpu_count : 0;
        best = GREATER(best, (of_gpus + of_cpus) / (gpu_count && cpu_count ? 2 : 1));
    }
    return (uint32_t)best;
}

lattice_status lattice__hardware_fit(const PB(Hardware) *hardware, const uint64_t *free,
                                     size_t gpu_count, size_t cpu_count,
                                     struct lattice__hardware_fit *fit, lattice_error *error)
{
    if (!hardware) {
        *fit = (struct lattice__hardware_fit){ 1000, 1000 };
        return LATTICE_OK;
    }
    uint64_t all[LATTICE__GPU_WORDS] = { 0 };
    if (hardware->n_gpus)
        lattice__bitset_add_range(all, 0, hardware->n_gpus);
    struct lattice__gpu_choice choice;
    TRY(lattice__hardware_choose_gpus(hardware, free ? free : all, NULL, gpu_count, &choice,
                                      error));
    fit->links = fit_of_links(hardware, &choice);
    fit->locality = fit_of_domains(hardware, choice.gpus, cpu_count);
    return LATTICE_OK;
}
