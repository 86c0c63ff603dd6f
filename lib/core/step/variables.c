#include "core/step/variables.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Linux refuses to run a program that has a longer one. */
enum {
    LONGEST_VARIABLE_BYTES = 128 * 1024 - 64
};

void lattice__variables_clear(struct lattice__variables *variables)
{
    lattice__buffer_clear(&variables->list);
    lattice__buffer_clear(&variables->unset);
    lattice__map_clear(&variables->claimed);
    lattice__arena_clear(&variables->names);
}

static bool claim(struct lattice__variables *variables, const char *name, size_t size)
{
    char *key = lattice__arena_memdup(&variables->names, name, size);
    if (key && lattice__map_get_name(&variables->claimed, key))
        return false;
    variables->list.failed |= !key || !lattice__map_put_name(&variables->claimed, key, key);
    return true;
}

static void append(struct lattice__variables *variables, bool is_set, const char *text, size_t size)
{
    struct lattice__buffer *buffer = is_set ? &variables->list : &variables->unset;
    lattice__buffer_append(buffer, text, size);
    lattice__buffer_append(buffer, "", 1);
    variables->list.failed |= buffer->failed;
}

void lattice__variables_put(struct lattice__variables *variables, const char *name, size_t size,
                            const char *value)
{
    if (!claim(variables, name, size))
        return;
    if (value)
        lattice__buffer_format(&variables->list, "%.*s=%s%c", (int)size, name, value, '\0');
    else
        append(variables, false, name, size);
}

void lattice__variables_set(struct lattice__variables *variables, const char *names,
                            const char *value)
{
    for (size_t size; *names; names += size + (names[size] == ' ')) {
        size = strcspn(names, " ");
        lattice__variables_put(variables, names, size, value);
    }
}

void lattice__variables_set_number(struct lattice__variables *variables, const char *names,
                                   uint64_t value)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, value);
    lattice__variables_set(variables, names, text);
}

void lattice__variables_set_buffer(struct lattice__variables *variables, const char *names,
                                   struct lattice__buffer *value)
{
    variables->list.failed |= value->failed;
    lattice__variables_set(variables, names,
                           value->size <= LONGEST_VARIABLE_BYTES ? value->data : NULL);
    lattice__buffer_clear(value);
}

void lattice__variables_set_counts(struct lattice__variables *variables, const char *names,
                                   size_t count,
                                   uint32_t (*count_on)(const void *userdata, size_t node),
                                   const void *userdata)
{
    struct lattice__buffer text = { 0 };
    for (size_t first = 0, run; first < count; first += run) {
        uint32_t number = count_on(userdata, first);
        for (run = 1; first + run < count && count_on(userdata, first + run) == number;)
            run++;
        lattice__buffer_format(&text, "%s%u", first ? "," : "", number);
        if (run > 1)
            lattice__buffer_format(&text, "(x%zu)", run);
    }
    lattice__variables_set_buffer(variables, names, &text);
}

void lattice__variables_add(struct lattice__variables *variables, const void *texts, size_t size)
{
    for (size_t at = 0, length; at < size; at += length + 1) {
        const char *text = (const char *)texts + at;
        length = strnlen(text, size - at);
        const char *equals = memchr(text, '=', length);
        if (claim(variables, text, equals ? (size_t)(equals - text) : length))
            append(variables, equals != NULL, text, length);
    }
}

const char *lattice__variables_get(const struct lattice__variables *variables, const char *name)
{
    const struct lattice__buffer *list = &variables->list;
    size_t size = strlen(name);
    for (size_t at = 0; at < list->size; at += strlen(list->data + at) + 1) {
        if (strncmp(list->data + at, name, size) == 0 && list->data[at + size] == '=')
            return list->data + at + size + 1;
    }
    return NULL;
}

char **lattice__texts_split(struct lattice__arena *arena, char *texts, size_t size, size_t *count)
{
    size_t found = 0;
    for (size_t at = 0; texts && at < size; at += strlen(texts + at) + 1)
        found++;
    char **items = lattice__arena_calloc(arena, found + 1, sizeof(*items));
    for (size_t i = 0; items && i < found; i++, texts += strlen(texts) + 1)
        items[i] = texts;
    if (count)
        *count = items ? found : 0;
    return items;
}
