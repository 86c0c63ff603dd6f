#include "base/document.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/memory.h"

enum {
    DEEPEST = 64,
    MOST_ALIASED_BYTES = 64 << 20,
};

/* An alias shares its anchor's items, so what it would cost a reader is counted instead. */
struct anchor {
    struct lattice__value value;
    size_t bytes, height;
};

struct reader {
    struct lattice__arena *arena;
    const char *file_name;
    yaml_parser_t parser;
    yaml_event_t event;
    size_t line;
    bool is_malformed; /* libyaml refused it, so other tab stops may help. */
    struct lattice__map anchors;
    size_t bytes, aliased_bytes, deepest;
};

/* The items of a list or a map that is still open. */
struct collection {
    struct lattice__value *items, *merged;
    size_t count, capacity, merged_count, merged_capacity;
    struct lattice__map keys;
};

static void clear_collection_at_exit(struct collection *collection)
{
    lattice_free(collection->items);
    lattice_free(collection->merged);
    lattice__map_clear(&collection->keys);
}

static lattice_status advance(struct reader *reader, lattice_error *error)
{
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event)) {
        reader->line = reader->event.start_mark.line + 1;
        return LATTICE_OK;
    }
    if (reader->parser.error == YAML_MEMORY_ERROR)
        return lattice__fail_nomem(error);
    reader->is_malformed = true;
    reader->line = reader->parser.problem_mark.line + 1;
    return lattice__fail(
        error, LATTICE_ERR_INVALID,
        reader->parser.error == YAML_READER_ERROR
            ? "Save the file as plain UTF-8 text, not compressed."
            : "Indent alike, and quote values that hold ':' or '#', or start with a sign.",
        "not valid YAML: %s", reader->parser.problem);
}

static lattice_status reach_depth(struct reader *reader, size_t depth, lattice_error *error)
{
    if (depth > DEEPEST)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "nested more than %d deep", DEEPEST);
    reader->deepest = GREATER(reader->deepest, depth);
    return LATTICE_OK;
}

static lattice_status append(struct collection *collection, const struct lattice__value *item,
                             lattice_error *error)
{
    if (!RESERVE(collection->items, collection->capacity, collection->count + 1) ||
        (item->key && !lattice__map_put_name(&collection->keys, item->key, collection)))
        return lattice__fail_nomem(error);
    collection->items[collection->count++] = *item;
    return LATTICE_OK;
}

static lattice_status add_member(struct reader *reader, struct collection *map,
                                 const struct lattice__value *member, lattice_error *error)
{
    if (!lattice__map_get_name(&map->keys, member->key))
        return append(map, member, error);
    reader->line = member->line;
    return lattice__fail(error, LATTICE_ERR_INVALID, "Keep one of them.", "%s is set twice",
                         member->key);
}

static lattice_status note_merge(struct collection *map, const struct lattice__value *value,
                                 lattice_error *error)
{
    bool is_list = value->kind == LATTICE__VALUE_LIST;
    for (size_t i = 0; i < (is_list ? value->count : 1); i++) {
        const struct lattice__value *source = is_list ? &value->items[i] : value;
        if (source->kind != LATTICE__VALUE_MAP)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Write it as \"<<: *anchor\".",
                                 "only keys with values can be merged");
        if (!RESERVE(map->merged, map->merged_capacity, map->merged_count + 1))
            return lattice__fail_nomem(error);
        map->merged[map->merged_count++] = *source;
    }
    return LATTICE_OK;
}

static lattice_status close_collection(struct reader *reader, struct collection *collection,
                                       struct lattice__value *value, lattice_error *error)
{
    for (size_t i = 0; i < collection->merged_count; i++) {
        const struct lattice__value *source = &collection->merged[i];
        for (size_t j = 0; j < source->count; j++) {
            if (!lattice__map_get_name(&collection->keys, source->items[j].key))
                TRY(append(collection, &source->items[j], error));
        }
    }
    value->count = collection->count;
    value->items = lattice__arena_memdup(reader->arena, collection->items,
                                         collection->count * sizeof(*collection->items));
    return value->items ? LATTICE_OK : lattice__fail_nomem(error);
}

/* Each of the read_ functions starts at a value's first event, and stops at its last. */
static lattice_status read_value(struct reader *reader, size_t depth, struct lattice__value *value,
                                 lattice_error *error);

static lattice_status read_member(struct reader *reader, size_t depth, struct collection *map,
                                  lattice_error *error)
{
    bool is_plain = reader->event.type == YAML_SCALAR_EVENT &&
                    reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    struct lattice__value name, member;
    TRY(read_value(reader, depth, &name, error));
    if (!name.text)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Quote a key such as null, or a value that starts with '{'.",
                             "a key must be plain text");
    TRY(advance(reader, error));
    TRY(read_value(reader, depth, &member, error));
    member.key = name.text;
    member.line = name.line;
    if (is_plain && strcmp(name.text, "<<") == 0)
        return note_merge(map, &member, error);
    return add_member(reader, map, &member, error);
}

static lattice_status read_collection(struct reader *reader, size_t depth,
                                      struct lattice__value *value, lattice_error *error)
{
    TRY(reach_depth(reader, depth, error));
    bool is_map = reader->event.type == YAML_MAPPING_START_EVENT;
    value->kind = is_map ? LATTICE__VALUE_MAP : LATTICE__VALUE_LIST;
    OWNED(clear_collection) struct collection collection = { 0 };
    for (;;) {
        TRY(advance(reader, error));
        if (reader->event.type == (is_map ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT))
            return close_collection(reader, &collection, value, error);
        if (is_map) {
            TRY(read_member(reader, depth, &collection, error));
        } else {
            struct lattice__value item;
            TRY(read_value(reader, depth, &item, error));
            TRY(append(&collection, &item, error));
        }
    }
}

static lattice_status read_scalar(struct reader *reader, struct lattice__value *value,
                                  lattice_error *error)
{
    const char *text = (const char *)reader->event.data.scalar.value;
    size_t size = reader->event.data.scalar.length;
    if (strlen(text) != size)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a value holds a NUL character");
    /* YAML takes the start of a condition such as `!event.isFatal` for a tag, and drops it. */
    const char *tag = (const char *)reader->event.data.scalar.tag;
    if (tag && *tag == '!')
        return lattice__fail(error, LATTICE_ERR_INVALID, "Quote a value that starts with '!'.",
                             "%.80s is a tag in YAML, and no tags are known here", tag);
    if (reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0))
        return LATTICE_OK;
    reader->bytes += size;
    value->kind = LATTICE__VALUE_TEXT;
    value->text = lattice__arena_strdup(reader->arena, text);
    return value->text ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status read_alias(struct reader *reader, size_t depth, struct lattice__value *value,
                                 lattice_error *error)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const struct anchor *anchor = lattice__map_get_name(&reader->anchors, name);
    if (!anchor)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Put the anchor first, or quote a value that starts with '*'.",
                             "no anchor &%s ends before this alias", name);
    TRY(reach_depth(reader, depth + anchor->height, error));
    reader->bytes += anchor->bytes;
    reader->aliased_bytes += anchor->bytes;
    if (reader->aliased_bytes > MOST_ALIASED_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Use fewer aliases of aliases.",
                             "aliases stand for more than %d MiB", MOST_ALIASED_BYTES >> 20);
    *value = anchor->value;
    value->line = reader->line;
    return LATTICE_OK;
}

static const char *anchor_of(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return (const char *)event->data.scalar.anchor;
    if (event->type == YAML_SEQUENCE_START_EVENT)
        return (const char *)event->data.sequence_start.anchor;
    return (const char *)event->data.mapping_start.anchor;
}

static lattice_status read_value(struct reader *reader, size_t depth, struct lattice__value *value,
                                 lattice_error *error)
{
    *value = (struct lattice__value){ .file_name = reader->file_name, .line = reader->line };
    if (reader->event.type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth, value, error);

    const char *name = anchor_of(&reader->event);
    if (name && !(name = lattice__arena_strdup(reader->arena, name)))
        return lattice__fail_nomem(error);
    size_t bytes_before = reader->bytes, deepest_before = reader->deepest;
    reader->bytes += sizeof(*value);
    reader->deepest = depth;
    if (reader->event.type == YAML_SCALAR_EVENT)
        TRY(read_scalar(reader, value, error));
    else
        TRY(read_collection(reader, depth + 1, value, error));

    if (name) {
        struct anchor anchor = { *value, reader->bytes - bytes_before, reader->deepest - depth };
        void *kept = lattice__arena_memdup(reader->arena, &anchor, sizeof(anchor));
        if (!kept || !lattice__map_put_name(&reader->anchors, name, kept))
            return lattice__fail_nomem(error);
    }
    reader->deepest = GREATER(reader->deepest, deepest_before);
    return LATTICE_OK;
}

/* Reads every document, so that a stray "---" hides nothing. */
static lattice_status read_documents(struct reader *reader, struct lattice__value *root,
                                     lattice_error *error)
{
    *root = (struct lattice__value){ .file_name = reader->file_name, .line = 1 };
    OWNED(clear_collection) struct collection members = { 0 };
    while (reader->event.type != YAML_STREAM_END_EVENT) {
        TRY(advance(reader, error));
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        struct lattice__value document;
        TRY(advance(reader, error));
        TRY(read_value(reader, 0, &document, error));
        if (document.kind == LATTICE__VALUE_NULL)
            continue;
        bool is_map = document.kind == LATTICE__VALUE_MAP;
        if (root->kind == LATTICE__VALUE_NULL) {
            *root = document;
        } else if (!is_map || root->kind != LATTICE__VALUE_MAP) {
            reader->line = document.line;
            return lattice__fail(error, LATTICE_ERR_INVALID, "Remove the \"---\" before it.",
                                 "a second document starts here");
        }
        for (size_t i = 0; is_map && i < document.count; i++)
            TRY(add_member(reader, &members, &document.items[i], error));
    }
    return members.count ? close_collection(reader, &members, root, error) : LATTICE_OK;
}

/* YAML takes neither a tab in indentation nor a no-break space for a blank, but editors and web
 * pages put them there. A `tab_width` of 0 keeps the tabs. */
static void mend_blanks(const char *text, size_t size, size_t tab_width,
                        struct lattice__buffer *mended)
{
    static const char no_break_space[] = "\xc2\xa0", byte_order_mark[] = "\xef\xbb\xbf";
    bool is_indentation = true; /* An item's dash is part of it. */
    size_t line_start = 0;
    lattice__buffer_append_text(mended, "");
    for (size_t i = size >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0; i < size; i++) {
        char byte = text[i];
        if (size - i >= 2 && memcmp(&text[i], no_break_space, 2) == 0) {
            byte = ' ';
            i++;
        }
        if (tab_width && is_indentation && byte == '\t') {
            size_t blanks = tab_width - (mended->size - line_start) % tab_width;
            lattice__buffer_format(mended, "%*s", (int)blanks, "");
        } else {
            lattice__buffer_append(mended, &byte, 1);
        }
        if (byte == '\n' || byte == '\r') {
            is_indentation = true;
            line_start = mended->size;
        } else if (byte != ' ' && byte != '\t' && byte != '-') {
            is_indentation = false;
        }
    }
}

static lattice_status read_text(struct reader *reader, const char *text, size_t size,
                                size_t tab_width, struct lattice__value *root, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer mended = { 0 };
    mend_blanks(text, size, tab_width, &mended);
    if (mended.failed || !yaml_parser_initialize(&reader->parser))
        return lattice__fail_nomem(error);
    yaml_parser_set_input_string(&reader->parser, (const unsigned char *)mended.data, mended.size);
    lattice_status status = read_documents(reader, root, error);
    if (status != LATTICE_OK)
        lattice__error_locate(error, "%s:%zu", reader->file_name, reader->line);
    lattice__map_clear(&reader->anchors);
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    return status;
}

lattice_status lattice__document_read(struct lattice__arena *arena, const char *text, size_t size,
                                      const char *file_name, const struct lattice__value **root,
                                      lattice_error *error)
{
    /* Valid YAML keeps its tabs, which a script in it may need. Otherwise the tab stops are those
     * under which the file parses; if none will do, the reading that got furthest names the fault.
     */
    static const size_t tab_widths[] = { 0, 4, 2, 8 };
    struct lattice__value *value = lattice__arena_calloc(arena, 1, sizeof(*value));
    file_name = lattice__arena_strdup(arena, file_name);
    if (!value || !file_name)
        return lattice__fail_nomem(error);

    lattice_error fault, furthest = { 0 };
    size_t furthest_line = 0,
           tries = size && memchr(text, '\t', size) ? ARRAY_LENGTH(tab_widths) : 1;
    for (size_t i = 0; i < tries; i++) {
        struct reader reader = { .arena = arena, .file_name = file_name, .line = 1 };
        if (read_text(&reader, text, size, tab_widths[i], value, &fault) == LATTICE_OK) {
            *root = value;
            return LATTICE_OK;
        }
        if (!reader.is_malformed)
            return lattice__error_copy(error, &fault);
        if (reader.line >= furthest_line) {
            furthest = fault;
            furthest_line = reader.line;
        }
    }
    return lattice__error_copy(error, &furthest);
}
