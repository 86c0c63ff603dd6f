#include "core/step/image_env.h"

#include <string.h>

#include "base/text.h"

enum {
    MOST_OWN_EDITS = 3
};

/* These say who the user is, and what the job has been given. */
static bool is_jobs(const char *variable)
{
    static const char *const prefixes[] = {
        "HOME=",
        "USER=",
        "LOGNAME=",
        "PWD=",
        "HOSTNAME=",
        "TERM=",
        "LATTICE_",
        "SLURM_",
        "PMI_",
        "CUDA_VISIBLE_DEVICES=",
        "ROCR_VISIBLE_DEVICES=",
        "NVIDIA_VISIBLE_DEVICES=",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++) {
        if (lattice__text_starts_with(variable, prefixes[i]))
            return true;
    }
    return false;
}

static PB(VariableEdit) *make_edit(struct lattice__arena *arena, PB(EditKind) kind,
                                   const char *name, const char *value)
{
    PB(VariableEdit) edit = PB_INIT(VARIABLE_EDIT);
    edit.kind = kind;
    edit.name = lattice__text_field(name);
    edit.value = lattice__text_field(value);
    return lattice__arena_memdup(arena, &edit, sizeof(edit));
}

PB(VariableEdit) **lattice__image_edits(struct lattice__arena *arena, const char *const *env,
                                        const char *tools, size_t *count)
{
    size_t given = 0;
    while (env[given])
        given++;
    *count = 0;
    PB(VariableEdit) **edits = lattice__arena_calloc(arena, given + MOST_OWN_EDITS, sizeof(void *));
    if (!edits)
        return NULL;
    const PB(EditKind) set = PB_ENUM(EDIT_KIND, SET);
    /* The job's own would name the node's files. */
    edits[(*count)++] = make_edit(arena, set, "PATH",
                                  "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    edits[(*count)++] = make_edit(arena, PB_ENUM(EDIT_KIND, UNSET), "TMPDIR", NULL);
    for (; *env; env++) {
        size_t size = strcspn(*env, "=");
        if (size && (*env)[size] && !is_jobs(*env))
            edits[(*count)++] =
                make_edit(arena, set, lattice__arena_memdup(arena, *env, size), *env + size + 1);
    }
    edits[(*count)++] = make_edit(arena, PB_ENUM(EDIT_KIND, APPEND), "PATH", tools);
    return edits;
}

static bool is_among(const char *name, size_t size, const char *const *names)
{
    for (; *names; names++) {
        if (strlen(*names) == size && strncmp(name, *names, size) == 0)
            return true;
    }
    return false;
}

bool lattice__image_needs_path(const char *path)
{
    static const char *const whole[] = { "",      "bin",  "dev",  "etc", "lib", "lib32",
                                         "lib64", "proc", "sbin", "sys", "usr", NULL };
    static const char *const itself[] = { "opt", "run", "var", NULL };
    path += strspn(path, "/");
    size_t size = strcspn(path, "/");
    bool is_at_top = !path[size + strspn(path + size, "/")];
    return is_among(path, size, whole) || (is_at_top && is_among(path, size, itself));
}
