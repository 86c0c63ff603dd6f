/* The ids of jobs, tasks and steps, as Slurm reads and writes them. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

enum {
    USUAL_INDEX_BYTES = 64,
    LEAST_STRIDED = 11, /* Fewer indices are listed one by one. */
};

static bool scan_number(const char **cursor, uint64_t most, uint64_t *number)
{
    if (!isdigit((unsigned char)**cursor))
        return false;
    *number = strtoull(*cursor, (char **)cursor, 10);
    return *number <= most;
}

static bool skip(const char **cursor, const char *text)
{
    bool is_there = strncmp(*cursor, text, strlen(text)) == 0;
    *cursor += is_there ? strlen(text) : 0;
    return is_there;
}

static bool scan_ranges(const char **cursor, json_t *ranges)
{
    bool is_list = skip(cursor, "[");
    uint64_t first, last, stride;
    do {
        if (!scan_number(cursor, UINT32_MAX, &first))
            return false;
        last = first;
        stride = 1;
        if (is_list && skip(cursor, "-") &&
            (!scan_number(cursor, UINT32_MAX, &last) || last < first ||
             (skip(cursor, ":") && (!scan_number(cursor, UINT32_MAX, &stride) || !stride))))
            return false;
        json_array_append_new(ranges,
                              checked(json_pack("{s:I s:I s:I}", "first", (json_int_t)first, "last",
                                                (json_int_t)last, "stride", (json_int_t)stride)));
    } while (is_list && skip(cursor, ","));
    /* The throttle is there if the id was copied from squeue. */
    return !is_list ||
           ((!skip(cursor, "%") || scan_number(cursor, UINT32_MAX, &stride)) && skip(cursor, "]"));
}

static bool scan_id(const char **cursor, json_t *id)
{
    const char *start = *cursor;
    uint64_t number;
    if (!scan_number(cursor, INT64_MAX, &number) || number == 0)
        return false;
    set_number(id, "id", number);
    if (!skip(cursor, "_*") && skip(cursor, "_")) {
        json_object_set_new(id, "ranges", checked(json_array()));
        if (!scan_ranges(cursor, member(id, "ranges")))
            return false;
    }
    if (skip(cursor, ".batch")) {
        set_text(id, "step", "batch");
    } else if (skip(cursor, ".")) {
        if (!scan_number(cursor, UINT32_MAX, &number))
            return false;
        json_object_set_new(id, "step", checked(json_sprintf("%" PRIu64, number)));
    }
    json_object_set_new(id, "text", checked(json_stringn(start, (size_t)(*cursor - start))));
    return strchr(", \n", **cursor);
}

json_t *read_id_list(const char *text)
{
    json_auto_t *ids = checked(json_array());
    while (*(text += strspn(text, ", \n"))) {
        json_t *id = checked(json_object());
        json_array_append_new(ids, id);
        if (!scan_id(&text, id))
            return NULL;
    }
    return json_array_size(ids) ? json_incref(ids) : NULL;
}

json_t *request_for_id(const json_t *id)
{
    const json_t *ranges = member(id, "ranges"), *range = json_array_get(ranges, 0);
    if (json_array_size(ranges) > 1 || number_of(range, "first") != number_of(range, "last"))
        return NULL;
    return checked(
        json_pack("{s:O s:O*}", "id", member(id, "id"), "array_index", member(range, "first")));
}

bool id_has_index(const json_t *id, uint64_t index)
{
    const json_t *ranges = member(id, "ranges");
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        const json_t *range = json_array_get(ranges, i);
        uint64_t first = number_of(range, "first"), stride = number_of(range, "stride");
        if (index >= first && index <= number_of(range, "last") && (index - first) % stride == 0)
            return true;
    }
    return !ranges;
}

static uint64_t index_at(const json_t *indices, size_t at)
{
    return number_of(json_array_get(indices, at), "");
}

/* Where the run ends that starts at `at`. */
static size_t end_of_run(const json_t *indices, size_t at, uint64_t stride)
{
    while (at + 1 < json_array_size(indices) &&
           index_at(indices, at + 1) == index_at(indices, at) + stride)
        at++;
    return at;
}

static void write_indices(FILE *stream, const json_t *indices)
{
    size_t count = json_array_size(indices);
    uint64_t stride = index_at(indices, 1) - index_at(indices, 0);
    if (count >= LEAST_STRIDED && stride > 1 && end_of_run(indices, 0, stride) == count - 1) {
        fprintf(stream, "%" PRIu64 "-%" PRIu64 ":%" PRIu64, index_at(indices, 0),
                index_at(indices, count - 1), stride);
        return;
    }
    for (size_t at = 0, end; at < count; at = end + 1) {
        end = end_of_run(indices, at, 1);
        fprintf(stream, "%s%" PRIu64, at ? "," : "", index_at(indices, at));
        if (end > at)
            fprintf(stream, "-%" PRIu64, index_at(indices, end));
    }
}

json_t *format_indices(const json_t *indices, uint64_t throttle)
{
    char *text;
    size_t size;
    FILE *stream = checked(open_memstream(&text, &size));
    write_indices(stream, indices);
    if (fclose(stream) != 0)
        checked(NULL);
    const char *setting = getenv("SLURM_BITSTR_LEN");
    size_t room = setting ? strtoul(setting, NULL, 10) : USUAL_INDEX_BYTES;
    if (room >= sizeof("...") && size >= room)
        memcpy(text + room - sizeof("..."), "...", sizeof("..."));
    json_t *formatted = throttle ? json_sprintf("%s%%%" PRIu64, text, throttle) : json_string(text);
    free(text);
    return checked(formatted);
}
