#include "system/runtime/job_environment.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "system/runtime/family.h"

enum {
    MOST_ADDED = 6
};

struct environment {
    struct lattice__arena *arena;
    char **variables;
    size_t count;
};

static size_t count_variables(ProtobufCBinaryData packed)
{
    size_t count = 0;
    for (size_t at = 0; at < packed.len; at++)
        count += packed.data[at] == '\0';
    return count;
}

static void add(struct environment *environment, char *variable)
{
    environment->variables[environment->count++] = variable;
}

/* `assignment` starts with NAME=. */
static char **find(char **variables, const char *assignment)
{
    size_t size = strcspn(assignment, "=") + 1;
    for (; *variables; variables++) {
        if (strncmp(*variables, assignment, size) == 0)
            return variables;
    }
    return NULL;
}

static void add_packed(struct environment *environment, ProtobufCBinaryData packed,
                       bool are_defaults)
{
    char *variable = (char *)packed.data;
    for (size_t left = count_variables(packed); left; left--, variable += strlen(variable) + 1) {
        if (!are_defaults || !find(environment->variables, variable))
            add(environment, variable);
    }
}

static void add_attempt(struct environment *environment, const char *directory,
                        const PB(SupervisorOrder) *order)
{
    struct lattice__arena *arena = environment->arena;
    add(environment, lattice__arena_format(arena, "LATTICE_ENDPOINT=%s", order->endpoint));
    add(environment, lattice__arena_format(arena, "LATTICE_TOKEN_FILE=%s/token", directory));
    add(environment, lattice__arena_format(arena, LATTICE__ATTEMPT_VARIABLE "=%s", directory));
}

static void prefix_path(struct environment *environment, const char *prefix)
{
    char **path = find(environment->variables, "PATH=");
    if (!path || !*prefix)
        return;
    const char *old = *path + strlen("PATH=");
    if (!lattice__text_starts_with(old, prefix) || strcspn(old, ":") != strlen(prefix))
        *path =
            lattice__arena_format(environment->arena, "PATH=%s%s%s", prefix, *old ? ":" : "", old);
}

char **lattice__script_environment(struct lattice__arena *arena, const char *directory,
                                   const PB(SupervisorOrder) *order, char *last)
{
    size_t given = count_variables(order->launch->env) + count_variables(order->default_env);
    struct environment environment = { arena, lattice__arena_calloc(arena, given + MOST_ADDED,
                                                                    sizeof(char *)) };
    if (!environment.variables)
        return NULL;
    add_packed(&environment, order->launch->env, false);
    add_packed(&environment, order->default_env, true);
    prefix_path(&environment, order->path_prefix);
    add_attempt(&environment, directory, order);
    add(&environment, last);
    return environment.variables;
}

char **lattice__step_environment(struct lattice__arena *arena, const char *directory,
                                 const PB(SupervisorOrder) *order)
{
    struct environment environment = { arena,
                                       lattice__arena_calloc(arena, MOST_ADDED, sizeof(char *)) };
    if (!environment.variables)
        return NULL;
    add_attempt(&environment, directory, order);
#ifdef __SANITIZE_ADDRESS__
    /* With no standard error, it has to be told where to report. */
    for (char **variable = environ; *variable && environment.count < MOST_ADDED - 1; variable++) {
        if (lattice__text_starts_with(*variable, "ASAN_OPTIONS=") ||
            lattice__text_starts_with(*variable, "UBSAN_OPTIONS="))
            add(&environment, *variable);
    }
#endif
    return environment.variables;
}
