/* HTTP/1.1: one exchange at a time. The parser is paused from a request's end to its response's. */
#include <http_parser.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "system/net/http_connection.h"

enum {
    SWITCHING_PROTOCOLS = 101
};

struct http1 {
    http_parser parser;
    struct lattice__http_connection *connection;
    struct lattice__exchange *exchange;
    struct lattice__buffer name, value; /* Of the header being read. The target comes first. */
    bool in_value, expects_continue, is_chunked, keeps_alive;
};

static struct http1 *http1_of(http_parser *parser)
{
    return CONTAINER_OF(parser, struct http1, parser);
}

static int on_message_begin(http_parser *parser)
{
    struct http1 *http1 = http1_of(parser);
    http1->expects_continue = http1->keeps_alive = false;
    http1->exchange = lattice__exchange_new(http1->connection);
    lattice__buffer_append_text(&http1->name, ":path");
    return http1->exchange ? 0 : -1;
}

static int on_value(http_parser *parser, const char *bytes, size_t size)
{
    struct http1 *http1 = http1_of(parser);
    http1->in_value = true;
    lattice__buffer_append(&http1->value, bytes, size);
    return 0;
}

static bool finish_header(struct http1 *http1)
{
    if (!http1->in_value)
        return true;
    bool is_kept = !http1->name.failed && !http1->value.failed &&
                   lattice__exchange_take_header(http1->exchange, http1->name.data,
                                                 http1->value.data, http1->value.size);
    if (is_kept && strcasecmp(http1->name.data, "expect") == 0)
        http1->expects_continue = strcasecmp(http1->value.data, "100-continue") == 0;
    lattice__buffer_clear(&http1->name);
    lattice__buffer_clear(&http1->value);
    http1->in_value = false;
    return is_kept;
}

static int on_name(http_parser *parser, const char *bytes, size_t size)
{
    struct http1 *http1 = http1_of(parser);
    if (!finish_header(http1))
        return -1;
    lattice__buffer_append(&http1->name, bytes, size);
    return 0;
}

static int on_headers_complete(http_parser *parser)
{
    struct http1 *http1 = http1_of(parser);
    if (!finish_header(http1))
        return -1;
    http1->exchange->asks_upgrade = parser->upgrade && parser->http_minor > 0;
    parser->upgrade = 0; /* Only the handler's answer makes it one. */
    http1->exchange->method = http_method_str(parser->method);
    lattice__exchange_open(http1->exchange);
    if (http1->expects_continue && !http1->exchange->status)
        lattice__buffer_append_text(&http1->connection->transport.output,
                                    "HTTP/1.1 100 Continue\r\n\r\n");
    return 0;
}

static int on_body(http_parser *parser, const char *bytes, size_t size)
{
    struct http1 *http1 = http1_of(parser);
    http1->connection->server->handler->received(http1->exchange, bytes, size);
    return 0;
}

static int on_message_complete(http_parser *parser)
{
    struct http1 *http1 = http1_of(parser);
    if (!finish_header(http1))
        return -1;
    http1->keeps_alive =
        http_should_keep_alive(parser) && parser->http_minor > 0 && parser->method != HTTP_HEAD;
    http1->connection->server->handler->request_ended(http1->exchange);
    http_parser_pause(parser, 1);
    return 0;
}

static void write_head(struct http1 *http1, struct lattice__buffer *output)
{
    struct lattice__exchange *exchange = http1->exchange;
    lattice__buffer_format(output, "HTTP/1.1 %u %s\r\n", exchange->status,
                           http_status_str((enum http_status)exchange->status));
    for (const struct lattice__header *header = exchange->headers; header->name; header++)
        lattice__buffer_format(output, "%s: %s\r\n", header->name, header->value);

    exchange->has_sent_head = true;
    if (exchange->status == SWITCHING_PROTOCOLS) {
        http1->is_chunked = http1->keeps_alive = false;
        lattice__buffer_append_text(output, "\r\n");
        return;
    }
    http1->is_chunked = !exchange->is_finished && http1->parser.http_minor > 0;
    if (exchange->is_finished)
        lattice__buffer_format(output, "content-length: %zu\r\n", exchange->body.size);
    if (http1->is_chunked)
        lattice__buffer_append_text(output, "transfer-encoding: chunked\r\n");
    lattice__buffer_append_text(output, http1->keeps_alive ? "\r\n" : "connection: close\r\n\r\n");
}

static void write_body(struct http1 *http1, struct lattice__buffer *output)
{
    struct lattice__exchange *exchange = http1->exchange;
    size_t size = exchange->body.size;
    if (size && http1->parser.method != HTTP_HEAD) {
        if (http1->is_chunked)
            lattice__buffer_format(output, "%zx\r\n", size);
        lattice__buffer_append(output, exchange->body.data, size);
        lattice__buffer_append_text(output, http1->is_chunked ? "\r\n" : "");
    }
    lattice__exchange_advance(exchange, size);
}

/* True if the next request may be read. */
static bool respond(struct http1 *http1)
{
    struct lattice__transport *transport = &http1->connection->transport;
    struct lattice__exchange *exchange = http1->exchange;
    if (!exchange || transport->output.size >= LATTICE__TRANSPORT_FULL_BYTES)
        return false;
    if (exchange->status && !exchange->body.failed) {
        if (!exchange->has_sent_head)
            write_head(http1, &transport->output);
        write_body(http1, &transport->output);
    }
    if (!exchange->is_aborted && (!exchange->is_finished || exchange->body.size))
        return false;

    if (http1->is_chunked && !exchange->is_aborted)
        lattice__buffer_append_text(&transport->output, "0\r\n\r\n");
    transport->is_ending = exchange->is_aborted || !http1->keeps_alive;
    lattice__exchange_free(MOVE(http1->exchange));
    if (transport->is_ending)
        return false;
    http_parser_pause(&http1->parser, 0);
    return true;
}

static void reject_malformed(struct http1 *http1)
{
    struct lattice__transport *transport = &http1->connection->transport;
    if (!http1->exchange || !http1->exchange->has_sent_head)
        lattice__buffer_append_text(&transport->output, "HTTP/1.1 400 Bad Request\r\n"
                                                        "content-length: 0\r\n"
                                                        "connection: close\r\n\r\n");
    if (http1->exchange)
        lattice__exchange_free(MOVE(http1->exchange));
    transport->is_ending = true;
}

static bool has_switched(const struct http1 *http1)
{
    return http1->exchange && http1->exchange->status == SWITCHING_PROTOCOLS;
}

static void pass_raw_input(struct http1 *http1)
{
    struct lattice__buffer *input = &http1->connection->transport.input;
    lattice__exchange_resume(http1->exchange);
    if (!input->size || http1->exchange->is_paused)
        return;
    http1->connection->server->handler->received(http1->exchange, input->data, input->size);
    lattice__buffer_truncate(input, 0);
}

static bool pump(struct lattice__http_connection *connection)
{
    static const http_parser_settings callbacks = {
        .on_message_begin = on_message_begin,
        .on_url = on_value,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_message_complete,
    };
    struct http1 *http1 = connection->protocol_data;
    struct lattice__buffer *input = &connection->transport.input;
    do {
        if (input->size && http1->parser.http_errno == HPE_OK)
            lattice__buffer_consume(
                input, http_parser_execute(&http1->parser, &callbacks, input->data, input->size));
        if (http1->parser.http_errno != HPE_OK && http1->parser.http_errno != HPE_PAUSED)
            reject_malformed(http1);
        if (has_switched(http1))
            pass_raw_input(http1);
    } while (respond(http1));
    connection->transport.is_paused =
        has_switched(http1) && input->size && http1->exchange->is_paused;
    return true;
}

static bool open_http1(struct lattice__http_connection *connection)
{
    struct http1 *http1 = connection->protocol_data = lattice__calloc(1, sizeof(*http1));
    if (!http1)
        return false;
    http1->connection = connection;
    http_parser_init(&http1->parser, HTTP_REQUEST);
    return true;
}

static void close_http1(struct lattice__http_connection *connection)
{
    struct http1 *http1 = connection->protocol_data;
    if (!http1)
        return;
    lattice__buffer_clear(&http1->name);
    lattice__buffer_clear(&http1->value);
    lattice_free(http1);
}

const struct lattice__http_protocol lattice__http1 = { open_http1, pump, close_http1 };
