/* Who is calling, and what they may do. */
#ifndef LATTICE_SERVICE_SERVER_CALLER_H
#define LATTICE_SERVICE_SERVER_CALLER_H

#include "service/server/server.h"

enum lattice__permission {
    LATTICE__ANYONE,    /* Whoever is known, a job too. The handler checks who owns what. */
    LATTICE__PEOPLE,    /* Not a job. */
    LATTICE__OPERATORS, /* And admins. */
    LATTICE__ADMINS,
    LATTICE__AGENTS,  /* A node's certificate; or on the Unix socket, root or the server's own user.
                       */
    LATTICE__MEMBERS, /* A member's certificate, on its own behalf. */
};

/* Without any of the first three, a call goes to the leader and commits a change. */
enum lattice__trait {
    LATTICE__READS = 1,   /* The leader first makes sure that it still leads. */
    LATTICE__LOCAL = 2,   /* Any member answers by itself. */
    LATTICE__INFORMS = 4, /* The leader answers if there is one. */
    LATTICE__NAMES_JOB =
        8, /* Its `id` and `array_index` name a job, which may have left the state. */
    LATTICE__SHOWS_MARKS = 16, /* It waits a moment for those of a GPU that was just quarantined. */
};

struct lattice__caller {
    struct lattice__claims claims;
    const char *token;            /* NULL if it has none, */
    const PB(Identity) *identity; /* and if it has one. */
    bool is_agent, is_member;     /* On its own behalf. */

    lattice__handler *then; /* For the gate, like the next two. */
    uint64_t deadline_ms, retry_ms;
    lattice__handler *with_job;                  /* For recall.c, like the rest. */
    uint64_t job_id;                             /* That the request names, */
    bool names_task;                             /* and whether it does so by an index. */
    const struct lattice__allocation *ended_job; /* The call's own copy. */
};

static inline struct lattice__caller *caller_of(const struct lattice__call *call)
{
    return call->caller;
}

static inline const struct lattice__claims *claims_of(const struct lattice__call *call)
{
    return &((const struct lattice__caller *)call->caller)->claims;
}

/* Or an admin. */
static inline bool lattice__caller_is_operator(const struct lattice__call *call)
{
    return claims_of(call)->role == PB_ENUM(ROLE, ADMIN) ||
           claims_of(call)->role == PB_ENUM(ROLE, OPERATOR);
}

lattice_status lattice__callers_open(struct lattice__server *server, lattice_error *error);
lattice_status lattice__caller_admit(struct lattice__call *call, const char *token, int unix_fd,
                                     lattice_error *error);
/* A job's token holds only while its attempt runs, which only the leader knows for sure. */
lattice_status lattice__caller_check_job(const struct lattice__call *call, lattice_error *error);
/* The account that the caller's jobs run as. It is lent until the next call or command. */
lattice_status lattice__caller_identity(struct lattice__call *call, PB(Identity) *identity,
                                        lattice_error *error);

enum lattice__access {
    LATTICE__TO_SEE,    /* Its owner, operators and admins. */
    LATTICE__TO_MANAGE, /* Its owner and admins. This includes its output. */
};
bool lattice__caller_may(const struct lattice__call *call, enum lattice__access access,
                         const struct lattice__allocation *allocation);
/* Keeps those of `ids` that the caller may see. */
void lattice__caller_hide_jobs(const struct lattice__call *call, uint64_t *ids, size_t *count);
/* Copies a job that has ended, so that the call still finds it when the state has forgotten it. */
lattice_status lattice__caller_keep_job(struct lattice__call *call, const PB(StoredAllocation) *job,
                                        lattice_error *error);
/* `job` may be NULL. These fail with NOT_FOUND or DENIED. */
lattice_status lattice__caller_check_access(const struct lattice__call *call, uint64_t id,
                                            enum lattice__access access,
                                            const struct lattice__allocation *job,
                                            lattice_error *error);
lattice_status lattice__caller_find_job(const struct lattice__call *call, uint64_t id,
                                        enum lattice__access access,
                                        const struct lattice__allocation **allocation,
                                        lattice_error *error);

#endif
