/* Warnings about a submission, and the places that they and errors name. */
#include <stdarg.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

enum {
    MOST_LINE_WARNINGS = 20,
    PLACE_BYTES = 128,
    TEXT_BYTES = 256,
};

struct warning {
    struct lattice__list link;
    struct lattice__place place;
    const struct lattice__option *option; /* NULL: `text` says it all. */
    const char *verdict;
    const char *text; /* NULL once withdrawn. */
};

static void format_place(const struct lattice__place *place, char text[PLACE_BYTES])
{
    if (place->line)
        lattice__text_format(text, PLACE_BYTES, "%.100s:%zu", place->name, place->line);
    else
        lattice__text_format(text, PLACE_BYTES, "%s", place->name ? place->name : "");
}

void lattice__place_error(const struct lattice__place *place, lattice_error *error)
{
    char text[PLACE_BYTES];
    format_place(place, text);
    if (*text)
        lattice__error_locate(error, "%s", text);
}

static struct warning *add_warning(struct lattice__draft *draft)
{
    struct warning *warning = lattice__arena_calloc(&draft->arena, 1, sizeof(*warning));
    if (warning)
        lattice__list_append(&draft->warnings, &warning->link);
    return warning;
}

bool lattice__warnings_are_full(const struct lattice__draft *draft)
{
    return draft->line_warning_count >= MOST_LINE_WARNINGS;
}

void lattice__warn(struct lattice__draft *draft, const struct lattice__place *place,
                   const char *format, ...)
{
    if (place && place->line && draft->line_warning_count++ >= MOST_LINE_WARNINGS)
        return;
    struct warning *warning = add_warning(draft);
    if (!warning)
        return;

    char text[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(text, sizeof(text), format, arguments);
    va_end(arguments);
    warning->text = lattice__arena_strdup(&draft->arena, text);
    if (place)
        warning->place = *place;
}

static struct warning *find_warning(struct lattice__draft *draft,
                                    const struct lattice__option *option)
{
    LIST_FOR_EACH (warning, &draft->warnings, struct warning, link) {
        if (warning->option == option)
            return warning;
    }
    return NULL;
}

void lattice__warn_once(struct lattice__draft *draft, const struct lattice__given *given,
                        const char *verdict, const char *reason)
{
    struct warning *warning = find_warning(draft, given->option);
    if (!warning && reason)
        warning = add_warning(draft);
    if (warning)
        *warning = (struct warning){ warning->link, given->place, given->option, verdict, reason };
}

static const char *to_line(struct lattice__arena *arena, const struct warning *warning)
{
    char place[PLACE_BYTES];
    format_place(&warning->place, place);
    const char *colon = *place ? ": " : "";
    if (!warning->option)
        return lattice__arena_format(arena, "%s%s%s", place, colon, warning->text);
    return lattice__arena_format(arena, "%s%s--%s %s: %s", place, colon, warning->option->name,
                                 warning->verdict, warning->text);
}

const char *const *lattice__warnings_to_lines(struct lattice__draft *draft)
{
    if (draft->line_warning_count > MOST_LINE_WARNINGS)
        lattice__warn(draft, NULL, "%zu more warnings about the script's lines are left out",
                      draft->line_warning_count - MOST_LINE_WARNINGS);

    size_t count = 0;
    LIST_FOR_EACH (warning, &draft->warnings, struct warning, link)
        count++;
    const char **lines = lattice__arena_calloc(&draft->arena, count + 1, sizeof(*lines));
    if (!lines)
        return NULL;
    const char **next = lines;
    LIST_FOR_EACH (warning, &draft->warnings, struct warning, link) {
        if (warning->text)
            *next++ = to_line(&draft->arena, warning);
    }
    return lines;
}
