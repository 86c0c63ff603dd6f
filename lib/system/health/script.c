/* A site's own check scripts. Each is a part. */
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/health/event.h"
#include "system/health/faults.h"
#include "system/health/span.h"
#include "system/os/command.h"

enum {
    USUAL_PERIOD_MS = 5 * 60 * 1000,
    USUAL_LIMIT_MS = 30 * 1000,
    LONGEST_NAME = 64,
    NAGIOS_WARNING = 1,
    NAGIOS_CRITICAL = 2,
    SHELL_CANNOT_RUN = 126,
    SHELL_CANNOT_FIND = 127,
};

/* In the order of lattice_health_occasion. */
static const char *const occasions[] = { "periodic", "preflight", "verify", NULL };

struct script {
    struct lattice__faults faults;
    struct lattice__arena arena;
    const char *name, *custom_action;
    const char **argv;
    uint64_t limit_ms, tolerated_count;
    uint32_t action, occasions; /* The latter has a bit for each. */
    bool is_fatal, is_nagios;

    atomic_bool is_unsettled; /* Its last run was no success. */
    uint64_t failure_count;
    int exit_code; /* -1 if it had none. */
    char said[400];
};

static lattice_status name_part(const struct lattice__source_context *context,
                                const struct lattice__value *settings, const char **name,
                                lattice_error *error)
{
    static const char *const keys[] = { "name",       "command",  "when",   "period",
                                        "timeout",    "fatal",    "action", "custom_action",
                                        "exit_codes", "failures", NULL };
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    TRY(lattice__value_expect(settings, LATTICE__VALUE_LIST, error));
    if (!settings || context->part >= settings->count)
        return LATTICE_OK;
    const struct lattice__value *item = &settings->items[context->part];
    const struct lattice__value *value = lattice__value_get(item, "name");
    TRY(lattice__value_check_keys(item, keys, error));
    TRY(lattice__value_to_text(value, name, error));
    if (!value || !lattice__value_get(item, "command"))
        return lattice__value_fail(item, error, "Write it as {name: nhc, command: /usr/sbin/nhc}.",
                                   "a script needs a name and a command");
    if (!**name || (*name)[strspn(*name, letters)] || strlen(*name) > LONGEST_NAME)
        return lattice__value_fail(value, error, "Use up to 64 letters, digits, '_', '-' and '.'.",
                                   "\"%.80s\" is not a name", *name);
    for (const struct lattice__value *other = settings->items; other < item; other++) {
        if (strcmp(lattice__value_get(other, "name")->text, *name) == 0)
            return lattice__value_fail(value, error, "Give each its own name.",
                                       "two scripts are named %s", *name);
    }
    return LATTICE_OK;
}

static lattice_status read_command(struct script *script, const struct lattice__value *value,
                                   lattice_error *error)
{
    const struct lattice__value *words = NULL;
    size_t count = 0;
    TRY(lattice__value_to_texts(value, &words, &count, error));
    if (count == 0 || !*words->text || (value->text && strpbrk(value->text, " \t\n")))
        return lattice__value_fail(value, error,
                                   "No shell reads it. Write [program, argument], or [sh, -c, "
                                   "'a line'].",
                                   "expected a program, or a list of words");
    if (!(script->argv = lattice__arena_calloc(&script->arena, count + 1, sizeof(*script->argv))))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        script->argv[i] = words[i].text;
    return LATTICE_OK;
}

static lattice_status read_occasions(struct script *script, const struct lattice__value *value,
                                     lattice_error *error)
{
    const struct lattice__value *names = NULL;
    size_t count = 0, index = 0;
    TRY(lattice__value_to_texts(value, &names, &count, error));
    if (value && count == 0)
        return lattice__value_fail(value, error, "Name periodic, preflight or verify.",
                                   "the script would never run");
    script->occasions = value ? 0 : 1U << LATTICE_OCCASION_PERIODIC | 1U << LATTICE_OCCASION_VERIFY;
    for (size_t i = 0; i < count; i++) {
        TRY(lattice__value_to_choice(&names[i], occasions, &index, error));
        script->occasions |= 1U << (index + 1);
    }
    return LATTICE_OK;
}

static lattice_status read_action(struct script *script, const struct lattice__value *item,
                                  lattice_error *error)
{
    const struct lattice__value *action = lattice__value_get(item, "action");
    const char *name = NULL;
    TRY(lattice__value_to_text(lattice__value_get(item, "custom_action"), &script->custom_action,
                               error));
    TRY(lattice__value_to_text(action, &name, error));
    bool is_custom = script->custom_action && *script->custom_action;
    script->action = is_custom ? LATTICE_ACTION_CUSTOM : LATTICE_ACTION_NONE;
    if (!name)
        return LATTICE_OK;
    TRY(lattice__value_locate(action, lattice__health_action_parse(name, &script->action, error),
                              error));
    if (is_custom != (script->action == LATTICE_ACTION_CUSTOM))
        return lattice__value_fail(action, error, "Give custom_action alone, with its name.",
                                   "CUSTOM and custom_action go together");
    return LATTICE_OK;
}

static void close_script(void *state)
{
    struct script *script = state;
    lattice__faults_forget(&script->faults);
    lattice__arena_clear(&script->arena);
    lattice_free(script);
}
DEFINE_OWNED(struct script, close_script)

static lattice_status open_script(const struct lattice__source_context *context,
                                  const struct lattice__value *settings, void **state,
                                  uint64_t *period_ms, lattice_error *error)
{
    static const char *const conventions[] = { "plain", "nagios", NULL };
    const struct lattice__value *item = &settings->items[context->part];
    size_t convention = 0;
    uint64_t failures = 1;
    OWNED(close_script) struct script *script = lattice__calloc(1, sizeof(*script));
    if (!script)
        return lattice__fail_nomem(error);
    script->faults.context = context;
    script->name = lattice__value_get(item, "name")->text;
    script->limit_ms = USUAL_LIMIT_MS;
    script->is_fatal = true;
    script->exit_code = -1;
    *period_ms = USUAL_PERIOD_MS;
    TRY(read_command(script, lattice__value_get(item, "command"), error));
    TRY(read_occasions(script, lattice__value_get(item, "when"), error));
    TRY(read_action(script, item, error));
    TRY(lattice__span_read(item, "period", period_ms, error));
    TRY(lattice__span_read(item, "timeout", &script->limit_ms, error));
    TRY(lattice__value_to_flag(lattice__value_get(item, "fatal"), &script->is_fatal, error));
    TRY(lattice__value_to_number(lattice__value_get(item, "failures"), 1, 1000, &failures, error));
    TRY(lattice__value_to_choice(lattice__value_get(item, "exit_codes"), conventions, &convention,
                                 error));
    script->tolerated_count = failures - 1;
    script->is_nagios = convention == 1;
    *state = MOVE(script);
    return LATTICE_OK;
}

/* A script that has failed runs on every occasion but before a job, or its fault could never end.
 */
static bool takes_part(const void *state, lattice_health_occasion occasion)
{
    const struct script *script = state;
    return script->occasions & 1U << occasion ||
           (script->is_unsettled && occasion != LATTICE_OCCASION_PREFLIGHT);
}

/* A Nagios plugin sums up in its first line, before any '|'. Others end with what stopped them. */
static void take_words(struct script *script, const struct lattice__program_result *result)
{
    const char *first = script->is_nagios ? result->output.data : result->errors.data;
    const char *second = script->is_nagios ? result->errors.data : result->output.data;
    const char *text = first[strspn(first, " \t\r\n")] ? first : second;
    while (*(text += strspn(text, " \t\r\n"))) {
        size_t size = strcspn(text, script->is_nagios ? "|\r\n" : "\r\n");
        const char *next = text + size;
        while (size && strchr(" \t", text[size - 1]))
            size--;
        lattice__text_format(script->said, sizeof(script->said), "%.*s", (int)size, text);
        text = script->is_nagios ? "" : next;
    }
}

static lattice_status execute(struct script *script, const lattice_health_check_request *request,
                              lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    const struct lattice__source_context *context = script->faults.context;
    size_t count = 0;
    while (request->env && request->env[count])
        count++;
    const char *own[] = {
        lattice__arena_format(&arena, "LATTICE_CHECK=%s", script->name),
        lattice__arena_format(&arena, "LATTICE_NODE=%s", context->node),
        lattice__arena_format(&arena, "LATTICE_OCCASION=%s", occasions[request->occasion - 1]),
    };
    const char **env = lattice__arena_calloc(&arena, ARRAY_LENGTH(own) + count + 1, sizeof(*env));
    if (arena.failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < ARRAY_LENGTH(own) + count; i++)
        env[i] = i < count ? request->env[i] : own[i - count];
    const struct lattice__program_run run = { script->argv, env, script->limit_ms,
                                              context->cancel_fd };
    *script->said = '\0';
    script->exit_code = -1;
    TRY(lattice__program_run(&run, &result, error));
    script->exit_code = result.exit_code;
    take_words(script, &result);
    return LATTICE_OK;
}

static lattice_status raise_fault(struct script *script, lattice_error *error)
{
    bool is_warning = script->is_nagios && script->exit_code == NAGIOS_WARNING;
    char code[32] = "TIMEOUT", message[512];
    lattice__text_format(message, sizeof(message), "%s did not end within %g s", script->name,
                         (double)script->limit_ms / 1000);
    if (script->exit_code >= 0) {
        lattice__text_format(code, sizeof(code), "EXIT_%d", script->exit_code);
        lattice__text_format(message, sizeof(message), "%s exited with %d%s%s", script->name,
                             script->exit_code, *script->said ? ": " : "", script->said);
    }
    const lattice_health_event event = {
        .agent = "script-health-monitor",
        .component = "Node",
        .check = script->name,
        .message = message,
        .codes = (const char *[]){ code },
        .code_count = 1,
        .entities = &(lattice_health_pair){ "SCRIPT", script->name },
        .entity_count = 1,
        .action = is_warning ? LATTICE_ACTION_NONE : script->action,
        .custom_action = is_warning ? NULL : script->custom_action,
        .flags = script->is_fatal && !is_warning ? LATTICE_HEALTH_FATAL : 0,
    };
    return lattice__faults_raise(&script->faults, &event, error);
}

/* A script that cannot run says nothing of the node: one typing mistake must not hold them all. */
static lattice_status run(struct script *script, const lattice_health_check_request *request,
                          uint64_t tolerated_count, lattice_error *error)
{
    lattice_status status = execute(script, request, error);
    int code = script->exit_code;
    script->is_unsettled = code != 0;
    if (status != LATTICE_OK && status != LATTICE_ERR_TIMEOUT)
        return status;
    if (code == SHELL_CANNOT_RUN || code == SHELL_CANNOT_FIND ||
        (script->is_nagios && code > NAGIOS_CRITICAL))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "Run it by hand to see why.",
                             "it could not tell, and exited with %d%s%s", code,
                             *script->said ? ": " : "", script->said);
    script->failure_count = code ? script->failure_count + 1 : 0;
    if (code &&
        (script->failure_count > tolerated_count || !lattice__list_is_empty(&script->faults.open)))
        TRY(raise_fault(script, error));
    lattice__faults_sweep(&script->faults);
    return LATTICE_OK;
}

static lattice_status poll_script(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    struct script *script = state;
    const lattice_health_check_request request = { .occasion = LATTICE_OCCASION_PERIODIC };
    (void)monotonic_ms;
    if (!takes_part(script, LATTICE_OCCASION_PERIODIC))
        return LATTICE_OK;
    return run(script, &request, script->tolerated_count, error);
}

static lattice_status check(void *state, const lattice_health_check_request *request,
                            lattice_error *error)
{
    return run(state, request, 0, error);
}

static void restate(void *state)
{
    const struct script *script = state;
    lattice__faults_restate(&script->faults);
    if (script->exit_code >= 0)
        lattice__source_note(script->faults.context, "exit_code", "%d", script->exit_code);
    if (*script->said)
        lattice__source_note(script->faults.context, "output", "%s", script->said);
}

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    struct script *script = state;
    TRY(lattice__faults_restore(&script->faults, bytes, size, NULL, error));
    script->is_unsettled = !lattice__list_is_empty(&script->faults.open);
    return LATTICE_OK;
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    lattice__faults_save(&((const struct script *)state)->faults, NULL, bytes);
}

static uint64_t get_patience_ms(const void *state)
{
    return ((const struct script *)state)->limit_ms;
}

const struct lattice__source lattice__script_source = {
    .name = "scripts",
    .name_part = name_part,
    .open = open_script,
    .restore = restore,
    .takes_part = takes_part,
    .get_patience_ms = get_patience_ms,
    .poll = poll_script,
    .check = check,
    .save = save,
    .restate = restate,
    .close = close_script,
};
