#include "base/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include <lattice/units.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"
#include "base/text.h"

enum {
    LONGEST_KEY = 128
};

static void *place_of(const struct lattice__settings *settings,
                      const struct lattice__setting *setting)
{
    return (char *)settings->values + setting->offset;
}

static lattice_status find_setting(const struct lattice__settings *settings, const char *key,
                                   const struct lattice__setting **found, lattice_error *error)
{
    struct lattice__spelling spelling = { .word = key };
    const char *in_section = NULL;
    for (const struct lattice__setting *setting = settings->table; setting->key; setting++) {
        if (strcmp(setting->key, key) == 0) {
            *found = setting;
            return LATTICE_OK;
        }
        lattice__spelling_offer(&spelling, setting->key);
        const char *dot = strrchr(setting->key, '.');
        if (dot && strcmp(dot + 1, key) == 0)
            in_section = setting->key;
    }
    lattice__describe(error, LATTICE_ERR_INVALID, "The manual's configuration page lists the keys.",
                      "unknown key \"%s\"", key);
    if (in_section || spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?",
                                in_section ? in_section : spelling.nearest);
    return LATTICE_ERR_INVALID;
}

static lattice_status check_choice(const char *const *choices, const char *text,
                                   lattice_error *error)
{
    char allowed[200] = "";
    for (size_t i = 0, used = 0; choices[i]; i++, used = strlen(allowed)) {
        if (strcmp(choices[i], text) == 0)
            return LATTICE_OK;
        snprintf(allowed + used, sizeof(allowed) - used, "%s%s", i ? ", " : "", choices[i]);
    }
    lattice__describe(error, LATTICE_ERR_INVALID, "", "\"%s\" is not a valid value", text);
    lattice__error_set_hint(error, "Use one of: %s.", allowed);
    return LATTICE_ERR_INVALID;
}

static lattice_status read_flag(const char *text, bool *flag, lattice_error *error)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on" };
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *flag = i % 2;
            return LATTICE_OK;
        }
    }
    return lattice__fail(error, LATTICE_ERR_INVALID, "Write true or false.",
                         "\"%s\" is neither true nor false", text);
}

static lattice_status read_amount(const struct lattice__setting *setting, const char *text,
                                  uint64_t *place, lattice_error *error)
{
    uint64_t amount;
    const char *unit = "";
    if (setting->type == LATTICE__SETTING_DURATION) {
        TRY(lattice_duration_parse(text, &amount, error));
        unit = " ms";
    } else if (setting->type == LATTICE__SETTING_SIZE) {
        TRY(lattice_size_parse(text, &amount, error));
        unit = " bytes";
    } else if (!lattice__text_to_number(text, &amount)) {
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write digits alone.",
                             "\"%s\" is not a whole number", text);
    }
    bool is_small = amount < setting->least;
    if (is_small || (setting->most && amount > setting->most)) {
        lattice__describe(error, LATTICE_ERR_INVALID, "", "%s is out of range", text);
        lattice__error_set_hint(error, "It must be at %s %" PRIu64 "%s.",
                                is_small ? "least" : "most",
                                is_small ? setting->least : setting->most, unit);
        return LATTICE_ERR_INVALID;
    }
    *place = amount;
    return LATTICE_OK;
}

static lattice_status split_list(struct lattice__arena *arena, const char *text,
                                 const char ***place, lattice_error *error)
{
    const char **items = lattice__arena_calloc(arena, strlen(text) / 2 + 2, sizeof(*items));
    char *copy = lattice__arena_strdup(arena, text), *rest = NULL;
    if (!items || !copy)
        return lattice__fail_nomem(error);
    for (size_t i = 0; (items[i] = strtok_r(i ? NULL : copy, ", ", &rest)); i++)
        continue;
    *place = items;
    return LATTICE_OK;
}

static lattice_status store(const struct lattice__settings *settings,
                            const struct lattice__setting *setting, const char *text,
                            lattice_error *error)
{
    void *place = place_of(settings, setting);
    if (setting->type == LATTICE__SETTING_LIST)
        return split_list(settings->arena, text, place, error);
    if (setting->type == LATTICE__SETTING_FLAG)
        return read_flag(text, place, error);
    if (setting->type != LATTICE__SETTING_TEXT)
        return read_amount(setting, text, place, error);

    if (setting->choices)
        TRY(check_choice(setting->choices, text, error));
    const char *copy = lattice__arena_strdup(settings->arena, text);
    if (!copy)
        return lattice__fail_nomem(error);
    *(const char **)place = copy;
    return LATTICE_OK;
}

lattice_status lattice__settings_assign(const struct lattice__settings *settings,
                                        const char *assignment, lattice_error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write it as key=value.",
                             "the setting \"%s\" has no value", assignment);
    char key[LONGEST_KEY];
    snprintf(key, sizeof(key), "%.*s", (int)(equals - assignment), assignment);
    const struct lattice__setting *setting;
    TRY(find_setting(settings, key, &setting, error));
    lattice_status status = store(settings, setting, equals + 1, error);
    if (status != LATTICE_OK)
        lattice__error_locate(error, "%s", key);
    return status;
}

struct reader {
    const struct lattice__settings *settings;
    yaml_document_t document;
    struct lattice__map seen;
    size_t line; /* Of the key being read, from 1. */
};

static const char *text_of(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = text_of(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

static lattice_status store_sequence(struct reader *reader, const struct lattice__setting *setting,
                                     const yaml_node_t *node, lattice_error *error)
{
    struct lattice__arena *arena = reader->settings->arena;
    const yaml_node_item_t *first = node->data.sequence.items.start;
    size_t count = (size_t)(node->data.sequence.items.top - first);
    const char **items = lattice__arena_calloc(arena, count + 1, sizeof(*items));
    for (size_t i = 0; items && i < count; i++) {
        const char *text = text_of(yaml_document_get_node(&reader->document, first[i]));
        if (!text)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Write it as [a, b].",
                                 "item %zu is not a plain value", i + 1);
        items[i] = lattice__arena_strdup(arena, text);
    }
    if (arena->failed)
        return lattice__fail_nomem(error);
    *(const char ***)place_of(reader->settings, setting) = items;
    return LATTICE_OK;
}

static lattice_status read_value(struct reader *reader, const char *key, const yaml_node_t *node,
                                 lattice_error *error)
{
    const struct lattice__setting *setting;
    TRY(find_setting(reader->settings, key, &setting, error));
    if (lattice__map_get_name(&reader->seen, setting->key))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Keep one of them.", "%s is set twice",
                             key);
    if (!lattice__map_put_name(&reader->seen, setting->key, reader))
        return lattice__fail_nomem(error);

    lattice_status status = LATTICE_OK;
    if (node->type == YAML_SEQUENCE_NODE && setting->type == LATTICE__SETTING_LIST)
        status = store_sequence(reader, setting, node, error);
    else if (!text_of(node))
        status = lattice__fail(error, LATTICE_ERR_INVALID, "", "expected a single value");
    else if (!is_null(node))
        status = store(reader->settings, setting, text_of(node), error);
    if (status != LATTICE_OK)
        lattice__error_locate(error, "%s", key);
    return status;
}

/* NULL unless `key` names a section. */
static const char *key_within(const struct reader *reader, const char *key)
{
    for (const struct lattice__setting *each = reader->settings->table; each->key; each++) {
        if (lattice__text_starts_with(each->key, key) && each->key[strlen(key)] == '.')
            return each->key;
    }
    return NULL;
}

/* It enters only the table's own sections, so aliases can make it neither loop nor swell. */
static lattice_status read_section(struct reader *reader, const char *prefix,
                                   const yaml_node_t *node, lattice_error *error)
{
    if (is_null(node))
        return LATTICE_OK;
    if (node->type != YAML_MAPPING_NODE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write each setting as \"key: value\".",
                             "expected keys with values");

    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(&reader->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&reader->document, pair->value);
        reader->line = name->start_mark.line + 1;
        char key[LONGEST_KEY];
        lattice__text_format(key, sizeof(key), "%s%s%s", prefix, *prefix ? "." : "",
                             text_of(name) ? text_of(name) : "?");
        const char *example = key_within(reader, key);
        if (example && value->type != YAML_MAPPING_NODE && !is_null(value)) {
            lattice__describe(error, LATTICE_ERR_INVALID, "", "%s takes keys, not a value", key);
            lattice__error_set_hint(error, "Set one of them, such as %s.", example);
            return LATTICE_ERR_INVALID;
        }
        if (example)
            TRY(read_section(reader, key, value, error));
        else
            TRY(read_value(reader, key, value, error));
    }
    return LATTICE_OK;
}

static lattice_status load(struct reader *reader, yaml_parser_t *parser, lattice_error *error)
{
    if (yaml_parser_load(parser, &reader->document))
        return LATTICE_OK;
    if (parser->error == YAML_MEMORY_ERROR)
        return lattice__fail_nomem(error);
    reader->line = parser->problem_mark.line + 1;
    return lattice__fail(
        error, LATTICE_ERR_INVALID,
        parser->error == YAML_READER_ERROR
            ? "Save the file as plain UTF-8 text, not compressed."
            : "Indent alike (a tab counts as four blanks), and quote values that hold ':' or '#'.",
        "not valid YAML: %s", parser->problem);
}

/* Reads every document, so that a stray "---" hides nothing. */
static lattice_status read_documents(struct reader *reader, yaml_parser_t *parser,
                                     lattice_error *error)
{
    for (;;) {
        TRY(load(reader, parser, error));
        const yaml_node_t *root = yaml_document_get_root_node(&reader->document);
        lattice_status status = root ? read_section(reader, "", root, error) : LATTICE_OK;
        yaml_document_delete(&reader->document);
        if (!root || status != LATTICE_OK)
            return status;
    }
}

/* YAML takes neither a tab in indentation nor a no-break space for a blank, but editors and web
 * pages put them there. */
static void mend_blanks(const char *text, size_t size, struct lattice__buffer *mended)
{
    static const char no_break_space[] = "\xc2\xa0";
    bool is_indentation = true;
    lattice__buffer_append_text(mended, "");
    for (size_t i = 0; i < size; i++) {
        char byte = text[i];
        if (size - i >= 2 && memcmp(&text[i], no_break_space, 2) == 0) {
            byte = ' ';
            i++;
        }
        if (is_indentation && byte == '\t')
            lattice__buffer_append_text(mended, "    ");
        else
            lattice__buffer_append(mended, &byte, 1);
        is_indentation = byte == '\n' || (is_indentation && (byte == ' ' || byte == '\t'));
    }
}

lattice_status lattice__settings_read(const struct lattice__settings *settings, const char *text,
                                      size_t size, const char *file_name, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer mended = { 0 };
    mend_blanks(text, size, &mended);
    yaml_parser_t parser;
    if (mended.failed || !yaml_parser_initialize(&parser))
        return lattice__fail_nomem(error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)mended.data, mended.size);

    struct reader reader = { .settings = settings, .line = 1 };
    lattice_status status = read_documents(&reader, &parser, error);
    if (status != LATTICE_OK)
        lattice__error_locate(error, "%s:%zu", file_name, reader.line);
    lattice__map_clear(&reader.seen);
    yaml_parser_delete(&parser);
    return status;
}
