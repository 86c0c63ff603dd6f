/* The body of lattice-stager, which an agent starts to stage, list, upload or evict data. */
#ifndef LATTICE_STAGER_H
#define LATTICE_STAGER_H

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Carries out the order in the file `order_fd`, and reports to the agent on the socket
 *  `report_fd`. It takes over the process, which ends if the agent loses interest. @since 0.1 */
lattice_status lattice_stager_serve(int order_fd, int report_fd, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
