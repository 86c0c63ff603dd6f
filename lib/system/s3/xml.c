#include "system/s3/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "system/os/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                        \
    X(Parse) X(ParserCreate) X(ParserFree) X(SetCharacterDataHandler) X(SetElementHandler)  \
    X(SetStartDoctypeDeclHandler) X(SetUserData) X(StopParser)
// clang-format on

#define MEMBER(name) __typeof__(XML_##name) *(name);
struct lattice__xml_reader {
    FUNCTIONS(MEMBER)
};

#define SYMBOL(name) { "XML_" #name, offsetof(struct lattice__xml_reader, name) },
static const struct lattice__symbol symbols[] = { FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libexpat.so.1",          symbols, ARRAY_LENGTH(symbols), .failure = "cannot use S3",
    .hint = "Install expat.",
};

lattice_status lattice__xml_reader_new(struct lattice__xml_reader **out, lattice_error *error)
{
    OWNED(lattice_free) struct lattice__xml_reader *reader = lattice__calloc(1, sizeof(*reader));
    if (!reader)
        return lattice__fail_nomem(error);
    TRY(lattice__library_load(&library, reader, error));
    *out = MOVE(reader);
    return LATTICE_OK;
}

struct reading {
    const struct lattice__xml_reader *reader;
    XML_Parser parser;
    struct lattice__arena *arena;
    struct lattice__xml_element *open, **next_place;
    struct lattice__buffer text;
};

static void on_start(void *userdata, const char *name, const char **attributes)
{
    (void)attributes;
    struct reading *reading = userdata;
    const char *colon = strchr(name, ':');
    struct lattice__xml_element *element =
        lattice__arena_calloc(reading->arena, 1, sizeof(*element));
    if (!element || reading->arena->failed)
        return;
    element->name = lattice__arena_strdup(reading->arena, colon ? colon + 1 : name);
    element->parent = reading->open;
    reading->open = *reading->next_place = element;
    reading->next_place = &element->first_child;
    lattice__buffer_truncate(&reading->text, 0);
}

static void on_text(void *userdata, const char *text, int size)
{
    struct reading *reading = userdata;
    lattice__buffer_append(&reading->text, text, (size_t)size);
    reading->arena->failed |= reading->text.failed;
}

static void on_end(void *userdata, const char *name)
{
    (void)name;
    struct reading *reading = userdata;
    struct lattice__xml_element *element = reading->open;
    if (reading->arena->failed)
        return;
    element->text = lattice__arena_strdup(
        reading->arena, element->first_child || !reading->text.size ? "" : reading->text.data);
    reading->open = element->parent;
    reading->next_place = &element->next;
}

/* S3 sends none, and its entities could make a small answer huge. */
static void on_doctype(void *userdata, const char *name, const char *system_id,
                       const char *public_id, int has_subset)
{
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    const struct reading *reading = userdata;
    reading->reader->StopParser(reading->parser, XML_FALSE);
}

lattice_status lattice__xml_read(const struct lattice__xml_reader *reader, const char *text,
                                 size_t size, struct lattice__arena *arena,
                                 struct lattice__xml_element **root, lattice_error *error)
{
    struct lattice__xml_element *found = NULL;
    struct reading reading = { reader, reader->ParserCreate(NULL), arena, .next_place = &found };
    if (!reading.parser)
        return lattice__fail_nomem(error);
    /* A slow answer is kept alive with blanks, which may come before its declaration. */
    for (; size && *text && strchr(" \t\r\n", *text); size--)
        text++;
    reader->SetUserData(reading.parser, &reading);
    reader->SetElementHandler(reading.parser, on_start, on_end);
    reader->SetCharacterDataHandler(reading.parser, on_text);
    reader->SetStartDoctypeDeclHandler(reading.parser, on_doctype);
    bool is_sound = size <= INT_MAX &&
                    reader->Parse(reading.parser, text, (int)size, XML_TRUE) == XML_STATUS_OK;
    reader->ParserFree(reading.parser);
    lattice__buffer_clear(&reading.text);
    if (arena->failed)
        return lattice__fail_nomem(error);
    if (!is_sound)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Check that s3.endpoint is an S3 server.",
                             "the answer is not well-formed XML");
    *root = found;
    return LATTICE_OK;
}

const char *lattice__xml_get(const struct lattice__xml_element *parent, const char *name)
{
    for (const struct lattice__xml_element *each = parent ? parent->first_child : NULL; each;
         each = each->next) {
        if (strcmp(each->name, name) == 0)
            return each->text;
    }
    return "";
}
