/* A binary frame is data, and a text frame is any message as JSON. */
#include <inttypes.h>
#include <string.h>

#include "base/base64.h"
#include "base/error.h"
#include "system/net/rest.h"
#include "system/net/websocket.h"

/* Gives the parameters as an AttachStart. */
static lattice_status read_parameters(struct lattice__call *call, json_t **out, bool *awaits_start,
                                      lattice_error *error)
{
    static const char *const terminal_keys[] = { "rows", "columns", "term" };
    OWNED(json_decref) json_t *start = NULL;
    OWNED(json_decref) json_t *terminal = json_object();
    TRY(lattice__rest_read_url(call, &start, error));
    json_t *mode = json_object_get(start, "start");
    if (mode && (!json_is_string(mode) || strcmp(json_string_value(mode), "message") != 0))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave it out to start at once.",
                             "the parameter \"start\" can only be \"message\"");
    *awaits_start = mode != NULL;
    json_object_del(start, "start");

    for (size_t i = 0; i < ARRAY_LENGTH(terminal_keys); i++) {
        json_t *value = json_object_get(start, terminal_keys[i]);
        if (value && (json_object_set(terminal, terminal_keys[i], value) != 0 ||
                      json_object_set(start, "terminal", terminal) != 0))
            return lattice__fail_nomem(error);
        json_object_del(start, terminal_keys[i]);
    }
    *out = MOVE(start);
    return LATTICE_OK;
}

/* The URL outranks what is there. */
static lattice_status fill_start(struct lattice__call *call, struct lattice__arena *arena,
                                 PB(AttachStart) *start, bool *awaits_start, lattice_error *error)
{
    OWNED(json_decref) json_t *parameters = NULL;
    TRY(read_parameters(call, &parameters, awaits_start, error));
    return lattice__json_read(arena, parameters, start, error);
}

static lattice_status read_url(struct lattice__call *call, bool *awaits_start, lattice_error *error)
{
    PB(AttachStart) start = PB_INIT(ATTACH_START);
    TRY(fill_start(call, &call->arena, &start, awaits_start, error));
    if (!*awaits_start)
        lattice__grpc_write_frame(&PB_FROM_CLIENT(START, .start = &start), &call->input.bytes);
    return LATTICE_OK;
}

static lattice_status read_frame(struct lattice__call *call, bool is_text,
                                 const struct lattice__buffer *payload, bool awaits_start,
                                 lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = lattice__message_arena(payload->size);
    OWNED(json_decref) json_t *json = NULL;
    PB(StepInput) input = PB_INIT(STEP_INPUT);
    if (is_text) {
        TRY(lattice__json_parse(payload->data, payload->size, &json, error));
        TRY(lattice__json_read(&arena, json, &input, error));
    } else {
        input = PB_FROM_CLIENT(DATA, .data = { payload->size, (uint8_t *)payload->data });
    }
    if (awaits_start && input.kind_case == PB_KIND(STEP_INPUT, START))
        TRY(fill_start(call, &arena, input.start, &awaits_start, error));
    lattice__grpc_write_frame(&input, &call->input.bytes);
    return LATTICE_OK;
}

static void write_kind(const PB(StepOutput) *output, struct lattice__buffer *text)
{
    if (output->kind_case == PB_KIND(STEP_OUTPUT, ATTACHED)) {
        lattice__buffer_format(text, "%u", output->attached);
    } else if (output->kind_case == PB_KIND(STEP_OUTPUT, NOTICE)) {
        lattice__json_write_text(output->notice, text);
    } else if (output->kind_case == PB_KIND(STEP_OUTPUT, END)) {
        lattice__json_write(output->end, text);
    } else {
        /* Or `error_data`, which shares its place. */
        lattice__buffer_append_text(text, "\"");
        lattice__base64_encode(output->data.data, output->data.len, LATTICE__BASE64_STANDARD, text);
        lattice__buffer_append_text(text, "\"");
    }
}

/* With only the keys that say something, so that a client can tell the kind by them. */
static void write_json(const PB(StepOutput) *output, struct lattice__buffer *text)
{
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {
        { "sequence", output->sequence },
        { "received", output->received },
        { "rank", output->rank },
    };
    const char *separator = "";
    lattice__buffer_append_text(text, "{");
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        if (!numbers[i].value)
            continue;
        lattice__buffer_format(text, "%s\"%s\":%" PRIu64, separator, numbers[i].key,
                               numbers[i].value);
        separator = ",";
    }
    const ProtobufCFieldDescriptor *kind =
        protobuf_c_message_descriptor_get_field(PB_TYPE(step_output), output->kind_case);
    if (kind) {
        lattice__buffer_format(text, "%s\"%s\":", separator, kind->name);
        write_kind(output, text);
    }
    lattice__buffer_append_text(text, "}");
}

static bool write_frame(const void *reply, struct lattice__buffer *payload)
{
    const PB(StepOutput) *output = reply;
    /* Data that has a number must keep it. */
    bool is_text = output->kind_case != PB_KIND(STEP_OUTPUT, DATA) || output->sequence;
    if (is_text)
        write_json(output, payload);
    else
        lattice__buffer_append(payload, output->data.data, output->data.len);
    return is_text;
}

const struct lattice__framing lattice__attach_framing = { read_url, read_frame, write_frame };
