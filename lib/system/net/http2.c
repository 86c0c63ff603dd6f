/* The server's side of HTTP/2: each stream is an exchange. */
#include <stdio.h>
#include <string.h>

#include "system/net/http2_session.h"
#include "system/net/http_connection.h"

static struct lattice__exchange *exchange_of(nghttp2_session *session, int32_t stream_id)
{
    return nghttp2_session_get_stream_user_data(session, stream_id);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct lattice__exchange *exchange = lattice__exchange_new(connection);
    if (!exchange)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    exchange->stream_id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(session, exchange->stream_id, exchange);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *connection)
{
    (void)name_size, (void)flags, (void)connection;
    struct lattice__exchange *exchange = exchange_of(session, frame->hd.stream_id);
    bool is_kept = !exchange || lattice__exchange_take_header(exchange, (const char *)name,
                                                              (const char *)value, value_size);
    return is_kept ? 0 : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *bytes,
                   size_t size, void *userdata)
{
    (void)flags;
    struct lattice__http_connection *connection = userdata;
    struct lattice__exchange *exchange = exchange_of(session, stream_id);
    if (exchange && exchange->is_open)
        connection->server->handler->received(exchange, bytes, size);
    if (exchange)
        exchange->withheld_bytes += size;
    return nghttp2_session_consume_connection(session, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static bool reopen_window(nghttp2_session *session, struct lattice__exchange *exchange)
{
    lattice__exchange_resume(exchange);
    if (!exchange->withheld_bytes || (exchange->is_paused && !exchange->is_finished))
        return true;
    size_t size = exchange->withheld_bytes;
    exchange->withheld_bytes = 0;
    return nghttp2_session_consume_stream(session, exchange->stream_id, size) == 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata)
{
    struct lattice__http_connection *connection = userdata;
    struct lattice__exchange *exchange = exchange_of(session, frame->hd.stream_id);
    if (!exchange || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        lattice__exchange_open(exchange);
    if (exchange->is_open && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        connection->server->handler->request_ended(exchange);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t code,
                           void *connection)
{
    (void)code, (void)connection;
    struct lattice__exchange *exchange = exchange_of(session, stream_id);
    if (exchange)
        lattice__exchange_free(exchange);
    return 0;
}

static size_t convert_headers(const struct lattice__header *headers, nghttp2_nv *converted)
{
    size_t count = 0;
    for (; headers[count].name; count++)
        converted[count] = lattice__http2_header(headers[count].name, headers[count].value);
    return count;
}

static ssize_t read_body(nghttp2_session *session, int32_t stream_id, uint8_t *bytes, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *connection)
{
    (void)connection;
    struct lattice__exchange *exchange = source->ptr;
    size_t size = LESSER(room, exchange->body.size - exchange->body_sent);
    if (size == 0 && exchange->is_aborted)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (size)
        memcpy(bytes, exchange->body.data + exchange->body_sent, size);
    lattice__exchange_advance(exchange, size);
    if (!exchange->is_finished || exchange->is_aborted || exchange->body.size)
        return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    nghttp2_nv trailers[ARRAY_LENGTH(exchange->trailers)];
    size_t count = convert_headers(exchange->trailers, trailers);
    if (count) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(session, stream_id, trailers, count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)size;
}

static bool respond(nghttp2_session *session, struct lattice__exchange *exchange)
{
    if (exchange->has_sent_head) {
        /* It says INVALID_ARGUMENT if the body was not waiting, which is as good. */
        return nghttp2_session_resume_data(session, exchange->stream_id) != NGHTTP2_ERR_NOMEM;
    }
    if (!exchange->status && !exchange->is_aborted)
        return true;

    char status[16];
    snprintf(status, sizeof(status), "%u", exchange->status ? exchange->status : 500);
    nghttp2_nv headers[1 + ARRAY_LENGTH(exchange->headers)] = {
        lattice__http2_header(":status", status),
    };
    size_t count = 1 + convert_headers(exchange->headers, headers + 1);
    nghttp2_data_provider body = { .source.ptr = exchange, .read_callback = read_body };
    exchange->has_sent_head = true;
    return nghttp2_submit_response(session, exchange->stream_id, headers, count, &body) == 0;
}

static bool pump(struct lattice__http_connection *connection)
{
    nghttp2_session *session = connection->protocol_data;
    if (!lattice__http2_receive(session, &connection->transport))
        return false;
    LIST_FOR_EACH (exchange, &connection->exchanges, struct lattice__exchange, link) {
        if (!reopen_window(session, exchange) || !respond(session, exchange))
            return false;
    }
    if (!lattice__http2_send(session, &connection->transport))
        return false;
    connection->transport.is_ending =
        !nghttp2_session_want_read(session) && !nghttp2_session_want_write(session);
    return true;
}

static bool open_http2(struct lattice__http_connection *connection)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    nghttp2_session *session = NULL;
    int result = nghttp2_session_callbacks_new(&callbacks) | nghttp2_option_new(&options);
    if (result == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
        nghttp2_option_set_no_auto_window_update(options, 1);
        result = nghttp2_session_server_new2(&session, callbacks, connection, options);
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    if (result != 0)
        return false;
    connection->protocol_data = session;
    return lattice__http2_greet(session);
}

static void close_http2(struct lattice__http_connection *connection)
{
    nghttp2_session_del(connection->protocol_data);
}

const struct lattice__http_protocol lattice__http2 = { open_http2, pump, close_http2 };
