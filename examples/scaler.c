/* An hour in the life of a service whose load rises and falls. */
#include <stdio.h>

#include <lattice/scaler.h>

int main(void)
{
    lattice_scaler_options options = { .size = sizeof(options), .max_nodes = 8, .target = 100 };
    lattice_scaler *scaler = NULL;
    lattice_error error;
    lattice_status status = lattice_scaler_new(&options, &scaler, &error);

    lattice_scaler_observation seen = { .size = sizeof(seen), .nodes = 1, .wanted_nodes = 1 };
    for (unsigned minute = 0; minute < 60 && status == LATTICE_OK; minute++) {
        double requests = minute < 20 ? 350 : 60;
        seen.now_ms = minute * UINT64_C(60000);
        seen.value = requests / seen.nodes;
        lattice_scaler_decision decision;
        status = lattice_scaler_evaluate(scaler, &seen, &decision, &error);
        if (status != LATTICE_OK || decision.wanted_nodes == seen.nodes)
            continue;
        printf("minute %2u: %u nodes; %s\n", minute, decision.wanted_nodes, decision.reason);
        seen.nodes = seen.wanted_nodes = decision.wanted_nodes;
        seen.changed_ms = seen.now_ms;
    }
    if (status != LATTICE_OK)
        fprintf(stderr, "%s\n", error.message);
    lattice_scaler_free(scaler);
    return status != LATTICE_OK;
}
