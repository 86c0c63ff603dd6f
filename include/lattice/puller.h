/* The body of lattice-puller, which an agent starts to pull, check or delete one image. */
#ifndef LATTICE_PULLER_H
#define LATTICE_PULLER_H

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Does what the agent at the other end of the socket `fd` asks, and tells it how that went. It
 *  takes over the process, which exits as soon as the agent loses interest. @since 0.1 */
lattice_status lattice_puller_serve(int fd, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
