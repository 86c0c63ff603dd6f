/* Makes one SM of a simulated GPU lie, and catches it. For real GPUs, select LATTICE_DEVICE_CUDA,
 * set program_dir to where lattice-prober is, and leave the fault out.
 * cc probe.c $(pkg-config --cflags --libs lattice-engines) */
#include <poll.h>
#include <stdio.h>

#include <lattice/probe.h>

static void report(const lattice_probe_result *result)
{
    printf("%s: %s, %zu of %zu units reached", lattice_probe_name(result->probe),
           lattice_probe_outcome_name(result->outcome), result->unit_count,
           result->expected_unit_count);
    for (size_t i = 0; i < result->unit_count; i++) {
        if (result->units[i].outcome == LATTICE_PROBE_MISMATCH)
            printf(", SM %u is wrong", result->units[i].unit);
    }
    putchar('\n');
}

int main(void)
{
    lattice_prober_options options = { .size = sizeof(options), .kind = LATTICE_DEVICE_SIM };
    lattice_probe_fault fault = {
        .size = sizeof(fault),
        .probe = LATTICE_PROBE_TENSOR,
        .unit = 3,
        .rate = 1,
    };
    lattice_prober *prober = NULL;
    lattice_error error;
    lattice_status status = lattice_prober_new(&options, &prober, &error);
    if (status == LATTICE_OK)
        status = lattice_prober_set_fault(prober, 0, &fault, &error);

    for (uint32_t probe = 1; status == LATTICE_OK && probe <= LATTICE_PROBE_COUNT; probe++) {
        lattice_probe_request request = { .size = sizeof(request), .probe = probe };
        status = lattice_prober_start(prober, 0, &request, &error);
        if (status != LATTICE_OK)
            break;
        struct pollfd readable = { .fd = lattice_prober_get_fd(prober), .events = POLLIN };
        const lattice_probe_result *result;
        while (!(result = lattice_prober_poll(prober)))
            poll(&readable, 1, -1);
        report(result);
    }
    if (status != LATTICE_OK)
        fprintf(stderr, "%s\n", error.message);
    lattice_prober_free(prober);
    return status != LATTICE_OK;
}
