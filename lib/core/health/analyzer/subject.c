/* What an event is about. */
#include "base/error.h"
#include "base/text.h"
#include "core/health/analyzer/model.h"
#include "core/health/event.h"

enum {
    LONGEST_WORD = 63
};

static const char *const keywords[] = { "check", "code", "device" };

/* Moves past a word of a rule's `by`, and gives the separator after it, or NUL. */
static char next_word(const char **cursor, char word[LONGEST_WORD + 1])
{
    const char *start = *cursor + strspn(*cursor, " ");
    size_t size = strcspn(start, " ,|");
    const char *end = start + size + strspn(start + size, " ");
    memcpy(word, start, LESSER(size, LONGEST_WORD));
    word[size > LONGEST_WORD ? 0 : size] = '\0';
    *cursor = end + (*end != '\0');
    return *end;
}

lattice_status lattice__subject_check(const char *by, lattice_error *error)
{
    char word[LONGEST_WORD + 1];
    const char *cursor = by;
    for (char separator = *by; separator;) {
        separator = next_word(&cursor, word);
        if (!*word || !strchr(",|", separator))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Write it like GPU_UUID|PCI, code.",
                                 "cannot count by \"%.80s\"", by);
        /* A site's own types of entity may be spelt in any way, so only near misses are refused. */
        struct lattice__spelling spelling = { word };
        for (size_t i = 0; i < ARRAY_LENGTH(keywords); i++)
            lattice__spelling_offer(&spelling, keywords[i]);
        if (*word >= 'a' && spelling.nearest && strcmp(spelling.nearest, word) != 0) {
            lattice__describe(error, LATTICE_ERR_INVALID, "", "cannot count by \"%s\"", word);
            lattice__error_set_hint(error, "Did you mean %s?", spelling.nearest);
            return LATTICE_ERR_INVALID;
        }
    }
    return LATTICE_OK;
}

bool lattice__entity_is_device(const char *type)
{
    bool is_register = lattice__text_starts_with(type, "REG") && type[3] >= '0' && type[3] <= '9';
    return !is_register && strcmp(type, "GPC") != 0 && strcmp(type, "TPC") != 0 &&
           strcmp(type, "SM") != 0;
}

static void write_part(struct lattice__buffer *out, const char *type, const char *value)
{
    lattice__buffer_format(out, "%s%s %s", out->size ? ", " : "", type, value);
}

static bool write_word(const char *word, const lattice_health_event *event,
                       struct lattice__buffer *out)
{
    if (strcmp(word, "check") == 0) {
        write_part(out, word, event->check);
    } else if (strcmp(word, "code") == 0) {
        for (size_t i = 0; i < event->code_count; i++)
            write_part(out, word, event->codes[i]);
    } else if (strcmp(word, "device") == 0) {
        for (size_t i = 0; i < event->entity_count; i++) {
            if (lattice__entity_is_device(event->entities[i].key))
                write_part(out, event->entities[i].key, event->entities[i].value);
        }
    } else {
        const char *value = lattice__health_pair_find(event->entities, event->entity_count, word);
        if (!value)
            return false;
        write_part(out, word, value);
    }
    return true;
}

bool lattice__subject_write(const char *by, const lattice_health_event *event,
                            struct lattice__buffer *out)
{
    char word[LONGEST_WORD + 1];
    bool is_found = false;
    for (char separator = *by; separator;) {
        separator = next_word(&by, word);
        is_found = is_found || write_word(word, event, out);
        if (separator == '|')
            continue;
        if (!is_found)
            return false;
        is_found = false;
    }
    if (!out->size)
        lattice__buffer_append_text(out, "the node");
    return true;
}

struct origin lattice__origin_of(const lattice_health_event *event)
{
    struct origin origin = {
        .source = (uint32_t)hash_text(hash_text(0, event->agent), event->check),
        .code = event->code_count == 1 ? (uint32_t)hash_text(0, event->codes[0]) : 0,
    };
    for (size_t i = 0; i < event->entity_count && origin.part_count < MOST_DEVICE_PARTS; i++) {
        if (!lattice__entity_is_device(event->entities[i].key))
            continue;
        origin.parts[origin.part_count].type = (uint32_t)hash_text(0, event->entities[i].key);
        origin.parts[origin.part_count++].value = (uint32_t)hash_text(0, event->entities[i].value);
    }
    return origin;
}

/* Port 1 of one card is not port 1 of another, so every type that both name must agree. */
bool lattice__origin_clears(const struct origin *healthy, const struct origin *fault)
{
    if (healthy->source != fault->source ||
        (healthy->code && fault->code && healthy->code != fault->code))
        return false;
    bool has_any_in_common = !healthy->part_count;
    for (size_t i = 0; i < fault->part_count; i++) {
        bool is_named = false, agrees = false;
        for (size_t j = 0; j < healthy->part_count; j++) {
            bool is_same_type = healthy->parts[j].type == fault->parts[i].type;
            is_named |= is_same_type;
            agrees |= is_same_type && healthy->parts[j].value == fault->parts[i].value;
        }
        if (is_named && !agrees)
            return false;
        has_any_in_common |= agrees;
    }
    return has_any_in_common;
}
