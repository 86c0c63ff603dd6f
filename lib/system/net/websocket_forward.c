/* The URL is the start. A binary frame is data, and a text frame is any message as JSON. */
#include "base/error.h"
#include "system/net/dialogue.h"
#include "system/net/rest.h"
#include "system/net/websocket.h"

static lattice_status read_url(struct lattice__call *call, bool *awaits_start, lattice_error *error)
{
    OWNED(json_decref) json_t *parameters = NULL;
    PB(PortRequest) start = PB_INIT(PORT_REQUEST);
    TRY(lattice__rest_read_url(call, &parameters, error));
    TRY(lattice__json_read(&call->arena, parameters, &start, error));
    lattice__grpc_write_frame(&PB_TO_PORT(START, .start = &start), &call->input.bytes);
    *awaits_start = false;
    return LATTICE_OK;
}

static lattice_status read_frame(struct lattice__call *call, bool is_text,
                                 const struct lattice__buffer *payload, bool awaits_start,
                                 lattice_error *error)
{
    (void)awaits_start;
    OWNED(lattice__arena_clear) struct lattice__arena arena = lattice__message_arena(payload->size);
    OWNED(json_decref) json_t *json = NULL;
    PB(ForwardInput) input = PB_INIT(FORWARD_INPUT);
    if (is_text) {
        TRY(lattice__json_parse(payload->data, payload->size, &json, error));
        TRY(lattice__json_read(&arena, json, &input, error));
    } else {
        input = PB_TO_PORT(DATA, .data = { payload->size, (uint8_t *)payload->data });
    }
    lattice__grpc_write_frame(&input, &call->input.bytes);
    return LATTICE_OK;
}

static bool write_frame(const void *reply, struct lattice__buffer *payload)
{
    const PB(ForwardOutput) *output = reply;
    if (output->kind_case == PB_KIND(FORWARD_OUTPUT, DATA)) {
        lattice__buffer_append(payload, output->data.data, output->data.len);
        return false;
    }
    if (output->kind_case == PB_KIND(FORWARD_OUTPUT, CONNECTED)) {
        lattice__buffer_append_text(payload, "{\"connected\":");
        lattice__json_write(output->connected, payload);
        lattice__buffer_append_text(payload, "}");
    } else {
        lattice__buffer_append_text(payload, "{\"end_of_data\":true}");
    }
    return true;
}

const struct lattice__framing lattice__forward_framing = { read_url, read_frame, write_frame };
