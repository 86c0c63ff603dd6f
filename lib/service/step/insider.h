/* A thread that is in the step's container. The rest of this process stays on the node, where its
 * libraries are, and has the thread start the ranks. */
#ifndef LATTICE_SERVICE_STEP_INSIDER_H
#define LATTICE_SERVICE_STEP_INSIDER_H

#include <lattice/error.h>

struct lattice__insider;

/* Leaves `*out` NULL if the step has no container. Otherwise the process has no capability left
 * afterwards. The caller is its only thread, and has every signal blocked. */
lattice_status lattice__insider_new(struct lattice__insider **out, lattice_error *error);
/* Accepts NULL. Ranks that still run are killed. */
void lattice__insider_free(struct lattice__insider *insider);

/* Waits for the call. With NULL for `insider`, it is made on this thread. */
void lattice__insider_call(struct lattice__insider *insider, void (*task)(void *userdata),
                           void *userdata);

#endif
