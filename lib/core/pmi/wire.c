#include "core/pmi/wire.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static bool copy_text(const char *text, size_t size, struct lattice__pmi_request *request)
{
    memcpy(request->text, text, size);
    request->text[size] = '\0';
    request->count = 0;
    return strlen(request->text) == size;
}

static void keep_field(struct lattice__pmi_request *request, const char *name, const char *value)
{
    if (request->count < ARRAY_LENGTH(request->fields)) {
        request->fields[request->count].name = name;
        request->fields[request->count++].value = value;
    }
}

/* Ends the name at `name`, and returns its value; NULL if `separator` comes first. */
static char *split_field(char *name, char separator)
{
    char *end = name + strcspn(name, (char[]){ '=', separator, '\0' });
    if (*end != '=' || end == name)
        return NULL;
    *end = '\0';
    return end + 1;
}

bool lattice__pmi_parse_line(const char *line, size_t size, struct lattice__pmi_request *request)
{
    if (!copy_text(line, size, request))
        return false;
    for (char *name = request->text; *(name += strspn(name, " "));) {
        char *value = split_field(name, ' ');
        if (!value)
            return false;
        keep_field(request, name, value);
        bool takes_rest = strcmp(name, "value") == 0 || strcmp(name, "message") == 0;
        name = value + strcspn(value, takes_rest ? "" : " ");
        if (*name)
            *name++ = '\0';
    }
    return true;
}

bool lattice__pmi_parse_header(const char *header, size_t *frame_size)
{
    char text[LATTICE__PMI_HEADER_BYTES + 1] = "";
    memcpy(text, header, LATTICE__PMI_HEADER_BYTES);
    /* MPICH pads it on the left, and Slurm's library on the right. */
    const char *cursor = text + strspn(text, " ");
    uint64_t number;
    if (!lattice__text_scan_number(&cursor, &number))
        return false;
    *frame_size = (size_t)number;
    return number > 0 && cursor + strspn(cursor, " ") == text + LATTICE__PMI_HEADER_BYTES;
}

/* Ends a value, in which ";;" stands for ';'. Returns what follows it, or NULL if it has no end. */
static char *unescape_value(char *value)
{
    for (char *from = value; *from; from++) {
        if (*from == ';' && *++from != ';') {
            *value = '\0';
            return from;
        }
        *value++ = *from;
    }
    return NULL;
}

bool lattice__pmi_parse_frame(const char *frame, size_t size, struct lattice__pmi_request *request)
{
    if (!copy_text(frame, size, request))
        return false;
    for (char *name = request->text; *name;) {
        char *value = split_field(name, ';');
        if (!value)
            return false;
        keep_field(request, name, value);
        name = unescape_value(value);
        if (!name)
            return false;
    }
    return true;
}

const char *lattice__pmi_get_field(const struct lattice__pmi_request *request, const char *name)
{
    for (size_t i = 0; i < request->count; i++) {
        if (strcmp(request->fields[i].name, name) == 0)
            return request->fields[i].value;
    }
    return NULL;
}

static void append(struct lattice__pmi_reply *reply, const char *text)
{
    for (; *text; text++) {
        assert(reply->size + 2 <= sizeof(reply->text));
        reply->text[reply->size++] = *text;
        if (*text == ';' && reply->is_frame)
            reply->text[reply->size++] = ';';
    }
}

static void end_field(struct lattice__pmi_reply *reply)
{
    reply->text[reply->size++] = reply->is_frame ? ';' : ' ';
}

void lattice__pmi_add_text(struct lattice__pmi_reply *reply, const char *name, const char *value)
{
    append(reply, name);
    append(reply, "=");
    append(reply, value);
    end_field(reply);
}

void lattice__pmi_add_number(struct lattice__pmi_reply *reply, const char *name, int64_t value)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRId64, value);
    lattice__pmi_add_text(reply, name, text);
}

void lattice__pmi_start_line(struct lattice__pmi_reply *reply, const char *command, int code)
{
    reply->is_frame = false;
    reply->size = 0;
    lattice__pmi_add_text(reply, "cmd", command);
    lattice__pmi_add_number(reply, "rc", code);
}

void lattice__pmi_start_frame(struct lattice__pmi_reply *reply, const char *command,
                              const char *thread, int code)
{
    reply->is_frame = true;
    reply->size = LATTICE__PMI_HEADER_BYTES;
    append(reply, "cmd=");
    append(reply, command);
    append(reply, "-response");
    end_field(reply);
    if (thread && *thread)
        lattice__pmi_add_text(reply, "thrid", thread);
    lattice__pmi_add_number(reply, "rc", code);
}

void lattice__pmi_end_reply(struct lattice__pmi_reply *reply)
{
    if (!reply->is_frame) {
        reply->text[reply->size - 1] = '\n';
        return;
    }
    char header[24];
    snprintf(header, sizeof(header), "%-6zu", reply->size - LATTICE__PMI_HEADER_BYTES);
    memcpy(reply->text, header, LATTICE__PMI_HEADER_BYTES);
}
