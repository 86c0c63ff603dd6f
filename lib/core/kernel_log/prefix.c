/* Tells a log's prefix from the start of another message. Prefixes come in too many forms to list,
 * so this walks along a line, trying the readers at each word, and notices when what it has passed
 * can no longer be a prefix: it names a program, has too many words, or goes on after the point
 * at which the kernel's own text begins. */
#include "core/kernel_log/note.h"

enum {
    MOST_PREFIX_WORDS = 3,
    LONGEST_BRACKETS = 64,
    /* dmesg and journalctl indent the rest of a message past their prefix. People indent less. */
    CONTINUATION_INDENT = 12,
    LAST_KERNEL_PRIORITY = 7,
};

struct walk {
    struct span rest;
    struct prefix *prefix;
    struct span last_word;
    int word_count, words_since_time;
    bool has_time;  /* Of day. */
    bool has_ended; /* Only stamps, and the prefix of another logger, may still come first. */
    bool awaits_day;
};

static bool is_listed(const char *list, struct span word)
{
    char padded[12] = " ";
    if (span_size(word) > sizeof(padded) - 3)
        return false;
    memcpy(padded + 1, word.at, span_size(word));
    padded[span_size(word) + 1] = ' ';
    return strstr(list, padded) != NULL;
}

static bool is_level(struct span word)
{
    return is_listed(" emerg alert crit err warn warning notice info debug ", word);
}

static bool is_filler(struct span word)
{
    return is_listed(" Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun"
                     " AM PM UTC kern INFO WARN WARNING ERROR ",
                     word) ||
           is_level(word);
}

static bool is_flag_part(char c)
{
    return is_name_part(c) || c == ',' || c == '=' || c == '+';
}

/* "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;". No program can claim the kernel's facility there. */
static bool take_record_header(struct walk *walk)
{
    struct span rest = walk->rest;
    uint64_t priority, sequence, uptime_us;
    if (!take_number(&rest, &priority) || !take(&rest, ",") || !take_number(&rest, &sequence) ||
        !take(&rest, ",") || !take_number(&rest, &uptime_us))
        return false;
    take_while(&rest, is_flag_part);
    if (!take(&rest, ";"))
        return false;
    walk->rest = rest;
    walk->prefix->uptime_us = uptime_us;
    walk->prefix->is_quoted |= priority > LAST_KERNEL_PRIORITY;
    walk->has_ended = true;
    return true;
}

/* A bracket that a process's name opens is closed by its id, as in "[x[12]: segfault". */
static bool take_brackets(struct walk *walk)
{
    struct span inside = { walk->rest.at + 1, walk->rest.at + 1 };
    while (inside.end < walk->rest.end && *inside.end != ']' && *inside.end != '[' &&
           span_size(inside) < LONGEST_BRACKETS)
        inside.end++;
    if (inside.end == walk->rest.end || *inside.end != ']')
        return false;
    walk->rest.at = inside.end + 1;

    take_while(&inside, is_blank);
    /* dmesg's dates start with a name. */
    walk->has_ended |= is_letter(peek(inside)) && is_digit(inside.end[-1]) && contains(inside, ":");
    bool is_relative = take(&inside, "+");
    uint64_t seconds, fraction;
    if (!take_number(&inside, &seconds) || !take(&inside, "."))
        return true;
    const char *digits = inside.at;
    if (!take_number(&inside, &fraction) || peek(inside) == '.')
        return true;
    walk->has_ended = true;
    if (!is_relative)
        walk->prefix->uptime_us = seconds * 1000000 + (inside.at - digits == 6 ? fraction : 0);
    return true;
}

static bool is_time_part(char c)
{
    return is_name_part(c) || c == '+';
}

static void take_figure(struct walk *walk, bool starts_field)
{
    if (take_record_header(walk))
        return;
    struct span digits = walk->rest, figure = take_while(&walk->rest, is_time_part),
                rest = walk->rest;
    take_while(&digits, is_digit);
    bool stands_alone = starts_field && is_blank(peek(digits)) && !walk->awaits_day;
    walk->awaits_day = false;
    if (walk->has_time && starts_field && starts(rest, " kernel"))
        walk->last_word = figure; /* A host that is named by its address. */
    else if (walk->has_ended && stands_alone)
        walk->prefix->is_quoted = true;
    if (!take(&rest, ":") || span_size(take_while(&rest, is_digit)) != 2 || !take(&rest, ":"))
        return;
    walk->has_time = true;
    take_while(&rest, is_digit);
    /* Only dmesg puts microseconds after a comma. */
    walk->has_ended |= take(&rest, ",") && span_size(take_while(&rest, is_digit)) == 6;
}

/* As in "sshd[12]:", in syslog's "TIME HOST logger:", and in dmesg's "user  :warn  :". */
static bool names_program(const struct walk *walk, struct span word)
{
    struct span rest = walk->rest;
    uint64_t pid;
    if (take(&rest, "["))
        return take_number(&rest, &pid) && take(&rest, "]");
    if (walk->words_since_time >= 2 && (starts(rest, ": ") || starts(rest, " - - ")))
        return true;
    take_while(&rest, is_blank);
    return take(&rest, ":") && is_level(take_while(&rest, is_letter)) &&
           is_listed(" user mail daemon auth syslog cron authpriv ", word);
}

static bool precedes_uptime(struct span rest)
{
    uint64_t seconds;
    if (!take(&rest, ": ["))
        return false;
    take_while(&rest, is_blank);
    return take_number(&rest, &seconds) && peek(rest) == '.';
}

static void take_word(struct walk *walk, bool starts_field)
{
    struct span rest = walk->rest;
    if (take(&rest, "message repeated ") && take_number(&rest, &walk->prefix->count) &&
        take(&rest, " times: [")) {
        walk->rest = rest;
        return;
    }
    struct span word = take_while(&walk->rest, is_name_part);
    if (equals(word, "kernel")) {
        if (span_size(walk->last_word) && span_size(walk->prefix->host) == 0)
            walk->prefix->host = walk->last_word;
        walk->has_ended = true;
        return;
    }
    walk->awaits_day = is_filler(word);
    if (walk->awaits_day)
        return;
    if (walk->has_ended) {
        /* A host, as when journalctl puts the kernel's timestamp first. */
        walk->prefix->is_quoted |= !starts(walk->rest, " kernel:") && !precedes_uptime(walk->rest);
        walk->last_word = word;
        return;
    }
    if (starts_field && take(&walk->rest, "=")) {
        bool holds_message = is_listed(" MESSAGE message msg log line ", word);
        if (!holds_message)
            take_while(&walk->rest, is_time_part);
        return;
    }
    walk->words_since_time += walk->has_time;
    if (++walk->word_count > MOST_PREFIX_WORDS || names_program(walk, word))
        walk->prefix->is_quoted = true;
    else if (walk->word_count == 1 && starts(walk->rest, ": "))
        walk->prefix->host = word; /* As pdsh and clush print it. */
    if (!starts(word, "kern."))
        walk->last_word = word;
}

static void take_token(struct walk *walk, bool starts_field)
{
    char first = *walk->rest.at;
    if (is_digit(first)) {
        take_figure(walk, starts_field);
    } else if (is_letter(first) || first == '/' || first == '_') {
        take_word(walk, starts_field);
    } else if (walk->has_time && !walk->has_ended && starts(walk->rest, "(none) kernel: ")) {
        take(&walk->rest, "(none)"); /* A host that has no name yet. */
    } else if (first != '[' || !take_brackets(walk)) {
        walk->rest.at++;
        struct span rest = walk->rest;
        uint64_t priority;
        if (first == '<' && take_number(&rest, &priority) && take(&rest, ">")) {
            /* A relay may have changed syslog's priority, but dmesg's is the record's. */
            walk->prefix->is_quoted |= priority > LAST_KERNEL_PRIORITY && peek(rest) == '[';
            walk->rest = rest;
        }
        walk->prefix->is_quoted |= first == '(' || first == '[' || first == '\'';
    }
}

/* The text of a JSON member, still escaped. Quotes inside text are escaped, so it hides no key. */
static bool find_member(struct span object, const char *quoted_key, struct span *value)
{
    while (skip_past(&object, quoted_key)) {
        take_while(&object, is_blank);
        if (!take(&object, ":"))
            continue;
        take_while(&object, is_blank);
        if (!take(&object, "\""))
            continue;
        *value = (struct span){ object.at, object.at };
        while (value->end < object.end && *value->end != '"')
            value->end += *value->end == '\\' && value->end + 1 < object.end ? 2 : 1;
        return true;
    }
    return false;
}

/* As journalctl and log shippers write. */
static void enter_json(struct walk *walk)
{
    static const char *const keys[] = { "\"MESSAGE\"", "\"message\"", "\"msg\"", "\"log\"",
                                        "\"line\"" };
    struct span value;
    if ((find_member(walk->rest, "\"_TRANSPORT\"", &value) && !equals(value, "kernel")) ||
        (find_member(walk->rest, "\"SYSLOG_FACILITY\"", &value) && !equals(value, "0")))
        walk->prefix->is_quoted = true;
    if (find_member(walk->rest, "\"_HOSTNAME\"", &value))
        walk->prefix->host = take_while(&value, is_name_part);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        if (find_member(walk->rest, keys[i], &value)) {
            walk->rest = value;
            return;
        }
    }
}

/* These leave out the prefixes in which a number's value counts, such as a priority. */
static bool is_head_part(char c)
{
    return is_time_part(c) || c == ' ' || c == ':';
}

static void remember_head(struct syslog_head *head, struct span line, const struct walk *walk)
{
    struct span text = { line.at, walk->rest.at }, rest = text, host = walk->prefix->host;
    if (!walk->has_time || walk->awaits_day || walk->prefix->is_quoted || span_size(host) == 0 ||
        walk->prefix->count || span_size(text) > sizeof(head->text) || peek(walk->rest) != ':' ||
        take_while(&rest, is_head_part).end != text.end)
        return;
    head->size = span_size(text);
    head->host_offset = (size_t)(host.at - line.at);
    head->host_size = span_size(host);
    memcpy(head->text, text.at, head->size);
}

static void take_known_head(struct walk *walk, struct span line, const struct syslog_head *head)
{
    if (head->size == 0 || span_size(line) <= head->size || line.at[head->size] != ':')
        return;
    for (size_t i = 0; i < head->size; i++) {
        if (line.at[i] != head->text[i] && !(is_digit(line.at[i]) && is_digit(head->text[i])))
            return;
    }
    const char *host = line.at + head->host_offset;
    walk->prefix->host = (struct span){ host, host + head->host_size };
    walk->rest.at = line.at + head->size;
    walk->has_time = walk->has_ended = true;
}

bool lattice__kernel_read_line(struct span line, struct syslog_head *head, struct prefix *prefix,
                               struct note *note)
{
    struct walk walk = { line, prefix };
    prefix->is_continued = span_size(take_while(&walk.rest, is_blank)) >= CONTINUATION_INDENT;
    if ((peek(walk.rest) == '{' && line.end[-1] == '}') || starts(walk.rest, "\"MESSAGE\" : "))
        enter_json(&walk);
    else
        take_known_head(&walk, line, head);
    for (bool starts_field = true; walk.rest.at < walk.rest.end;) {
        char first = *walk.rest.at;
        if ((is_letter(first) || first == '[' || first == '?') &&
            lattice__kernel_read_message(walk.rest, note))
            return true;
        bool had_ended = walk.has_ended;
        take_token(&walk, starts_field);
        if (walk.has_ended && !had_ended)
            remember_head(head, line, &walk);
        starts_field = span_size(take_while(&walk.rest, is_blank)) > 0;
    }
    return false;
}
