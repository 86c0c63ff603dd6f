/* Lets the ranks of a step find each other: PMI-1, PMI-2 and PMIx for those of one node, and the
 * fences that join them to the other nodes. */
#ifndef LATTICE_SERVICE_WIREUP_WIREUP_H
#define LATTICE_SERVICE_WIREUP_WIREUP_H

#include "core/message/message.h"
#include "system/os/loop.h"

struct lattice__wireup;

/* The callbacks come from the loop's thread, and must not free the wireup. */
struct lattice__wireup_host {
    struct lattice__loop *loop;
    const PB(StepPlan) *plan; /* It must outlive the wireup. */
    uint32_t node;
    /* To this node's parent or one of its children. What is sent to one must arrive in order. */
    void (*send)(uint32_t neighbour, const void *bytes, size_t size, void *userdata);
    /* The step must end everywhere. `why` names the rank, which is -1 if none is to blame. */
    void (*fail)(int64_t rank, int exit_code, const char *why, void *userdata);
    void *userdata;
};

/* One in a process. It may start threads, with every signal blocked, which outlive it. */
lattice_status lattice__wireup_new(const struct lattice__wireup_host *host,
                                   struct lattice__wireup **out, lattice_error *error);
/* Accepts NULL. */
void lattice__wireup_free(struct lattice__wireup *wireup);

/* For each rank of this node, before it starts. Appends its variables to `env`, each ended by a
 * NUL; they outrank all others, and one without '=' is to be unset. `*fd` is -1, or a descriptor
 * that the rank must have as `child_fd` and that the caller then closes. */
lattice_status lattice__wireup_add_rank(struct lattice__wireup *wireup, uint32_t rank, int child_fd,
                                        struct lattice__buffer *env, int *fd, lattice_error *error);
/* Whether the rank had joined and had not taken its leave, so that others may wait for it. It first
 * reads what the rank left unread, and so may call `fail`, as for an abort. */
bool lattice__wireup_on_exit(struct lattice__wireup *wireup, uint32_t rank);
void lattice__wireup_receive(struct lattice__wireup *wireup, uint32_t neighbour, const void *bytes,
                             size_t size);

#endif
