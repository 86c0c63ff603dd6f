/* Who is calling, and what they may do. */
#ifndef LATTICE_SERVICE_SERVER_CALLER_H
#define LATTICE_SERVICE_SERVER_CALLER_H

#include "service/server/server.h"

enum lattice__permission {
    LATTICE__ANYONE,    /* Whoever is known, a job too. The handler checks who owns what. */
    LATTICE__PEOPLE,    /* Not a job. */
    LATTICE__OPERATORS, /* And admins. */
    LATTICE__ADMINS,
    LATTICE__AGENTS, /* Root or the server's own user, on the Unix socket. */
};

struct lattice__caller {
    struct lattice__claims claims;
    const struct lattice__peer *peer; /* NULL for a token. */
};

static inline const struct lattice__claims *claims_of(const struct lattice__call *call)
{
    return &((const struct lattice__caller *)call->caller)->claims;
}

lattice_status lattice__callers_open(struct lattice__server *server, lattice_error *error);
lattice_status lattice__caller_admit(struct lattice__call *call, const char *token, int unix_fd,
                                     lattice_error *error);
/* The account that the caller's jobs run as. It is lent until the next call or command. */
lattice_status lattice__caller_identity(struct lattice__call *call, PB(Identity) *identity,
                                        lattice_error *error);

enum lattice__access {
    LATTICE__TO_SEE,    /* Its owner, operators and admins. */
    LATTICE__TO_MANAGE, /* Its owner and admins. This includes its output. */
};
bool lattice__caller_may(const struct lattice__call *call, enum lattice__access access,
                         const struct lattice__allocation *allocation);
/* Fails with NOT_FOUND or DENIED. */
lattice_status lattice__caller_find_job(const struct lattice__call *call, uint64_t id,
                                        enum lattice__access access,
                                        struct lattice__allocation **allocation,
                                        lattice_error *error);

#endif
