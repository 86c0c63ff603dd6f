#include "service/agent/simulation.h"

#include "base/error.h"
#include "system/runtime/spool.h"

enum {
    VERSION = 1
};

lattice_status lattice__simulation_load(const char *spool, struct lattice__arena *arena,
                                        PB(Simulation) **simulation, lattice_error *error)
{
    lattice_status status = lattice__spool_load(spool, "simulation", PB_TYPE(simulation), VERSION,
                                                arena, simulation, error);
    if (status != LATTICE_ERR_NOT_FOUND)
        return status;
    *simulation = lattice__message_new(arena, PB_TYPE(simulation));
    return *simulation ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__simulation_save(const char *spool, PB(Simulation) *simulation,
                                        lattice_error *error)
{
    simulation->version = VERSION;
    return lattice__spool_save(spool, "simulation", simulation, error);
}

lattice_status lattice__simulation_name_gpus(const char *spool, const char *spool_id, size_t count,
                                             struct lattice__arena *arena, const char ***uuids,
                                             lattice_error *error)
{
    PB(Simulation) *simulation;
    TRY(lattice__simulation_load(spool, arena, &simulation, error));
    const char **names = lattice__arena_calloc(arena, count + 1, sizeof(*names));
    for (size_t i = 0; names && i < count; i++) {
        size_t swaps = 0;
        for (size_t j = 0; j < simulation->n_replaced; j++)
            swaps += simulation->replaced[j] == i;
        names[i] = swaps ? lattice__arena_format(arena, "SIM-%.12s-%zu-r%zu", spool_id, i, swaps)
                         : lattice__arena_format(arena, "SIM-%.12s-%zu", spool_id, i);
    }
    if (arena->failed)
        return lattice__fail_nomem(error);
    *uuids = names;
    return LATTICE_OK;
}

lattice_status lattice__simulation_apply(const PB(Simulation) *simulation, size_t gpu,
                                         lattice_prober *prober, size_t device,
                                         lattice_error *error)
{
    TRY(lattice_prober_set_fault(prober, device, NULL, error));
    for (size_t i = 0; i < simulation->n_faults; i++) {
        const PB(SimulatedFault) *stored = simulation->faults[i];
        lattice_probe_fault fault = {
            .size = sizeof(fault),
            .probe = stored->probe,
            .unit = stored->unit,
            .rate = stored->rate,
            .bits = stored->bits,
            .from_celsius = stored->from_celsius,
            .operand_mask = stored->operand_mask,
            .operand_value = stored->operand_value,
        };
        if (stored->gpu == gpu)
            TRY(lattice_prober_set_fault(prober, device, &fault, error));
    }
    return LATTICE_OK;
}
