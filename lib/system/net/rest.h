/* The REST face of a call. */
#ifndef LATTICE_SYSTEM_NET_REST_H
#define LATTICE_SYSTEM_NET_REST_H

#include "system/net/rpc.h"

/* Sets `call->method`. Fails with NOT_FOUND. */
lattice_status lattice__rest_find_method(struct lattice__call *call, lattice_error *error);
/* Fills `call->request` from the body, the query and the path; a later one overrides. */
lattice_status lattice__rest_read_request(struct lattice__call *call, lattice_error *error);
void lattice__rest_write_reply(struct lattice__call *call, const void *message);
void lattice__rest_write_end(struct lattice__call *call, const lattice_error *failure);

#endif
