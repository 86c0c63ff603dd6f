/* What the files of this directory share. */
#ifndef LATTICE_SERVICE_WIREUP_PARTS_H
#define LATTICE_SERVICE_WIREUP_PARTS_H

#include <lattice/pmi.h>

#include "base/macros.h"
#include "core/pmi/allgather.h"
#include "service/wireup/wireup.h"

/* The namespace of the PMIx servers, whose ranks are their nodes. */
#define LATTICE__PMIX_SERVER_NAME "lattice"

struct lattice__wireup_rank {
    struct lattice__wireup *wireup;
    uint32_t number;
    int fd; /* The other end of its PMI_FD, or -1. */
    struct lattice__watch *watch;
    bool has_used_pmix, is_in_pmix;
};

/* A private directory for the files of libpmix and of Open MPI. */
struct lattice__scratch {
    char path[80];
    int lock; /* -1 until it is made. */
};

struct lattice__wireup {
    struct lattice__wireup_host host;
    char job_name[64];
    struct lattice__wireup_rank *ranks; /* Those of this node, in order. */
    uint32_t rank_count;
    bool has_failed;

    lattice_pmi *pmi;                /* NULL unless it is offered, */
    struct lattice__pmix_port *port; /* and so is this. */
    struct lattice__pmix *pmix;      /* NULL until a rank connects. */
    uint32_t pmix_leaves;            /* Clients that have finalized, and are still connected. */
    struct lattice__scratch scratch;
    bool shares_host; /* With other nodes, as in a local cluster. */

    struct lattice__allgather allgather;
    struct lattice__timer *timeout;
    uint32_t searched_child;
    struct lattice__task desertion;
    uint32_t deserter, deserted_fence;
};

/* wireup.c. Only the first failure is passed on. `rank` is -1 if none is to blame. */
void lattice__wireup_fail(struct lattice__wireup *wireup, int64_t rank, const lattice_error *cause);
void lattice__wireup_abort(struct lattice__wireup *wireup, uint32_t rank, int exit_code,
                           const char *message);
void lattice__wireup_arrive(struct lattice__wireup *wireup, enum lattice__allgather_dialect dialect,
                            const void *data, size_t size);
/* NULL for a rank of another node. */
struct lattice__wireup_rank *lattice__wireup_find_rank(const struct lattice__wireup *wireup,
                                                       uint32_t number);

/* channels.c: PMI-1 and PMI-2, over a socket for each rank. */
lattice_status lattice__channels_start(struct lattice__wireup *wireup, lattice_error *error);
lattice_status lattice__channel_open(struct lattice__wireup_rank *rank, int *child_end,
                                     lattice_error *error);
/* Deals with what is left to read. */
void lattice__channel_drain(struct lattice__wireup_rank *rank);
void lattice__channel_close(struct lattice__wireup_rank *rank);

/* variables.c */
bool lattice__wireup_is_on_loopback(const struct lattice__wireup *wireup);
void lattice__wireup_add_variables(const struct lattice__wireup *wireup, uint32_t rank,
                                   int child_fd, struct lattice__buffer *env);

/* scratch.c */
lattice_status lattice__scratch_name(struct lattice__scratch *scratch, lattice_error *error);
bool lattice__scratch_is_path(const char *path);
/* Does nothing the second time. */
lattice_status lattice__scratch_make(struct lattice__scratch *scratch, lattice_error *error);
void lattice__scratch_remove(struct lattice__scratch *scratch);

/* pmix_port.c: where ranks reach PMIx. The _free functions accept NULL. */
lattice_status lattice__pmix_port_new(struct lattice__wireup *wireup,
                                      struct lattice__pmix_port **out, lattice_error *error);
void lattice__pmix_port_free(struct lattice__pmix_port *port);
uint16_t lattice__pmix_port_get_number(const struct lattice__pmix_port *port);

/* pmix_server.c: libpmix. It sets `wireup->pmix`, also on failure. */
lattice_status lattice__pmix_start(struct lattice__wireup *wireup, lattice_error *error);
void lattice__pmix_free(struct lattice__pmix *pmix);
/* A new connection to it. */
lattice_status lattice__pmix_connect(struct lattice__pmix *pmix, int *fd, lattice_error *error);
/* Deals with all that its thread has reported. */
void lattice__pmix_drain(struct lattice__pmix *pmix);
void lattice__pmix_finish_fence(struct lattice__pmix *pmix, const void *data, size_t size);

#endif
