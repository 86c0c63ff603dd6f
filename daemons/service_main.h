/* The main function of the server and of the agent. */
#ifndef LATTICE_SERVICE_MAIN_H
#define LATTICE_SERVICE_MAIN_H

#include <stdbool.h>

#include <lattice/service.h>

struct service_program {
    const char *name, *summary, *default_config;
    lattice_status (*create)(const lattice_service_options *, lattice_service **, lattice_error *);
    bool is_server;
};

int service_main(const struct service_program *program, int argc, char **argv);

#endif
