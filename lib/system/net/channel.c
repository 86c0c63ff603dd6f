#include "system/net/channel.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/net/http2_session.h"

/* The server has its own limit, which a site may raise up to this. */
enum {
    LARGEST_REPLY_BYTES = 64 << 20
};

struct lattice__channel {
    struct lattice__transport transport;
    const struct lattice__endpoint *endpoint;
    nghttp2_session *session;
    bool has_connected, is_broken;

    struct lattice__channel_call call;
    int32_t stream_id; /* 0 between calls. */
    struct lattice__grpc_frames replies;
    struct lattice__buffer requests;
    size_t requests_sent;
    bool has_last_request, has_verdict;
    lattice_error verdict;
};

static lattice_status fail_to_reach(const struct lattice__endpoint *endpoint, int cause,
                                    lattice_error *error)
{
    char text[64];
    return lattice__fail(error, LATTICE_ERR_UNAVAILABLE,
                         "Check that the server is running. For a local cluster, run `lattice "
                         "cluster up` with its --dir.",
                         "cannot reach the server at %.160s: %s", endpoint->text,
                         cause ? strerror_r(cause, text, sizeof(text))
                               : "it closed the connection");
}

static void end_call(struct lattice__channel *channel, const lattice_error *failure)
{
    if (!channel->stream_id)
        return;
    channel->stream_id = 0;
    channel->call.on_end(failure, channel->call.userdata);
}

static void copy_decoded(char *text, size_t capacity, const char *encoded)
{
    char decoded[3 * sizeof(((lattice_error *)0)->message)];
    snprintf(decoded, sizeof(decoded), "%s", encoded);
    lattice__percent_decode(decoded);
    lattice__text_format(text, capacity, "%s", decoded);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame,
                     const uint8_t *name_bytes, size_t name_size, const uint8_t *value_bytes,
                     size_t value_size, uint8_t flags, void *userdata)
{
    (void)session, (void)frame, (void)name_size, (void)value_size, (void)flags;
    struct lattice__channel *channel = userdata;
    lattice_error *verdict = &channel->verdict;
    const char *name = (const char *)name_bytes, *value = (const char *)value_bytes;
    if (strcmp(name, "grpc-status") == 0) {
        channel->has_verdict = true;
        verdict->status = lattice__status_from_grpc_code((unsigned)strtoul(value, NULL, 10));
    } else if (strcmp(name, "lattice-status") == 0) {
        verdict->status = lattice__status_from_name(value, verdict->status);
    } else if (strcmp(name, "grpc-message") == 0) {
        copy_decoded(verdict->message, sizeof(verdict->message), value);
    } else if (strcmp(name, "lattice-hint") == 0) {
        copy_decoded(verdict->hint, sizeof(verdict->hint), value);
    }
    return 0;
}

static lattice_status deliver_replies(struct lattice__channel *channel, lattice_error *error)
{
    for (;;) {
        const char *bytes;
        size_t size;
        TRY(lattice__grpc_next_frame(&channel->replies, &bytes, &size, error));
        if (!bytes)
            return LATTICE_OK;
        OWNED(lattice__arena_clear)
        struct lattice__arena arena = lattice__message_arena(LARGEST_REPLY_BYTES);
        void *message;
        TRY(lattice__message_unpack(&arena, channel->call.method->output, bytes, size, &message,
                                    error));
        TRY(channel->call.on_message(message, channel->call.userdata, error));
    }
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *bytes,
                   size_t size, void *userdata)
{
    (void)session, (void)flags;
    struct lattice__channel *channel = userdata;
    if (stream_id != channel->stream_id)
        return 0;
    lattice__buffer_append(&channel->replies.bytes, bytes, size);
    lattice_error error;
    if (deliver_replies(channel, &error) == LATTICE_OK)
        return 0;
    channel->is_broken = true;
    end_call(channel, &error);
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void conclude(struct lattice__channel *channel)
{
    if (!channel->has_verdict)
        fail_to_reach(channel->endpoint, EPROTO, &channel->verdict);
    /* An early answer leaves the stream open, with requests unsent. */
    channel->is_broken |= !channel->has_last_request || channel->requests.size;
    end_call(channel, channel->verdict.status ? &channel->verdict : NULL);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata)
{
    (void)session;
    struct lattice__channel *channel = userdata;
    const nghttp2_frame_hd *head = &frame->hd;
    channel->has_connected = true;
    if ((head->type == NGHTTP2_HEADERS || head->type == NGHTTP2_DATA) &&
        (head->flags & NGHTTP2_FLAG_END_STREAM) && head->stream_id == channel->stream_id)
        conclude(channel);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t code,
                           void *userdata)
{
    (void)session, (void)code;
    struct lattice__channel *channel = userdata;
    if (stream_id == channel->stream_id)
        conclude(channel);
    return 0;
}

static ssize_t read_requests(nghttp2_session *session, int32_t stream_id, uint8_t *bytes,
                             size_t room, uint32_t *flags, nghttp2_data_source *source,
                             void *userdata)
{
    (void)session, (void)stream_id, (void)source;
    struct lattice__channel *channel = userdata;
    size_t size = LESSER(room, channel->requests.size - channel->requests_sent);
    if (size == 0)
        return NGHTTP2_ERR_DEFERRED;
    memcpy(bytes, channel->requests.data + channel->requests_sent, size);
    channel->requests_sent += size;
    if (channel->requests_sent == channel->requests.size) {
        lattice__buffer_clear(&channel->requests);
        channel->requests_sent = 0;
        *flags |= channel->has_last_request ? NGHTTP2_DATA_FLAG_EOF : 0;
    }
    return (ssize_t)size;
}

static bool pump(struct lattice__transport *transport)
{
    struct lattice__channel *channel = CONTAINER_OF(transport, struct lattice__channel, transport);
    if (!lattice__http2_receive(channel->session, transport) || channel->requests.failed)
        return false;
    if (channel->stream_id)
        nghttp2_session_resume_data(channel->session, channel->stream_id);
    return lattice__http2_send(channel->session, transport) &&
           nghttp2_session_want_read(channel->session);
}

static void on_broken(struct lattice__transport *transport, int cause)
{
    struct lattice__channel *channel = CONTAINER_OF(transport, struct lattice__channel, transport);
    lattice__transport_close(transport);
    channel->is_broken = true;
    lattice_error error;
    fail_to_reach(channel->endpoint, cause, &error);
    end_call(channel, &error);
}

static bool open_session(struct lattice__channel *channel)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    int result = nghttp2_session_client_new(&channel->session, callbacks, channel);
    nghttp2_session_callbacks_del(callbacks);
    return result == 0 && lattice__http2_greet(channel->session);
}

DEFINE_OWNED(struct lattice__channel, lattice__channel_free)

lattice_status lattice__channel_new(struct lattice__loop *loop,
                                    const struct lattice__endpoint *endpoint,
                                    struct lattice__channel **out, lattice_error *error)
{
    static const struct lattice__transport_ops ops = { pump, on_broken };
    OWNED(lattice__channel_free)
    struct lattice__channel *channel = lattice__calloc(1, sizeof(*channel));
    if (!channel || !open_session(channel))
        return lattice__fail_nomem(error);
    channel->endpoint = endpoint;
    int fd = lattice__socket_connect(endpoint);
    if (fd < 0)
        return fail_to_reach(endpoint, errno, error);
    if (!lattice__transport_open(&channel->transport, loop, fd, &ops))
        return lattice__fail_nomem(error);
    *out = MOVE(channel);
    return LATTICE_OK;
}

void lattice__channel_free(struct lattice__channel *channel)
{
    if (!channel)
        return;
    lattice__transport_close(&channel->transport);
    nghttp2_session_del(channel->session);
    lattice__buffer_clear(&channel->replies.bytes);
    lattice__buffer_clear(&channel->requests);
    lattice_free(channel);
}

bool lattice__channel_is_idle(const struct lattice__channel *channel)
{
    return !channel->is_broken && !channel->stream_id;
}

bool lattice__channel_has_connected(const struct lattice__channel *channel)
{
    return channel->has_connected;
}

lattice_status lattice__channel_start(struct lattice__channel *channel,
                                      const struct lattice__channel_call *call,
                                      lattice_error *error)
{
    OWNED(lattice_free)
    char *path = lattice__format("/%s/%s", call->service->name, call->method->name);
    OWNED(lattice_free) char *authorization = lattice__format("Bearer %s", call->token);
    if (!path || !authorization)
        return lattice__fail_nomem(error);
    if (!nghttp2_check_header_value((uint8_t *)authorization, strlen(authorization)))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Copy it again, as one line.",
                             "the token holds a control character");
    const nghttp2_nv headers[] = {
        lattice__http2_header(":method", "POST"),
        lattice__http2_header(":scheme", "http"),
        lattice__http2_header(":authority", "localhost"),
        lattice__http2_header(":path", path),
        lattice__http2_header("content-type", "application/grpc"),
        lattice__http2_header("te", "trailers"),
        lattice__http2_header("authorization", authorization),
    };
    nghttp2_data_provider body = { .read_callback = read_requests };
    int32_t stream_id = nghttp2_submit_request(channel->session, NULL, headers,
                                               ARRAY_LENGTH(headers) - !*call->token, &body, NULL);
    if (stream_id < 0)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "", "cannot start a call: %s",
                             nghttp2_strerror(stream_id));

    lattice__buffer_clear(&channel->replies.bytes);
    channel->replies = (struct lattice__grpc_frames){ .limit_bytes = LARGEST_REPLY_BYTES };
    channel->call = *call;
    channel->stream_id = stream_id;
    channel->has_last_request = channel->has_verdict = false;
    channel->verdict = (lattice_error){ 0 };
    return LATTICE_OK;
}

void lattice__channel_send(struct lattice__channel *channel, const void *message, bool is_last)
{
    if (!channel->stream_id)
        return;
    lattice__grpc_write_frame(message, &channel->requests);
    channel->has_last_request = is_last;
    lattice__transport_wake(&channel->transport);
}
