/* The short forms that the command line, the C API and JSON share. */
#include <string.h>
#include <strings.h>

#include <lattice/units.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/json.h"
#include "core/message/workload.h"

static lattice_status refuse(const char *text, const char *what, const char *hint,
                             lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, hint, "\"%.80s\" is not %s", text, what);
}

static bool is_named(const ProtobufCEnumDescriptor *type, const char *word, int *value)
{
    return *word && lattice__enum_read(type, word, value, NULL) == LATTICE_OK;
}

static bool scan_port(const char **cursor, uint32_t *port)
{
    uint64_t number;
    if (!lattice__text_scan_number(cursor, &number) || number < 1 || number > UINT16_MAX)
        return false;
    *port = (uint32_t)number;
    return true;
}

/* From the right, since the key of an object can have colons. */
static bool read_data_mount(char *text, void *message)
{
    PB(DataMount) *mount = message;
    char *colon;
    while ((colon = strrchr(text, ':')) && colon[1] != '/') {
        int value;
        if (!mount->access && is_named(PB_TYPE(access), colon + 1, &value))
            mount->access = (PB(Access))value;
        else if (!mount->tier_hint && is_named(PB_TYPE(tier), colon + 1, &value))
            mount->tier_hint = (PB(Tier))value;
        else
            return false;
        *colon = '\0';
    }
    if (!colon || colon == text || colon[2] == '/')
        return false;
    *colon = '\0';
    mount->source = text;
    mount->target = colon + 1;
    return true;
}

static bool read_exposed_port(char *text, void *message)
{
    PB(ExposedPort) *exposed = message;
    char *equals = strchr(text, '=');
    const char *at = equals ? equals + 1 : text;
    if (equals == text || !scan_port(&at, &exposed->port) || (*at && (*at != '/' || !at[1])))
        return false;
    exposed->protocol = lattice__text_field(*at ? at + 1 : at);
    if (equals) {
        *equals = '\0';
        exposed->name = text;
    }
    return true;
}

static bool read_liveness(char *text, void *message)
{
    PB(LivenessProbeSpec) *probe = message;
    char *type = strsep(&text, ":");
    const char *at = text;
    bool is_http = strcasecmp(type, "http") == 0;
    if (!at || (!is_http && strcasecmp(type, "tcp") != 0) || !scan_port(&at, &probe->port) ||
        (*at && (!is_http || *at != '/')))
        return false;
    probe->probe_type = is_http ? "http" : "tcp";
    probe->path = lattice__text_field(at);
    return true;
}

static bool read_checkpoint(char *text, void *message)
{
    PB(CheckpointSpec) *checkpoint = message;
    for (const char *word; (word = strsep(&text, ",+:"));) {
        int value;
        if (!checkpoint->strategy && is_named(PB_TYPE(checkpoint_strategy), word, &value))
            checkpoint->strategy = (PB(CheckpointStrategy))value;
        else if (!checkpoint->protocol && is_named(PB_TYPE(checkpoint_protocol), word, &value))
            checkpoint->protocol = (PB(CheckpointProtocol))value;
        else
            return false;
    }
    return true;
}

static const struct text_form {
    const ProtobufCMessageDescriptor *type;
    bool (*read)(char *text, void *message); /* It cuts `text` up, and keeps the pieces. */
    const char *what, *hint;
} text_forms[] = {
    { PB_TYPE(data_mount), read_data_mount, "a mount",
      "Write SOURCE:TARGET[:ro|rw][:hot], as in s3://bucket/set:/data." },
    { PB_TYPE(exposed_port), read_exposed_port, "a port",
      "Write [NAME=]PORT[/PROTOCOL] with a port from 1 to 65535, as in web=8080/http." },
    { PB_TYPE(liveness_probe_spec), read_liveness, "a liveness probe",
      "Write tcp:PORT or http:PORT/PATH, as in http:8080/healthz." },
    { PB_TYPE(checkpoint_spec), read_checkpoint, "a way to checkpoint",
      "Give one of signal, shmem, grpc and dmtcp, one of auto, manual and none, or one of each, "
      "as in shmem,manual." },
};

static const struct text_form *text_form_of(const ProtobufCMessageDescriptor *type)
{
    for (size_t i = 0; i < ARRAY_LENGTH(text_forms); i++) {
        if (text_forms[i].type == type)
            return &text_forms[i];
    }
    return NULL;
}

bool lattice__message_has_text_form(const ProtobufCMessageDescriptor *type)
{
    return text_form_of(type) != NULL;
}

lattice_status lattice__message_read_text_form(struct lattice__arena *arena, const char *text,
                                               void *message, lattice_error *error)
{
    const struct text_form *form = text_form_of(((ProtobufCMessage *)message)->descriptor);
    char *copy = lattice__arena_strdup(arena, text);
    if (!copy)
        return lattice__fail_nomem(error);
    return form->read(copy, message) ? LATTICE_OK : refuse(text, form->what, form->hint, error);
}

lattice_status lattice__scale_target_read(const char *text, double *target, lattice_error *error)
{
    /* jansson ignores the locale, and knows no NaN or infinity. */
    char number[64];
    lattice__text_format(number, sizeof(number), "%s%s", *text == '.' ? "0" : "", text);
    bool is_percentage = lattice__text_ends_with(number, "%");
    OWNED(json_decref)
    json_t *json = json_loadb(number, strlen(number) - is_percentage,
                              JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    double value = json_real_value(json) / (is_percentage ? 100 : 1);
    uint64_t ms;
    if (!json && lattice_duration_parse(text, &ms, NULL) == LATTICE_OK)
        value = (double)ms / 1000;
    if (value <= 0 || strlen(text) + 2 > sizeof(number))
        return refuse(text, "a number above 0", "Write it as 0.8, 80%, 200 or 100ms.", error);
    *target = value;
    return LATTICE_OK;
}
