/* What surrounds a job when it runs: its directory, files, variables and tags. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

enum {
    MOST_PAIRS = 1000
};

static int name_byte(const char *pair)
{
    return *pair == '=' ? 0 : (unsigned char)*pair;
}

static int compare_pairs(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    for (; name_byte(a) && name_byte(a) == name_byte(b); a++)
        b++;
    return name_byte(a) - name_byte(b);
}

/* Every put counts towards the limit, which so bounds the time spent searching. */
static lattice_status put_pair(struct lattice__arena *arena, struct lattice__pairs *pairs,
                               const char *pair, lattice_error *error)
{
    if (++pairs->put_count > MOST_PAIRS)
        return lattice__fail(error, LATTICE_ERR_LIMIT,
                             "Keep the rest in a file that the job reads.",
                             "\"%.80s\" passes the limit of %d names", pair, MOST_PAIRS);
    if (!pairs->items)
        pairs->items = lattice__arena_calloc(arena, MOST_PAIRS + 1, sizeof(*pairs->items));
    if (!pairs->items)
        return lattice__fail_nomem(error);

    size_t i = 0;
    while (i < pairs->count && compare_pairs(&pairs->items[i], &pair) != 0)
        i++;
    pairs->items[i] = pair;
    pairs->count += i == pairs->count;
    return LATTICE_OK;
}

lattice_status lattice__take_tag(struct lattice__draft *draft, const struct lattice__given *given,
                                 lattice_error *error)
{
    if (!name_byte(given->value) || !strchr(given->value, '=') ||
        !lattice__text_is_utf8(given->value, strlen(given->value)))
        return lattice__refuse_value(given, "is not a tag", "Write KEY=VALUE, in UTF-8.", error);
    TRY(put_pair(&draft->arena, &draft->tags, given->value, error));
    draft->spec.tags = draft->tags.items;
    return LATTICE_OK;
}

lattice_status lattice__take_variable(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    if (!name_byte(given->value))
        return lattice__refuse_value(given, "names no variable", "Write NAME=VALUE.", error);
    return put_pair(&draft->arena, &draft->variables, given->value, error);
}

lattice_status lattice__take_export(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    (void)error;
    bool is_default = !*given->value || strcasecmp(given->value, "ALL") == 0;
    draft->exported = is_default ? NULL : given->value;
    return LATTICE_OK;
}

/* As in Slurm, quotes hide commas and stay in the value. */
static size_t span_export_item(const char *text)
{
    size_t size = 0;
    for (char quote = 0; text[size] && (quote || text[size] != ','); size++) {
        if (text[size] == quote)
            quote = 0;
        else if (!quote && (text[size] == '"' || text[size] == '\''))
            quote = text[size];
    }
    return size;
}

/* Gathers "NAME" for each variable to keep, and "NAME=value" for each to set. */
static lattice_status read_export(struct lattice__draft *draft, struct lattice__pairs *chosen,
                                  bool *keeps_all, lattice_error *error)
{
    struct lattice__arena *arena = &draft->arena;
    const char *record = lattice__arena_format(arena, "SLURM_EXPORT_ENV=%s", draft->exported);
    char *rest = lattice__arena_strdup(arena, draft->exported);
    if (!record || !rest)
        return lattice__fail_nomem(error);
    TRY(put_pair(arena, chosen, record, error));

    while (*rest) {
        const char *item = rest += strspn(rest, " ");
        rest += span_export_item(item);
        if (*rest)
            *rest++ = '\0';
        if (strcasecmp(item, "ALL") == 0)
            *keeps_all = true;
        else if (name_byte(item) && strcasecmp(item, "NONE") != 0 && strcasecmp(item, "NIL") != 0)
            TRY(put_pair(arena, chosen, item, error));
    }
    return LATTICE_OK;
}

static bool is_inherited(const char *variable, const struct lattice__pairs *chosen, bool keeps_all)
{
    const char *const *choice = chosen->count ? bsearch(&variable, chosen->items, chosen->count,
                                                        sizeof(variable), compare_pairs)
                                              : NULL;
    if (choice)
        return !strchr(*choice, '=');
    return keeps_all || lattice__text_starts_with(variable, "SLURM_");
}

static bool may_be_passed(const char *variable)
{
    return strchr(variable, '=') && !lattice__text_starts_with(variable, "LATTICE_TOKEN=");
}

lattice_status lattice__settle_environment(struct lattice__draft *draft, lattice_error *error)
{
    struct lattice__pairs chosen = { 0 };
    bool keeps_all = !draft->exported;
    if (draft->exported)
        TRY(read_export(draft, &chosen, &keeps_all, error));
    for (size_t i = 0; i < draft->variables.count; i++)
        TRY(put_pair(&draft->arena, &chosen, draft->variables.items[i], error));
    if (chosen.count)
        qsort(chosen.items, chosen.count, sizeof(*chosen.items), compare_pairs);

    const char *const *own = draft->context->environment;
    size_t own_count = 0;
    while (own[own_count])
        own_count++;
    const char **next =
        lattice__arena_calloc(&draft->arena, own_count + chosen.count + 1, sizeof(*next));
    if (!next)
        return lattice__fail_nomem(error);
    draft->spec.environment = next;
    for (size_t i = 0; i < own_count; i++) {
        if (may_be_passed(own[i]) && is_inherited(own[i], &chosen, keeps_all))
            *next++ = own[i];
    }
    for (size_t i = 0; i < chosen.count; i++) {
        if (may_be_passed(chosen.items[i]))
            *next++ = chosen.items[i];
    }
    return LATTICE_OK;
}

/* Leaves ".." alone, since only the file system knows where it leads. */
static const char *join_path(struct lattice__arena *arena, const char *base, const char *relative)
{
    while (relative[0] == '.' && (relative[1] == '/' || !relative[1]))
        relative += 1 + strspn(relative + 1, "/");
    bool needs_slash = *relative && !lattice__text_ends_with(base, "/");
    return lattice__arena_format(arena, "%s%s%s", base, needs_slash ? "/" : "", relative);
}

const char *lattice__path_from_here(struct lattice__draft *draft, const char *path)
{
    const char *here = draft->context->current_dir;
    return here && *path && *path != '/' ? join_path(&draft->arena, here, path) : path;
}

lattice_status lattice__take_path(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    struct lattice__given absolute = *given;
    if (!strstr(given->value, "://"))
        absolute.value = lattice__path_from_here(draft, given->value);
    return absolute.value ? lattice__take_text(draft, &absolute, error)
                          : lattice__fail_nomem(error);
}

lattice_status lattice__settle_paths(struct lattice__draft *draft, lattice_error *error)
{
    lattice_job_spec *spec = &draft->spec;
    const char **files[] = { &spec->input, &spec->output, &spec->error_output };
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        if (*files[i] && strcasecmp(*files[i], "none") == 0)
            *files[i] = "/dev/null";
    }

    spec->submit_dir = draft->context->current_dir;
    if (spec->script_path && spec->script_path[0] != '/' && spec->submit_dir)
        spec->script_path = join_path(&draft->arena, spec->submit_dir, spec->script_path);
    if (!draft->chdir || draft->chdir[0] == '/')
        spec->working_dir = draft->chdir ? draft->chdir : spec->submit_dir;
    else if (spec->submit_dir)
        spec->working_dir = join_path(&draft->arena, spec->submit_dir, draft->chdir);
    else
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Make it absolute, or give the directory to submit from.",
                             "--chdir: \"%.80s\" is relative to no known directory", draft->chdir);
    return LATTICE_OK;
}
