/* What HTTP/2's client and server do alike. */
#ifndef LATTICE_SYSTEM_NET_HTTP2_SESSION_H
#define LATTICE_SYSTEM_NET_HTTP2_SESSION_H

#include <nghttp2/nghttp2.h>

#include "system/net/transport.h"

enum {
    LATTICE__MOST_STREAMS = 100
};

nghttp2_nv lattice__http2_header(const char *name, const char *value);
/* Queues our settings. */
bool lattice__http2_greet(nghttp2_session *session);
/* These move bytes between the transport's buffers and the session. False means that it broke. */
bool lattice__http2_receive(nghttp2_session *session, struct lattice__transport *transport);
bool lattice__http2_send(nghttp2_session *session, struct lattice__transport *transport);

#endif
