/* The REST face of a call. */
#ifndef LATTICE_SYSTEM_NET_REST_H
#define LATTICE_SYSTEM_NET_REST_H

#include "core/message/json.h"
#include "system/net/rpc.h"

/* Sets `call->method`. Fails with NOT_FOUND. */
lattice_status lattice__rest_find_method(struct lattice__call *call, lattice_error *error);
/* Fills `call->request` from the body, the query and the path; a later one overrides. */
lattice_status lattice__rest_read_request(struct lattice__call *call, lattice_error *error);
/* Only the query and the path, as a new object whose values are text or lists of it. */
lattice_status lattice__rest_read_url(struct lattice__call *call, json_t **out,
                                      lattice_error *error);
void lattice__rest_write_reply(struct lattice__call *call, const void *message);
void lattice__rest_write_end(struct lattice__call *call, const lattice_error *failure);
void lattice__rest_write_failure(const lattice_error *failure, struct lattice__buffer *body);

#endif
