#include "system/runtime/job_environment.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "core/step/setup_env.h"
#include "system/runtime/family.h"

enum {
    MOST_ADDED = 6
};

struct environment {
    struct lattice__arena *arena;
    char **variables;
    size_t count;
};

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
    OWNED(lattice__variables_clear) struct lattice__variables given = { 0 };
    lattice__variables_add(&given, order->launch->env.data, order->launch->env.len);
    lattice__variables_add(&given, order->default_env.data, order->default_env.len);
    lattice__variables_apply_setup(&given, order->setup);
    arena->failed |= given.list.failed;
    size_t count;
    char **texts =
        lattice__texts_split(arena, lattice__arena_memdup(arena, given.list.data, given.list.size),
                             given.list.size, &count);
    struct environment environment = { arena, lattice__arena_calloc(arena, count + MOST_ADDED,
                                                                    sizeof(char *)) };
    if (!environment.variables)
        return NULL;
    for (size_t i = 0; i < count; i++)
        add(&environment, texts[i]);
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
