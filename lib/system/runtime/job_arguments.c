#include "system/runtime/job_arguments.h"

#include <string.h>

#include "lattice/v1/enclosure.pb-c.h"

/* Read here as the kernel would, so that the spool can be on a noexec mount. Returns the count. */
static size_t read_interpreter(struct lattice__arena *arena, ProtobufCBinaryData script,
                               char **words)
{
    words[0] = "/bin/sh";
    if (script.len < 2 || memcmp(script.data, "#!", 2) != 0)
        return 1;
    const uint8_t *end = memchr(script.data, '\n', script.len);
    char *line = lattice__arena_memdup(arena, script.data + 2,
                                       (end ? (size_t)(end - script.data) : script.len) - 2);
    if (!line)
        return 1;
    for (size_t size = strlen(line); size && strchr(" \t", line[size - 1]);)
        line[--size] = '\0';
    line += strspn(line, " \t");
    if (*line)
        words[0] = strsep(&line, " \t");
    if (!line || !*line)
        return 1;
    words[1] = line + strspn(line, " \t");
    return 2;
}

struct lattice__job_arguments lattice__job_arguments(struct lattice__arena *arena,
                                                     const PB(SupervisorOrder) *order,
                                                     const char *script_path)
{
    const PB(Launch) *launch = order->launch;
    const PB(Setup) *setup = order->setup;
    char **next =
        lattice__arena_calloc(arena, setup->n_wrapper + launch->n_command + 4, sizeof(char *));
    struct lattice__job_arguments arguments = { next };
    if (!next)
        return arguments;
    for (size_t i = 0; i < setup->n_wrapper; i++)
        *next++ = setup->wrapper[i];
    if (setup->n_wrapper && setup->replaces_program)
        return arguments;
    if (launch->script.len) {
        arguments.starts_with_interpreter = next == arguments.argv;
        next += read_interpreter(arena, launch->script, next);
        arguments.script = next;
        *next++ = lattice__arena_strdup(arena, script_path);
    }
    for (size_t i = 0; i < launch->n_command; i++)
        *next++ = launch->command[i];
    return arguments;
}
