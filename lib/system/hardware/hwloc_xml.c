#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/hardware/hwloc.h"
#include "system/os/library.h"

enum {
    MOST_DEPTH = 64,
    MOST_OBJECTS = 1 << 16,
    MOST_MATRIX_SIZE = 512,
};

// clang-format off
#define FUNCTIONS(X)                                                                     \
    X(ParserCreate) X(ParserFree) X(Parse) X(StopParser) X(SetUserData)                  \
    X(SetElementHandler) X(SetCharacterDataHandler) X(GetErrorCode) X(ErrorString)       \
    X(GetCurrentLineNumber)
// clang-format on

#define MEMBER(name) __typeof__(XML_##name) *(name);
struct expat {
    FUNCTIONS(MEMBER)
};

#define SYMBOL(name) { "XML_" #name, offsetof(struct expat, name) },
static const struct lattice__symbol symbols[] = { FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libexpat.so.1",          symbols, ARRAY_LENGTH(symbols), .failure = "cannot read XML",
    .hint = "Install Expat.",
};

/* It is resolved at the end, since version 1 puts it ahead of its objects. */
struct raw_matrix {
    struct lattice__layout_matrix matrix;
    const char *type; /* Of its objects, if they have only one. */
    bool is_by_os_index, is_version_1;
    uint64_t base; /* Version 1 gives multiples of this. In millionths. */
    char *indexes;
    struct raw_matrix *next;
};

struct reader {
    struct expat expat;
    XML_Parser parser;
    struct lattice__arena *arena;
    struct lattice__layout_object **objects, *open[MOST_DEPTH];
    size_t count, capacity, depth;
    bool has_begun, is_in_list;
    struct raw_matrix *matrices, *matrix; /* The second is the one that is open. */
    struct lattice__buffer indexes, values;
    const char *problem;
};

static void refuse(struct reader *reader, const char *problem)
{
    reader->problem = reader->problem ? reader->problem : problem;
    reader->expat.StopParser(reader->parser, XML_FALSE);
}

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2) {
        if (strcmp(attributes[0], name) == 0)
            return attributes[1];
    }
    return "";
}

static const char *keep(struct reader *reader, const char **attributes, const char *name)
{
    const char *value = attribute(attributes, name);
    value = *value ? lattice__arena_strdup(reader->arena, value) : NULL;
    return value ? value : "";
}

static uint64_t number(struct reader *reader, const char **attributes, const char *name)
{
    const char *text = attribute(attributes, name);
    uint64_t value = 0;
    if (*text && !lattice__text_to_number(text, &value))
        refuse(reader, lattice__arena_format(reader->arena, "%s is not a number", name));
    return value;
}

static uint64_t millionths(struct reader *reader, const char **attributes, const char *name)
{
    const char *text = attribute(attributes, name);
    uint64_t value = 0;
    /* hwloc 1 wrote the decimal mark of its locale. */
    char plain[32];
    lattice__text_format(plain, sizeof(plain), "%s", *text ? text : "0");
    char *comma = strchr(plain, ',');
    if (comma)
        *comma = '.';
    text = plain;
    if (!lattice__text_scan_millionths(&text, &value) || *text || value > UINT32_MAX * 500ULL)
        refuse(reader, lattice__arena_format(reader->arena, "%s is not a number", name));
    return value;
}

static void open_object(struct reader *reader, const char **attributes)
{
    if (reader->depth == MOST_DEPTH || reader->count == MOST_OBJECTS) {
        refuse(reader, "there are too many objects");
        return;
    }
    if (!reader->depth && reader->count) {
        refuse(reader, "there is more than one machine");
        return;
    }
    struct lattice__layout_object *object =
        lattice__arena_calloc(reader->arena, 1, sizeof(*object));
    if (!object || !RESERVE(reader->objects, reader->capacity, reader->count + 1)) {
        reader->arena->failed = true;
        refuse(reader, NULL);
        return;
    }
    /* Such as "0302 [10de:1db8] [10de:131d] a1". */
    const char *pci_type = attribute(attributes, "pci_type"), *ids = strchr(pci_type, '[');
    *object = (struct lattice__layout_object){
        .parent = reader->depth ? reader->open[reader->depth - 1] : NULL,
        .type = keep(reader, attributes, "type"),
        .subtype = keep(reader, attributes, "subtype"),
        .name = keep(reader, attributes, "name"),
        .cpuset = keep(reader, attributes, "cpuset"),
        .pci_address = keep(reader, attributes, "pci_busid"),
        .os_index = number(reader, attributes, "os_index"),
        .gp_index = number(reader, attributes, "gp_index"),
        .memory_bytes = number(reader, attributes, "local_memory"),
        .pci_class = (uint32_t)strtoul(pci_type, NULL, 16),
        .pci_vendor = ids ? (uint32_t)strtoul(ids + 1, NULL, 16) : 0,
        .megabytes_per_second =
            (uint32_t)((millionths(reader, attributes, "pci_link_speed") + 500) / 1000),
        .depth = (uint32_t)reader->depth,
    };
    reader->objects[reader->count++] = reader->open[reader->depth++] = object;
}

static void add_info(struct reader *reader, const char **attributes)
{
    struct lattice__layout_object *object = reader->open[reader->depth - 1];
    struct lattice__layout_info info = { keep(reader, attributes, "name"),
                                         keep(reader, attributes, "value"), object->infos };
    const struct lattice__layout_info *kept =
        lattice__arena_memdup(reader->arena, &info, sizeof(info));
    object->infos = kept ? kept : object->infos;
}

static void open_matrix(struct reader *reader, const char *element, const char **attributes)
{
    struct raw_matrix raw = {
        .matrix = { keep(reader, attributes, "name"), number(reader, attributes, "nbobjs") },
        .type = keep(reader, attributes, "type"),
        .is_by_os_index = strcmp(attribute(attributes, "indexing"), "os") == 0,
        .is_version_1 = strcmp(element, "distances") == 0,
        .base = millionths(reader, attributes, "latency_base"),
        .next = reader->matrices,
    };
    if (raw.is_version_1 || (!*raw.matrix.name && strcmp(raw.type, "NUMANode") == 0))
        raw.matrix.name = "NUMALatency";
    if (raw.matrix.size > MOST_MATRIX_SIZE || reader->matrix) {
        refuse(reader, reader->matrix ? "a matrix is inside another" : "a matrix is too large");
        return;
    }
    reader->matrix = lattice__arena_memdup(reader->arena, &raw, sizeof(raw));
    lattice__buffer_truncate(&reader->indexes, 0);
    lattice__buffer_truncate(&reader->values, 0);
}

static void close_matrix(struct reader *reader)
{
    struct raw_matrix *raw = MOVE(reader->matrix);
    size_t wanted = raw->matrix.size * raw->matrix.size;
    reader->arena->failed |= reader->indexes.failed || reader->values.failed;
    if (wanted > reader->values.size) {
        refuse(reader, "a matrix lacks values");
        return;
    }
    raw->matrix.values = lattice__arena_calloc(reader->arena, wanted + 1, sizeof(uint64_t));
    raw->indexes = lattice__arena_strdup(reader->arena, lattice__text_field(reader->indexes.data));
    if (reader->arena->failed) {
        refuse(reader, NULL);
        return;
    }
    const char *text = lattice__text_field(reader->values.data);
    for (size_t i = 0; i < wanted; i++) {
        text += strspn(text, " \t\r\n");
        if (!lattice__text_scan_number(&text, &raw->matrix.values[i])) {
            refuse(reader, "a matrix lacks values");
            return;
        }
    }
    if (text[strspn(text, " \t\r\n")]) {
        refuse(reader, "a matrix has too many values");
        return;
    }
    reader->matrices = raw;
}

static void on_start(void *userdata, const char *element, const char **attributes)
{
    struct reader *reader = userdata;
    if (!reader->has_begun && strcmp(element, "topology") != 0) {
        refuse(reader, "this is not hwloc's XML");
        return;
    }
    if (!reader->has_begun && strtoul(attribute(attributes, "version"), NULL, 10) > 3) {
        refuse(reader, "this version of hwloc's XML is too new");
        return;
    }
    reader->has_begun = true;
    reader->is_in_list = reader->matrix && strcmp(element, "indexes") == 0;
    if (strcmp(element, "object") == 0) {
        open_object(reader, attributes);
    } else if (strcmp(element, "info") == 0 && reader->depth) {
        add_info(reader, attributes);
    } else if (lattice__text_starts_with(element, "distances")) {
        open_matrix(reader, element, attributes);
    } else if (strcmp(element, "latency") == 0 && reader->matrix) {
        uint64_t base = LESSER(reader->matrix->base / 1000000, 1000);
        lattice__buffer_format(
            &reader->values, "%llu ",
            (unsigned long long)(millionths(reader, attributes, "value") * base + 500000) /
                1000000);
    }
}

static void on_text(void *userdata, const char *text, int size)
{
    struct reader *reader = userdata;
    if (reader->matrix)
        lattice__buffer_append(reader->is_in_list ? &reader->indexes : &reader->values, text,
                               (size_t)size);
}

static void on_end(void *userdata, const char *element)
{
    struct reader *reader = userdata;
    on_text(reader, " ", 1);
    reader->is_in_list = false;
    if (strcmp(element, "object") == 0 && reader->depth)
        reader->depth--;
    else if (lattice__text_starts_with(element, "distances") && reader->matrix)
        close_matrix(reader);
}

/* `word` is such as "802", or "OSDev:802". */
static const struct lattice__layout_object *
find_object(const struct lattice__layout *layout, const struct raw_matrix *raw, const char *word)
{
    const char *colon = strchr(word, ':');
    uint64_t index;
    if (!lattice__text_to_number(colon ? colon + 1 : word, &index))
        return NULL;
    for (size_t i = 0; i < layout->count; i++) {
        const struct lattice__layout_object *object = layout->objects[i];
        if (raw->is_by_os_index ? object->os_index == index && strcmp(object->type, raw->type) == 0
                                : object->gp_index == index)
            return object;
    }
    return NULL;
}

/* False if it names what the file lacks. Version 1 has the NUMA nodes in the file's order. */
static bool resolve(const struct lattice__layout *layout, struct raw_matrix *raw)
{
    size_t count = 0;
    FOR_EACH_OBJECT_OF_TYPE(node, layout, "NUMANode")
    {
        if (raw->is_version_1 && count < raw->matrix.size)
            raw->matrix.objects[count++] = node;
    }
    char *rest;
    for (char *word = strtok_r(raw->indexes, " \t\r\n", &rest); word;
         word = strtok_r(NULL, " \t\r\n", &rest)) {
        if (count == raw->matrix.size ||
            !(raw->matrix.objects[count++] = find_object(layout, raw, word)))
            return false;
    }
    return count == raw->matrix.size || raw->is_version_1;
}

static void conclude(struct reader *reader, struct lattice__layout *layout)
{
    if (!reader->count) {
        reader->problem = "it describes no machine";
        return;
    }
    layout->objects =
        lattice__arena_memdup(reader->arena, reader->objects, reader->count * sizeof(void *));
    layout->count = reader->count;
    for (struct raw_matrix *raw = reader->matrices; raw; raw = raw->next) {
        if (lattice__layout_find_matrix(layout, raw->matrix.name))
            continue;
        raw->matrix.objects =
            lattice__arena_calloc(reader->arena, raw->matrix.size + 1, sizeof(void *));
        if (reader->arena->failed)
            return;
        if (!resolve(layout, raw))
            reader->problem = "a matrix names objects that are not there";
        raw->matrix.next = layout->matrices;
        layout->matrices = &raw->matrix;
    }
}

static void clear_reader(struct reader *reader)
{
    if (reader->parser)
        reader->expat.ParserFree(reader->parser);
    lattice_free(reader->objects);
    lattice__buffer_clear(&reader->indexes);
    lattice__buffer_clear(&reader->values);
}
#define clear_reader_at_exit clear_reader

lattice_status lattice__layout_read(struct lattice__arena *arena, const char *text, size_t size,
                                    const char *file_name, struct lattice__layout *layout,
                                    lattice_error *error)
{
    static const char hint[] = "`lstopo --of xml` writes such a file.";
    if (size > LATTICE__LARGEST_LAYOUT_BYTES)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "%s is too large", file_name);
    OWNED(clear_reader) struct reader reader = { .arena = arena };
    const struct expat *expat = &reader.expat;
    TRY(lattice__library_load(&library, &reader.expat, error));
    if (!(reader.parser = expat->ParserCreate(NULL)))
        return lattice__fail_nomem(error);
    expat->SetUserData(reader.parser, &reader);
    expat->SetElementHandler(reader.parser, on_start, on_end);
    expat->SetCharacterDataHandler(reader.parser, on_text);
    bool is_read = expat->Parse(reader.parser, text, (int)size, XML_TRUE) == XML_STATUS_OK;
    enum XML_Error code = expat->GetErrorCode(reader.parser);
    struct lattice__layout made = { 0 };
    if (is_read && !arena->failed)
        conclude(&reader, &made);
    if (arena->failed || code == XML_ERROR_NO_MEMORY)
        return lattice__fail_nomem(error);
    if (!is_read)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "%s:%lu: %s", file_name,
                             (unsigned long)expat->GetCurrentLineNumber(reader.parser),
                             reader.problem ? reader.problem : expat->ErrorString(code));
    if (reader.problem)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint, "%s: %s", file_name, reader.problem);
    *layout = made;
    return LATTICE_OK;
}
