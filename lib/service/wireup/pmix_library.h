/* libpmix, opened at run time, and told of the step. */
#ifndef LATTICE_SERVICE_WIREUP_PMIX_LIBRARY_H
#define LATTICE_SERVICE_WIREUP_PMIX_LIBRARY_H

#include <pmix.h>
#include <pmix_server.h>

#include "service/wireup/parts.h"

#define LATTICE__PMIX_FUNCTIONS(X) \
    X(PMIx_Error_string)           \
    X(PMIx_server_init)            \
    X(PMIx_server_register_nspace) \
    X(PMIx_server_register_client) \
    X(PMIx_server_setup_fork)

struct lattice__pmix_library {
#define MEMBER(name) __typeof__(name) *(name);
    LATTICE__PMIX_FUNCTIONS(MEMBER)
#undef MEMBER
    uint16_t port; /* Its own. */
};

/* Starts the server and its threads, on one of which `module` is called. It runs until the process
 * ends: PMIx_server_finalize can hang once a client has died in a fence. */
lattice_status lattice__pmix_library_start(struct lattice__pmix_library *library,
                                           const struct lattice__wireup *wireup,
                                           pmix_server_module_t *module, lattice_error *error);
/* Tells it of the step's layout, and of this node's ranks, whose callbacks get `object`. */
lattice_status lattice__pmix_library_register(struct lattice__pmix_library *library,
                                              const struct lattice__wireup *wireup, void *object,
                                              lattice_error *error);

#endif
