/* A pattern becomes a small program, and a search follows all its paths at once. */
#include "core/cel/regex.h"

#include <stdint.h>
#include <string.h>

#include "base/text.h"

enum {
    MOST_INSTRUCTIONS = 1000,
    MOST_RANGES = 1000,
    DEEPEST_GROUPS = 32,
    LAST_CHARACTER = 0x10ffff,
    NO_CHARACTER = -1,
    UNBOUNDED = -1,
};

enum operation {
    TAKE_INSIDE, /* A character of `count` ranges, from the `argument`th. */
    TAKE_OUTSIDE,
    JUMP, /* By `argument`, so that a run of instructions can be moved or copied. */
    FORK, /* Both jumps and goes on. */
    AT_START,
    AT_END,
    AT_BOUNDARY,
    OFF_BOUNDARY,
};

struct instruction {
    enum operation operation;
    int argument, count;
};

struct range {
    int first, last;
};

struct regex {
    struct instruction *program;
    struct range *ranges;
    int size, range_count;
    bool ignores_case;
};

struct reader {
    struct regex regex;
    const char *at, *end, *fault;
    int depth;
};

static int next_character(const char **at, const char *end)
{
    if (*at == end)
        return NO_CHARACTER;
    size_t size = lattice__utf8_character_size(*at, (size_t)(end - *at));
    int character = (unsigned char)*(*at)++;
    if (size > 1)
        character &= 0xff >> (size + 1);
    for (size_t i = 1; i < size; i++)
        character = character << 6 | (*(*at)++ & 0x3f);
    return character;
}

static bool is_letter(int character)
{
    return (character | 32) >= 'a' && (character | 32) <= 'z';
}

static bool is_in_word(int character)
{
    return is_letter(character) || (character >= '0' && character <= '9') || character == '_';
}

static void refuse(struct reader *reader, const char *fault)
{
    reader->fault = reader->fault ? reader->fault : fault;
    reader->at = reader->end;
}

static bool sees(const struct reader *reader, const char *text)
{
    return (size_t)(reader->end - reader->at) >= strlen(text) &&
           memcmp(reader->at, text, strlen(text)) == 0;
}

static bool take(struct reader *reader, const char *text)
{
    bool is_there = sees(reader, text);
    reader->at += is_there ? strlen(text) : 0;
    return is_there;
}

static void insert(struct reader *reader, int at, struct instruction instruction)
{
    struct regex *regex = &reader->regex;
    if (regex->size == MOST_INSTRUCTIONS)
        refuse(reader, "too many parts");
    if (reader->fault)
        return;
    memmove(&regex->program[at + 1], &regex->program[at],
            (size_t)(regex->size - at) * sizeof(instruction));
    regex->program[at] = instruction;
    regex->size++;
}

static void append(struct reader *reader, enum operation operation, int argument, int count)
{
    insert(reader, reader->regex.size, (struct instruction){ operation, argument, count });
}

static void add_range(struct reader *reader, int first, int last)
{
    if (reader->regex.range_count == MOST_RANGES)
        refuse(reader, "too many parts");
    else
        reader->regex.ranges[reader->regex.range_count++] = (struct range){ first, last };
}

/* Takes \d, \s, \w or an opposite of theirs. */
static bool take_class(struct reader *reader)
{
    static const struct {
        const char *name, *opposite, *ranges;
    } classes[] = {
        { "\\d", "\\D", "09" },
        { "\\s", "\\S", "\t\n\f\r  " },
        { "\\w", "\\W", "09AZ__az" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++) {
        bool is_opposite = take(reader, classes[i].opposite);
        if (!is_opposite && !take(reader, classes[i].name))
            continue;
        int gap = 0;
        for (const char *range = classes[i].ranges; *range; gap = range[1] + 1, range += 2)
            add_range(reader, is_opposite ? gap : range[0], is_opposite ? range[0] - 1 : range[1]);
        if (is_opposite)
            add_range(reader, gap, LAST_CHARACTER);
        return true;
    }
    return false;
}

static int read_character(struct reader *reader)
{
    static const char letters[] = "afnrtv", meanings[] = "\a\f\n\r\t\v";
    bool is_escaped = take(reader, "\\");
    int character = next_character(&reader->at, reader->end);
    if (character > 127 && reader->regex.ignores_case)
        refuse(reader, "(?i) with more than ASCII, which is outside the subset");
    if (!is_escaped)
        return character;
    if (is_letter(character) && strchr(letters, character))
        return meanings[strchr(letters, character) - letters];
    if (character < 0 || character > 127 || (is_in_word(character) && character != '_'))
        refuse(reader, "an escape that is outside the subset");
    return character;
}

/* From after the opening bracket. A closing one that comes first stands for itself. */
static void read_set(struct reader *reader)
{
    do {
        if (reader->at == reader->end)
            refuse(reader, "a [ that is not closed");
        else if (sees(reader, "[:"))
            refuse(reader, "a named class, which is outside the subset");
        if (take_class(reader))
            continue;
        int first = read_character(reader);
        int last = !sees(reader, "-]") && take(reader, "-") ? read_character(reader) : first;
        if (last < first)
            refuse(reader, "a range that runs backwards");
        add_range(reader, first, last);
    } while (!reader->fault && !take(reader, "]"));
}

static void read_alternatives(struct reader *reader);

static void read_group(struct reader *reader)
{
    if (!take(reader, "?:") && sees(reader, "?"))
        refuse(reader, "a kind of group that is outside the subset");
    if (++reader->depth > DEEPEST_GROUPS)
        refuse(reader, "groups that are nested too deeply");
    read_alternatives(reader);
    reader->depth--;
    if (!take(reader, ")"))
        refuse(reader, "a ( that is not closed");
}

/* -1 if there is none. As in RE2, digits after a zero are no number. */
static int read_count(struct reader *reader)
{
    if (take(reader, "0"))
        return 0;
    int count = -1;
    for (; reader->at < reader->end && *reader->at >= '0' && *reader->at <= '9'; reader->at++)
        count = LESSER(10 * GREATER(count, 0) + (*reader->at - '0'), MOST_INSTRUCTIONS + 1);
    return count;
}

/* A brace that starts no count stands for itself. */
static bool take_repetition(struct reader *reader, int *least, int *most)
{
    const char *start = reader->at;
    *least = sees(reader, "+");
    *most = sees(reader, "?") ? 1 : UNBOUNDED;
    if (take(reader, "*") || take(reader, "+") || take(reader, "?"))
        return true;
    if (take(reader, "{")) {
        *least = read_count(reader);
        *most = take(reader, ",") ? read_count(reader) : *least;
        if (*least >= 0 && take(reader, "}"))
            return true;
    }
    reader->at = start;
    return false;
}

static void read_atom(struct reader *reader)
{
    static const struct {
        const char *text;
        enum operation operation;
    } anchors[] = { { "^", AT_START }, { "\\A", AT_START },    { "$", AT_END },
                    { "\\z", AT_END }, { "\\b", AT_BOUNDARY }, { "\\B", OFF_BOUNDARY } };
    for (size_t i = 0; i < ARRAY_LENGTH(anchors); i++) {
        if (take(reader, anchors[i].text)) {
            append(reader, anchors[i].operation, 0, 0);
            return;
        }
    }
    int least, most, first_range = reader->regex.range_count;
    enum operation operation = TAKE_INSIDE;
    if (take(reader, "(")) {
        read_group(reader);
        return;
    }
    if (take_repetition(reader, &least, &most)) {
        refuse(reader, "a repetition of nothing");
    } else if (take(reader, ".")) {
        operation = TAKE_OUTSIDE;
        add_range(reader, '\n', '\n');
    } else if (take(reader, "[")) {
        operation = take(reader, "^") ? TAKE_OUTSIDE : TAKE_INSIDE;
        read_set(reader);
    } else if (!take_class(reader)) {
        int character = read_character(reader);
        add_range(reader, character, character);
    }
    append(reader, operation, first_range, reader->regex.range_count - first_range);
}

/* Repeats the instructions from `start` on. */
static void repeat(struct reader *reader, int start, int least, int most)
{
    struct regex *regex = &reader->regex;
    int size = regex->size - start;
    int copies = most == UNBOUNDED ? GREATER(least, 1) : most;
    if (most != UNBOUNDED && most < least)
        refuse(reader, "a count that runs backwards");
    if (!copies)
        regex->size = start;
    for (int i = 0; i < size * (copies - 1) && !reader->fault; i++)
        insert(reader, regex->size, regex->program[start + i]);
    if (most == UNBOUNDED)
        append(reader, FORK, -size, 0);
    for (int copy = copies - 1; copy >= least; copy--) {
        int at = start + copy * size;
        insert(reader, at, (struct instruction){ FORK, regex->size + 1 - at });
    }
}

static void read_sequence(struct reader *reader)
{
    while (reader->at < reader->end && !sees(reader, "|") && !sees(reader, ")")) {
        int least, most, start = reader->regex.size;
        read_atom(reader);
        if (take_repetition(reader, &least, &most)) {
            take(reader,
                 "?"); /* Being lazy changes where a match ends, not whether there is one. */
            repeat(reader, start, least, most);
        }
    }
}

static void read_alternatives(struct reader *reader)
{
    struct regex *regex = &reader->regex;
    int start = regex->size;
    read_sequence(reader);
    while (take(reader, "|")) {
        insert(reader, start, (struct instruction){ FORK, regex->size + 2 - start });
        int jump = regex->size;
        append(reader, JUMP, 0, 0);
        read_sequence(reader);
        if (!reader->fault)
            regex->program[jump].argument = regex->size - jump;
    }
}

const struct regex *lattice__regex_compile(struct lattice__arena *arena, const char *pattern,
                                           size_t size, const char **fault)
{
    struct instruction program[MOST_INSTRUCTIONS];
    struct range ranges[MOST_RANGES];
    struct reader reader = { { program, ranges }, pattern, pattern + size };
    struct regex *regex = &reader.regex;
    regex->ignores_case = take(&reader, "(?i)");
    read_alternatives(&reader);
    if (reader.at < reader.end)
        refuse(&reader, "a ) that closes nothing");
    *fault = reader.fault;
    if (reader.fault)
        return NULL;
    regex->program = lattice__arena_memdup(arena, program, (size_t)regex->size * sizeof(*program));
    regex->ranges =
        lattice__arena_memdup(arena, ranges, (size_t)regex->range_count * sizeof(*ranges));
    const struct regex *copy = lattice__arena_memdup(arena, regex, sizeof(*regex));
    return arena->failed ? NULL : copy;
}

/* The state of a search between two characters. */
struct search {
    const struct regex *regex;
    int before, after;
    bool is_reached[MOST_INSTRUCTIONS + 1];
    short advanced[MOST_INSTRUCTIONS]; /* Where the paths that take `after` go on. */
    size_t advanced_count, steps;
};

static bool takes(struct search *search, const struct instruction *instruction)
{
    int character = search->after;
    int twin = search->regex->ignores_case && is_letter(character) ? character ^ 32 : character;
    bool is_inside = false;
    for (int i = 0; !is_inside && i < instruction->count; i++, search->steps++) {
        struct range range = search->regex->ranges[instruction->argument + i];
        is_inside = (character >= range.first && character <= range.last) ||
                    (twin >= range.first && twin <= range.last);
    }
    return is_inside == (instruction->operation == TAKE_INSIDE);
}

static bool may_pass(const struct search *search, enum operation anchor)
{
    if (anchor == AT_START || anchor == AT_END)
        return (anchor == AT_START ? search->before : search->after) == NO_CHARACTER;
    return (is_in_word(search->before) != is_in_word(search->after)) == (anchor == AT_BOUNDARY);
}

static void follow(struct search *search, int at)
{
    while (!search->is_reached[at]) {
        search->is_reached[at] = true;
        search->steps++;
        if (at == search->regex->size)
            return;
        const struct instruction *instruction = &search->regex->program[at];
        if (instruction->operation <= TAKE_OUTSIDE) {
            if (takes(search, instruction))
                search->advanced[search->advanced_count++] = (short)(at + 1);
            return;
        }
        if (instruction->operation == FORK)
            follow(search, at + instruction->argument);
        else if (instruction->operation != JUMP && !may_pass(search, instruction->operation))
            return;
        at += instruction->operation == JUMP ? instruction->argument : 1;
    }
}

bool lattice__regex_search(const struct regex *regex, const char *text, size_t size, size_t *steps,
                           size_t most_steps)
{
    struct search search = { .regex = regex, .after = NO_CHARACTER, .steps = *steps };
    const char *end = text + size;
    short paths[MOST_INSTRUCTIONS];
    do {
        size_t path_count = search.advanced_count;
        memcpy(paths, search.advanced, path_count * sizeof(*paths));
        memset(search.is_reached, 0, (size_t)regex->size + 1);
        search.advanced_count = 0;
        search.before = search.after;
        search.after = next_character(&text, end);
        follow(&search, 0);
        for (size_t i = 0; i < path_count; i++)
            follow(&search, paths[i]);
    } while (!search.is_reached[regex->size] && search.after != NO_CHARACTER &&
             search.steps <= most_steps);
    *steps = search.steps;
    return search.is_reached[regex->size];
}
