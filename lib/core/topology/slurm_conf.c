/* Slurm's topology.conf: a line of Key=value pairs for each switch, block or ring. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "core/topology/model.h"

enum key {
    SWITCH_NAME,
    BLOCK_NAME,
    RING_NAME,
    NODES,
    SWITCHES,
    LINK_SPEED,
    BLOCK_SIZES,
    KEY_COUNT,
};

static const char *const key_names[KEY_COUNT] = { "SwitchName", "BlockName", "RingName",  "Nodes",
                                                  "Switches",   "LinkSpeed", "BlockSizes" };
static const char blanks[] = " \t\r", byte_order_mark[] = "\xef\xbb\xbf",
                  no_break_space[] = "\xc2\xa0";

struct reader {
    lattice_topology *topology;
    enum key kind; /* Of the names so far. */
    const char *block_sizes;
    size_t block_sizes_line;
};

static size_t span_letters(const char *text)
{
    size_t size = 0;
    while (isalpha((unsigned char)text[size]))
        size++;
    return size;
}

static bool is_include(const char *line)
{
    return strncasecmp(line, "include", strlen("include")) == 0 &&
           isblank((unsigned char)line[strlen("include")]);
}

bool lattice__topology_is_slurm(const char *text)
{
    /* What is not ASCII is passed over as a byte-order mark or a no-break space. */
    while (*text == '#' || isspace((unsigned char)*text) || (unsigned char)*text >= 0x80)
        text += *text == '#' ? strcspn(text, "\r\n") : 1;
    const char *after = text + span_letters(text);
    return is_include(text) || (after > text && after[strspn(after, " \t\xc2\xa0")] == '=');
}

static void mend_text(char *text)
{
    char line_end = strchr(text, '\n') ? '\n' : '\r';
    for (char *at = text; *at; at++) {
        if (*at == line_end)
            *at = '\n';
        else if (lattice__text_starts_with(at, byte_order_mark))
            memset(at, ' ', strlen(byte_order_mark));
        else if (lattice__text_starts_with(at, no_break_space))
            memset(at, ' ', strlen(no_break_space));
    }
}

/* Cuts out the next line, without its comment, and joined to those that a backslash adds. */
static char *take_line(char **rest, size_t *line_count)
{
    char *line = *rest, *end = line;
    for (bool goes_on = true; goes_on && *rest;) {
        const char *part = strsep(rest, "\n");
        ++*line_count;
        size_t size = strcspn(part, "#");
        while (size && strchr(blanks, part[size - 1]))
            size--;
        goes_on = size && part[size - 1] == '\\';
        memmove(end, part, size - goes_on);
        end += size - goes_on;
    }
    *end = '\0';
    return line + strspn(line, blanks);
}

static lattice_status find_key(const char *name, enum key *key, lattice_error *error)
{
    struct lattice__spelling spelling = { .word = name };
    for (*key = 0; *key < KEY_COUNT; ++*key) {
        if (strcasecmp(name, key_names[*key]) == 0)
            return LATTICE_OK;
        lattice__spelling_offer(&spelling, key_names[*key]);
    }
    lattice__describe(error, LATTICE_ERR_INVALID,
                      "Use SwitchName, BlockName, Nodes, Switches or BlockSizes.",
                      "unknown key \"%.80s\"", name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

/* Ends the value in place, and moves past it. A blank after a comma does not end it. */
static lattice_status take_value(char **cursor, const char **value, lattice_error *error)
{
    char *start = *cursor + strspn(*cursor, blanks), *end = start;
    if (*start == '"') {
        end = strchr(++start, '"');
        if (!end)
            return lattice__fail(error, LATTICE_ERR_INVALID, "End the value with a '\"'.",
                                 "a quote is never closed");
    } else {
        for (char *word = start; word[strcspn(word, " \t\r=")] != '=';
             word += strspn(word, blanks)) {
            end = word += strcspn(word, blanks);
            if (!*end || end[-1] != ',')
                break;
        }
        /* An empty value, with the next key behind it. */
        if (end == start && start > *cursor)
            end = --start;
        else if (end == start)
            end += strcspn(end, blanks);
    }
    *cursor = end + (*end != '\0');
    *end = '\0';
    *value = start;
    return LATTICE_OK;
}

static lattice_status split_pairs(char *line, const char **values, lattice_error *error)
{
    if (is_include(line))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Put that file's lines in its place.",
                             "Include is not followed");
    while (*(line += strspn(line, blanks))) {
        char *name = line, *name_end = line + span_letters(line);
        line = name_end + strspn(name_end, blanks);
        if (name == name_end || *line++ != '=')
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Write a line like SwitchName=s1 Nodes=n[1-4],n9.",
                                 "expected Key=value at \"%.40s\"", name);
        *name_end = '\0';
        enum key key;
        TRY(find_key(name, &key, error));
        if (values[key])
            return lattice__fail(error, LATTICE_ERR_INVALID, "Keep one of them.", "%s is set twice",
                                 key_names[key]);
        TRY(take_value(&line, &values[key], error));
    }
    return LATTICE_OK;
}

static lattice_status read_line(struct reader *reader, char *line, size_t number,
                                lattice_error *error)
{
    const char *values[KEY_COUNT] = { NULL }, *name = NULL;
    TRY(split_pairs(line, values, error));
    if (values[BLOCK_SIZES]) {
        reader->block_sizes = values[BLOCK_SIZES];
        reader->block_sizes_line = number;
    }
    for (enum key kind = SWITCH_NAME; kind <= RING_NAME; kind++) {
        if (!values[kind])
            continue;
        if (name || (reader->topology->count && kind != reader->kind))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Keep one kind in a file.",
                                 "%s follows %s", key_names[kind], key_names[reader->kind]);
        name = values[kind];
        reader->kind = kind;
    }
    if (!name && (values[NODES] || values[SWITCHES]))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give it one, or end the line before with a backslash.",
                             "the line has no SwitchName or BlockName");
    if (!name)
        return LATTICE_OK;
    if (values[SWITCHES] && (values[NODES] || reader->kind != SWITCH_NAME))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Put the nodes under a switch of their own.",
                             "only a switch without Nodes can have Switches");

    struct lattice__network_group *group;
    TRY(lattice__topology_add(reader->topology, name, number, &group, error));
    group->nodes = values[NODES] ? values[NODES] : "";
    group->switches = values[SWITCHES] ? values[SWITCHES] : "";
    return LATTICE_OK;
}

/* Sets bit N of `*levels` if 2^N blocks make one of the sizes. */
static lattice_status read_block_sizes(const char *text, uint64_t *levels, lattice_error *error)
{
    uint64_t base = 0, size;
    *levels = 0;
    for (const char *at = text; *(at += strspn(at, ", \t")); *levels |= size / base) {
        bool is_number = lattice__text_scan_number(&at, &size) && size;
        base = base || !is_number ? base : size;
        if (!is_number || size % base || __builtin_popcountll(size / base) != 1)
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Each size is the first times a power of two, as in 18,36,144.",
                                 "\"%.80s\" is not a list of block sizes", text);
    }
    return LATTICE_OK;
}

/* Puts a parent over each run of neighbouring blocks that makes one of the larger sizes. */
static lattice_status join_blocks(lattice_topology *topology, uint64_t levels, size_t line,
                                  lattice_error *error)
{
    size_t first = 0, count = topology->count, span_below = 1;
    for (uint64_t span = 2; span && count > 1; span *= 2) {
        if (!(levels & span))
            continue;
        size_t next_first = topology->count, run = LESSER(span / span_below, count);
        for (size_t i = 0; i < count; i += run) {
            char name[64];
            lattice__text_format(name, sizeof(name), "blocks-x%zu-%zu", (size_t)span, i / run + 1);
            struct lattice__network_group *parent;
            TRY(lattice__topology_add(topology, name, line, &parent, error));
            for (size_t child = i; child < LESSER(i + run, count); child++) {
                struct lattice__network_group *group = topology->groups[first + child];
                group = group->same_as ? group->same_as : group;
                group->parent = group->parent ? group->parent : parent;
            }
        }
        first = next_first;
        count = topology->count - first;
        span_below = span;
    }
    return LATTICE_OK;
}

lattice_status lattice__topology_read_slurm(lattice_topology *topology, char *text,
                                            lattice_error *error)
{
    struct reader reader = { topology };
    mend_text(text);
    for (size_t lines = 0; text;) {
        size_t number = lines + 1;
        char *line = take_line(&text, &lines);
        TRY(lattice__topology_locate(topology, number, read_line(&reader, line, number, error),
                                     error));
    }
    if (!topology->count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Add a SwitchName or BlockName line.",
                             "%s has no switch and no block", topology->file_name);
    TRY(lattice__topology_fold(topology, error));
    if (reader.kind != BLOCK_NAME)
        return LATTICE_OK;

    uint64_t levels = UINT64_MAX;
    size_t line = GREATER(reader.block_sizes_line, 1);
    lattice_status status =
        reader.block_sizes ? read_block_sizes(reader.block_sizes, &levels, error) : LATTICE_OK;
    if (status == LATTICE_OK)
        status = join_blocks(topology, levels, line, error);
    return lattice__topology_locate(topology, line, status, error);
}
