#include "textproto.h"

#include <stdio.h>
#include <stdlib.h>

#include "../../support/test.h"

static void skip_blanks(const char **at)
{
    for (*at += strspn(*at, " \n,:"); **at == '#'; *at += strspn(*at, " \n,:"))
        *at += strcspn(*at, "\n");
}

static unsigned long read_digits(const char **at, size_t most, int base)
{
    char digits[9] = "", *end;
    snprintf(digits, most + 1, "%s", *at);
    unsigned long number = strtoul(digits, &end, base);
    *at += end - digits;
    return number;
}

static char *read_escape(const char **at, char *out)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    if (**at >= '0' && **at <= '7') {
        *out++ = (char)read_digits(at, 3, 8);
        return out;
    }
    char letter = *(*at)++;
    if (letter == 'u' || letter == 'U') {
        unsigned long point = read_digits(at, letter == 'u' ? 4 : 8, 16);
        int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *out++ = (char)((more ? 0xff80 >> more : 0) | point >> 6 * more);
        while (more--)
            *out++ = (char)(0x80 | (point >> 6 * more & 0x3f));
    } else if (letter == 'x') {
        *out++ = (char)read_digits(at, 2, 16);
    } else {
        const char *known = strchr(letters, letter);
        ck_assert_ptr_nonnull(known);
        *out++ = meanings[known - letters];
    }
    return out;
}

/* Strings that follow one another are one. */
static void read_scalar(struct lattice__arena *arena, const char **at, struct text_field *field)
{
    char text[4096], *out = text;
    bool is_quoted = **at == '"' || **at == '\'';
    while (!is_quoted && !strchr(" \n,}", **at))
        *out++ = *(*at)++;
    while (is_quoted && (**at == '"' || **at == '\'')) {
        for (char quote = *(*at)++; **at != quote;) {
            if (*(*at)++ == '\\')
                out = read_escape(at, out);
            else
                *out++ = (*at)[-1];
        }
        ++*at;
        skip_blanks(at);
    }
    field->size = (size_t)(out - text);
    field->text = lattice__arena_memdup(arena, text, field->size);
}

static struct text_field *read_fields(struct lattice__arena *arena, const char **at)
{
    struct text_field *first = NULL, **link = &first;
    for (skip_blanks(at); **at && **at != '}'; skip_blanks(at)) {
        struct text_field *field = *link = lattice__arena_calloc(arena, 1, sizeof(*field));
        link = &field->next;
        size_t size = strcspn(*at, " :{");
        field->name = lattice__arena_memdup(arena, *at, size);
        *at += size;
        skip_blanks(at);
        if (**at != '{') {
            read_scalar(arena, at, field);
            continue;
        }
        ++*at;
        field->first = read_fields(arena, at);
        ck_assert(*(*at)++ == '}');
    }
    return first;
}

const struct text_field *read_textproto(struct lattice__arena *arena, const char *path)
{
    enum {
        LARGEST_FILE = 1 << 18
    };
    FILE *file = fopen(path, "r");
    ck_assert_msg(file, "cannot open %s", path);
    char *text = lattice__arena_calloc(arena, LARGEST_FILE + 1, 1);
    ck_assert_uint_lt(fread(text, 1, LARGEST_FILE, file), LARGEST_FILE);
    fclose(file);
    const char *at = text;
    struct text_field *root = lattice__arena_calloc(arena, 1, sizeof(*root));
    root->first = read_fields(arena, &at);
    ck_assert(!*at);
    return root;
}

const struct text_field *field_of(const struct text_field *message, const char *name)
{
    const struct text_field *field = message->first;
    while (field && strcmp(field->name, name) != 0)
        field = field->next;
    return field;
}
