#include "service/service.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "system/os/config.h"

lattice_status lattice__service_open(lattice_service *service,
                                     const lattice_service_options *options,
                                     const struct lattice__setting *table, void *values,
                                     lattice_error *error)
{
    lattice_service_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    service->log = (struct lattice__log){ given.log, given.log_userdata };
    struct lattice__settings settings = { table, values, &service->arena };
    TRY(lattice__config_load(&settings, given.config_path, given.settings, error));
    return lattice__loop_open(&service->loop, error);
}

void lattice_service_free(lattice_service *service)
{
    if (!service)
        return;
    service->close(service);
    lattice__loop_close(&service->loop);
    lattice__arena_clear(&service->arena);
    lattice_free(service);
}

lattice_status lattice_service_run(lattice_service *service, lattice_error *error)
{
    return lattice__loop_run(&service->loop, error);
}

void lattice_service_stop(lattice_service *service)
{
    lattice__loop_interrupt(&service->loop);
}

int lattice_service_get_fd(const lattice_service *service)
{
    return lattice__loop_get_fd(&service->loop);
}

int lattice_service_get_timeout_ms(const lattice_service *service)
{
    return lattice__loop_get_timeout_ms(&service->loop);
}

lattice_status lattice_service_process(lattice_service *service, lattice_error *error)
{
    return lattice__loop_process(&service->loop, error);
}
