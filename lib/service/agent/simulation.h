/* The file in a spool that says what is wrong with the node's simulated GPUs. */
#ifndef LATTICE_SERVICE_AGENT_SIMULATION_H
#define LATTICE_SERVICE_AGENT_SIMULATION_H

#include <lattice/probe.h>

#include "core/message/message.h"
#include "lattice/v1/spool.pb-c.h"

/* Gives an empty one if there is no file. */
lattice_status lattice__simulation_load(const char *spool, struct lattice__arena *arena,
                                        PB(Simulation) **simulation, lattice_error *error);
lattice_status lattice__simulation_save(const char *spool, PB(Simulation) *simulation,
                                        lattice_error *error);

/* The UUIDs, ended by NULL. */
lattice_status lattice__simulation_name_gpus(const char *spool, const char *spool_id, size_t count,
                                             struct lattice__arena *arena, const char ***uuids,
                                             lattice_error *error);
/* Gives a device the faults that one GPU has there, and no others. */
lattice_status lattice__simulation_apply(const PB(Simulation) *simulation, size_t gpu,
                                         lattice_prober *prober, size_t device,
                                         lattice_error *error);

#endif
