/* The messages of PMI. Version 1 sends a line of `name=value` words. Version 2 starts with one such
 * line, and then sends six characters of length before its `name=value;` fields. */
#ifndef LATTICE_CORE_PMI_WIRE_H
#define LATTICE_CORE_PMI_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LATTICE__PMI_KEY_BYTES = 64,
    LATTICE__PMI_VALUE_BYTES = 1024,
    LATTICE__PMI_REQUEST_BYTES = 8192,
    LATTICE__PMI_HEADER_BYTES = 6,
};

struct lattice__pmi_request {
    char text[LATTICE__PMI_REQUEST_BYTES + 1];
    size_t count; /* Fields that do not fit are dropped: only a spawn has so many. */
    struct {
        const char *name, *value;
    } fields[16];
};

/* These return false for what is malformed. A line comes without its newline, and a frame without
 * its header. */
bool lattice__pmi_parse_line(const char *line, size_t size, struct lattice__pmi_request *request);
bool lattice__pmi_parse_header(const char *header, size_t *frame_size);
bool lattice__pmi_parse_frame(const char *frame, size_t size, struct lattice__pmi_request *request);
/* NULL if it has no such field. */
const char *lattice__pmi_get_field(const struct lattice__pmi_request *request, const char *name);

/* It has room for a few short fields and one value, with every character doubled. */
struct lattice__pmi_reply {
    bool is_frame;
    size_t size;
    char text[4096];
};

void lattice__pmi_start_line(struct lattice__pmi_reply *reply, const char *command, int code);
/* `thread` is the request's, or NULL. */
void lattice__pmi_start_frame(struct lattice__pmi_reply *reply, const char *command,
                              const char *thread, int code);
void lattice__pmi_add_text(struct lattice__pmi_reply *reply, const char *name, const char *value);
void lattice__pmi_add_number(struct lattice__pmi_reply *reply, const char *name, int64_t value);
void lattice__pmi_end_reply(struct lattice__pmi_reply *reply);

#endif
