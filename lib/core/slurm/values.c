/* Options whose values are a word or a number. */
#include <ctype.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

enum {
    DEFAULT_NICE = 100,
    HIGHEST_PRIORITY = 10,
    MOST_REQUEUES = 100,
    HIGHEST_SIGNAL = 64,
    DEFAULT_SIGNAL_SECONDS = 60,
    MOST_SIGNAL_SECONDS = 65535,
};

struct choice {
    const char *name; /* NULL ends a list. */
    uint32_t number;
};

static const struct choice *find_choice(const struct choice *choices, const char *text, size_t size)
{
    for (; choices->name; choices++) {
        if (strlen(choices->name) == size && strncasecmp(choices->name, text, size) == 0)
            return choices;
    }
    return NULL;
}

static bool read_up_to(const char *text, uint32_t most, uint32_t *number)
{
    uint64_t value;
    if (!lattice__text_to_number(text + (*text == '+'), &value) || value > most)
        return false;
    *number = (uint32_t)value;
    return true;
}

lattice_status lattice__refuse_value(const struct lattice__given *given, const char *fault,
                                     const char *hint, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, hint, "\"%.80s\" %s", given->value, fault);
}

lattice_status lattice__take_switch(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    (void)error;
    *DRAFT_MEMBER(uint32_t, draft, given) = 1;
    return LATTICE_OK;
}

lattice_status lattice__take_text(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    if (!lattice__text_is_utf8(given->value, strlen(given->value)))
        return lattice__refuse_value(given, "is not UTF-8", "Save or type it as UTF-8.", error);
    *DRAFT_MEMBER(const char *, draft, given) = *given->value ? given->value : NULL;
    return LATTICE_OK;
}

lattice_status lattice__take_count(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    uint32_t *count = DRAFT_MEMBER(uint32_t, draft, given);
    if (!read_up_to(given->value, INT32_MAX, count) || *count == 0)
        return lattice__refuse_value(given, "is not a count", "Give a whole number, 1 or more.",
                                     error);
    return LATTICE_OK;
}

lattice_status lattice__take_wrap(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    if (!*given->value)
        return lattice__refuse_value(given, "has nothing to run", "Write --wrap='COMMANDS'.",
                                     error);
    draft->wrap = given->value;
    return LATTICE_OK;
}

lattice_status lattice__take_tenant(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    if (lattice__is_slurm_time(given->value))
        lattice__warn_once(draft, given, "looks like a time",
                           "-t is the tenant here, and --time is the time limit");
    return lattice__take_text(draft, given, error);
}

lattice_status lattice__take_format(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    static const struct choice formats[] = {
        { "table" }, { "wide" }, { "json" }, { "yaml" }, { NULL }
    };
    const struct choice *format = find_choice(formats, given->value, strlen(given->value));
    if (!format)
        return lattice__refuse_value(
            given, "is not a format",
            "The formats are table, wide, json and yaml. For the job's output, use --output-file.",
            error);
    draft->switches.format = format->name;
    return LATTICE_OK;
}

lattice_status lattice__take_flag(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    (void)error;
    draft->spec.flags |= given->option->member;
    return LATTICE_OK;
}

lattice_status lattice__take_open_mode(struct lattice__draft *draft,
                                       const struct lattice__given *given, lattice_error *error)
{
    size_t size = GREATER(strlen(given->value), 1);
    if (strncasecmp(given->value, "append", size) == 0)
        draft->spec.flags |= LATTICE_JOB_APPEND;
    else if (strncasecmp(given->value, "truncate", size) == 0)
        draft->spec.flags &= ~(uint64_t)LATTICE_JOB_APPEND;
    else
        return lattice__refuse_value(given, "is not a mode", "Use append or truncate.", error);
    return LATTICE_OK;
}

lattice_status lattice__take_nice(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    uint32_t amount = DEFAULT_NICE;
    bool is_negative = given->value && *given->value == '-';
    if (given->value && !read_up_to(given->value + is_negative, INT32_MAX, &amount))
        return lattice__refuse_value(given, "is not a whole number", "Write it as --nice=100.",
                                     error);
    draft->spec.nice = is_negative ? -(int32_t)amount : (int32_t)amount;
    return LATTICE_OK;
}

/* A class and a QOS say the same thing, so each replaces the other. */
lattice_status lattice__take_qos(struct lattice__draft *draft, const struct lattice__given *given,
                                 lattice_error *error)
{
    if (!lattice__text_is_utf8(given->value, strlen(given->value)))
        return lattice__refuse_value(given, "is not UTF-8", "Save or type it as UTF-8.", error);
    draft->spec.qos = *given->value ? given->value : NULL;
    draft->spec.priority_class = 0;
    draft->spec.flags &= ~(uint64_t)LATTICE_JOB_BEST_EFFORT;
    return LATTICE_OK;
}

lattice_status lattice__take_priority(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    if (isalpha((unsigned char)*given->value))
        return lattice__take_qos(draft, given, error);
    if (!read_up_to(given->value, HIGHEST_PRIORITY, &draft->spec.priority_class))
        return lattice__refuse_value(given, "is not a priority class",
                                     "Use 0 to 10, or a QOS such as low, normal or high.", error);
    draft->spec.qos = NULL;
    draft->spec.flags &= ~(uint64_t)LATTICE_JOB_BEST_EFFORT;
    draft->spec.flags |= draft->spec.priority_class ? 0 : LATTICE_JOB_BEST_EFFORT;
    return LATTICE_OK;
}

lattice_status lattice__take_topology(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    static const struct choice hints[] = {
        { "", LATTICE_JOB_TOPOLOGY_DEFAULT },
        { "tight", LATTICE_JOB_TOPOLOGY_TIGHT },
        { "any", LATTICE_JOB_TOPOLOGY_ANY },
        { NULL },
    };
    const struct choice *hint = find_choice(hints, given->value, strlen(given->value));
    if (!hint)
        return lattice__refuse_value(given, "is not a topology", "Use tight or any.", error);
    draft->spec.topology = hint->number;
    return LATTICE_OK;
}

/* COUNT[@TIME]: the most leaf switches, and how long to wait for that. */
lattice_status lattice__take_switches(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    const char *at = given->value;
    uint64_t count;
    if (!lattice__text_scan_number(&at, &count) ||
        (*at && (*at != '@' || !lattice__is_slurm_time(at + 1))))
        return lattice__refuse_value(given, "is not a count and a time",
                                     "Write it as 1 or 1@2:00:00.", error);
    draft->spec.topology = count == 1 ? LATTICE_JOB_TOPOLOGY_TIGHT : LATTICE_JOB_TOPOLOGY_DEFAULT;
    if (count > 1)
        lattice__warn_once(draft, given, "has no effect above 1",
                           "the job gets the fewest network groups of the nodes that are free");
    else if (count == 1 && *at)
        lattice__warn_once(draft, given, "ignores its time",
                           "the job waits for the fewest network groups however long that takes");
    return LATTICE_OK;
}

lattice_status lattice__take_kill_on_invalid(struct lattice__draft *draft,
                                             const struct lattice__given *given,
                                             lattice_error *error)
{
    if (strcasecmp(given->value, "no") == 0)
        lattice__warn_once(draft, given, "has no effect",
                           "a job whose dependencies cannot be met is always cancelled");
    else if (strcasecmp(given->value, "yes") != 0)
        return lattice__refuse_value(given, "is neither yes nor no", "Leave it out.", error);
    return LATTICE_OK;
}

lattice_status lattice__take_requeue(struct lattice__draft *draft,
                                     const struct lattice__given *given, lattice_error *error)
{
    static const struct choice policies[] = {
        { "never", LATTICE_REQUEUE_NEVER },
        { "on_node_failure", LATTICE_REQUEUE_ON_NODE_FAILURE },
        { "on-node-failure", LATTICE_REQUEUE_ON_NODE_FAILURE },
        { "always", LATTICE_REQUEUE_ALWAYS },
        { NULL },
    };
    const char *name = given->value ? given->value : "on_node_failure";
    const struct choice *policy = find_choice(policies, name, strlen(name));
    if (!policy)
        return lattice__refuse_value(given, "is not a policy",
                                     "Use never, on_node_failure or always.", error);
    draft->spec.requeue = policy->number;
    return LATTICE_OK;
}

lattice_status lattice__take_no_requeue(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    (void)given, (void)error;
    draft->spec.requeue = LATTICE_REQUEUE_NEVER;
    return LATTICE_OK;
}

lattice_status lattice__take_max_requeues(struct lattice__draft *draft,
                                          const struct lattice__given *given, lattice_error *error)
{
    if (!read_up_to(given->value, MOST_REQUEUES, &draft->spec.max_requeues))
        return lattice__refuse_value(given, "is not a count up to 100", "Use 0 to 100.", error);
    draft->has_max_requeues = true;
    return LATTICE_OK;
}

static bool scan_signal(const char **cursor, uint32_t *number)
{
    static const struct choice signals[] = {
        { "HUP", SIGHUP },
        { "INT", SIGINT },
        { "QUIT", SIGQUIT },
        { "ABRT", SIGABRT },
        { "KILL", SIGKILL },
        { "ALRM", SIGALRM },
        { "TERM", SIGTERM },
        { "USR1", SIGUSR1 },
        { "USR2", SIGUSR2 },
        { "URG", SIGURG },
        { "CONT", SIGCONT },
        { "STOP", SIGSTOP },
        { "TSTP", SIGTSTP },
        { "TTIN", SIGTTIN },
        { "TTOU", SIGTTOU },
        { "XCPU", SIGXCPU },
        { NULL },
    };
    uint64_t value;
    if (lattice__text_scan_number(cursor, &value)) {
        *number = (uint32_t)value;
        return value >= 1 && value <= HIGHEST_SIGNAL;
    }
    if (strncasecmp(*cursor, "SIG", 3) == 0)
        *cursor += 3;
    size_t size = strcspn(*cursor, "@");
    const struct choice *named = find_choice(signals, *cursor, size);
    *cursor += size;
    *number = named ? named->number : 0;
    return named != NULL;
}

lattice_status lattice__take_signal_name(struct lattice__draft *draft,
                                         const struct lattice__given *given, lattice_error *error)
{
    const char *at = given->value;
    if (!scan_signal(&at, DRAFT_MEMBER(uint32_t, draft, given)) || *at)
        return lattice__refuse_value(given, "is not a signal", "Write it as USR2 or 12.", error);
    return LATTICE_OK;
}

/* [R][B]:SIGNAL[@SECONDS], where R concerns Slurm's reservations. */
lattice_status lattice__take_signal(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    const char *at = given->value;
    size_t prefix_size = strspn(at, "BbRr");
    bool is_for_script = false;
    if (prefix_size > 0 && at[prefix_size] == ':') {
        is_for_script = strcspn(at, "Bb") < prefix_size;
        at += prefix_size + 1;
    }
    uint32_t number, seconds = DEFAULT_SIGNAL_SECONDS;
    if (!scan_signal(&at, &number) ||
        (*at && (*at != '@' || !read_up_to(at + 1, MOST_SIGNAL_SECONDS, &seconds))))
        return lattice__refuse_value(given, "is not a signal and a time",
                                     "Write it as B:USR1@60, with at most 65535 seconds.", error);

    draft->spec.signal = number;
    draft->spec.signal_seconds = seconds;
    draft->spec.flags &= ~(uint64_t)LATTICE_JOB_SIGNAL_STEPS;
    draft->spec.flags |= is_for_script ? 0 : LATTICE_JOB_SIGNAL_STEPS;
    return LATTICE_OK;
}
