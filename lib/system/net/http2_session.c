#include "system/net/http2_session.h"

#include <string.h>

enum {
    WINDOW_BYTES = 1 << 20
};

nghttp2_nv lattice__http2_header(const char *name, const char *value)
{
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                         NGHTTP2_NV_FLAG_NONE };
}

bool lattice__http2_greet(nghttp2_session *session)
{
    static const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, LATTICE__MOST_STREAMS },
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES },
    };
    return nghttp2_submit_settings(session, 0, settings, ARRAY_LENGTH(settings)) == 0 &&
           nghttp2_session_set_local_window_size(session, 0, 0, WINDOW_BYTES) == 0;
}

bool lattice__http2_receive(nghttp2_session *session, struct lattice__transport *transport)
{
    struct lattice__buffer *input = &transport->input;
    if (input->size && nghttp2_session_mem_recv(session, (uint8_t *)input->data, input->size) < 0)
        return false;
    lattice__buffer_truncate(input, 0);
    return true;
}

bool lattice__http2_send(nghttp2_session *session, struct lattice__transport *transport)
{
    while (transport->output.size < LATTICE__TRANSPORT_FULL_BYTES) {
        const uint8_t *bytes;
        ssize_t size = nghttp2_session_mem_send(session, &bytes);
        if (size <= 0)
            return size == 0;
        lattice__buffer_append(&transport->output, bytes, (size_t)size);
    }
    return true;
}
