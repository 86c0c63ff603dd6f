#include "fixture.h"

#include <poll.h>

lattice_prober *prober;

void open_prober(lattice_prober_options options)
{
    close_prober();
    options.size = sizeof(options);
    assert_ok(lattice_prober_new(&options, &prober, &last_error));
}

void close_prober(void)
{
    lattice_prober_free(prober);
    prober = NULL;
}

void start_run(size_t device, lattice_probe_request request)
{
    assert_ok(lattice_prober_start(prober, device, &request, &last_error));
}

static void wait_for_descriptor(void)
{
    poll(&(struct pollfd){ lattice_prober_get_fd(prober), POLLIN }, 1, -1);
}

const lattice_probe_result *next_result(void)
{
    const lattice_probe_result *result;
    while (!(result = lattice_prober_poll(prober)))
        wait_for_descriptor();
    return result;
}

void wait_until_released(size_t device)
{
    for (;; wait_for_descriptor()) {
        ck_assert_ptr_null(lattice_prober_poll(prober));
        if (lattice_prober_is_released(prober, device))
            return;
    }
}

const lattice_probe_result *run_probe(lattice_probe_request request)
{
    start_run(0, request);
    return next_result();
}

long wrong_unit(const lattice_probe_result *result)
{
    long wrong = -1;
    for (size_t i = 0; i < result->unit_count; i++) {
        if (result->units[i].outcome != LATTICE_PROBE_PASSED)
            wrong = wrong == -1 ? (long)result->units[i].unit : -2;
    }
    return wrong;
}
