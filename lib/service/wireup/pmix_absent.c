/* A build without the headers of libpmix still offers PMIx, so that Open MPI fails aloud. */
#include "base/error.h"
#include "service/wireup/parts.h"

lattice_status lattice__pmix_start(struct lattice__wireup *wireup, lattice_error *error)
{
    (void)wireup;
    return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                         "Build Lattice again with libpmix-dev installed, or use mpirun.",
                         "a rank needs PMIx, and Lattice was built without it");
}

lattice_status lattice__pmix_connect(struct lattice__pmix *pmix, int *fd, lattice_error *error)
{
    (void)pmix, (void)fd;
    return lattice__pmix_start(NULL, error);
}

void lattice__pmix_free(struct lattice__pmix *pmix)
{
    (void)pmix;
}

void lattice__pmix_drain(struct lattice__pmix *pmix)
{
    (void)pmix;
}

void lattice__pmix_finish_fence(struct lattice__pmix *pmix, const void *data, size_t size)
{
    (void)pmix, (void)data, (void)size;
}
