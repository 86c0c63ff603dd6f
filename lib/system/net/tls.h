/* TLS 1.3 under one certificate authority. A session only turns bytes into other bytes. */
#ifndef LATTICE_SYSTEM_NET_TLS_H
#define LATTICE_SYSTEM_NET_TLS_H

#include <lattice/pki.h>

#include "base/buffer.h"
#include "base/log.h"

#define LATTICE__HOLDER_SCHEME "lattice://"

enum {
    LATTICE__MOST_MEMBER_ID = 65535
};

/* Whom a certificate names, as in lattice://node/n1. */
struct lattice__holder {
    lattice_holder_kind kind; /* 0: there is no certificate, or it names nobody. */
    char name[256];
    uint32_t member_id;
};
const char *lattice__holder_kind_name(lattice_holder_kind kind);

struct lattice__tls_files {
    const char *ca, *cert, *key; /* A client that uses a token needs only the first. */
};

struct lattice__tls;
/* Copies `files`. A later session reads them again if they have changed. */
lattice_status lattice__tls_new(const struct lattice__tls_files *files,
                                const struct lattice__log *log, struct lattice__tls **out,
                                lattice_error *error);
/* After its sessions. Accepts NULL. */
void lattice__tls_free(struct lattice__tls *tls);
/* As of when it was made. */
const struct lattice__holder *lattice__tls_get_self(const struct lattice__tls *tls);

struct lattice__tls_session;
/* A client accepts only a member for its server. A server accepts a client with no certificate.
 * NULL when memory runs out. */
struct lattice__tls_session *lattice__tls_session_new(struct lattice__tls *tls, bool is_client);
void lattice__tls_session_free(struct lattice__tls_session *session);
/* NULL until the handshake is through. */
const struct lattice__holder *
lattice__tls_session_get_peer(const struct lattice__tls_session *session);

/* Keeps what came from the wire for the next call of _turn(). False when memory runs out. */
bool lattice__tls_session_receive(struct lattice__tls_session *session, const void *bytes,
                                  size_t size);
/* These add to `sealed` what must go on the wire, and return NULL, or what went wrong. _turn()
 * moves the handshake on and adds to `plain`. */
const char *lattice__tls_session_turn(struct lattice__tls_session *session,
                                      struct lattice__buffer *plain,
                                      struct lattice__buffer *sealed);
const char *lattice__tls_session_seal(struct lattice__tls_session *session, const void *bytes,
                                      size_t size, struct lattice__buffer *sealed);

#endif
