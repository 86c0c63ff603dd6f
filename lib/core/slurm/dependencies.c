/* --dependency, in Slurm's form, and --depends-on, in ours. */
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/json.h"
#include "core/slurm/option.h"

static lattice_status add(struct lattice__draft *draft, struct lattice__dependencies *list,
                          lattice_job_dependency dependency, lattice_error *error)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 4;
        void *items = lattice__arena_calloc(&draft->arena, capacity, sizeof(*list->items));
        if (!items)
            return lattice__fail_nomem(error);
        if (list->count)
            memcpy(items, list->items, list->count * sizeof(*list->items));
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = dependency;
    list->has_alternatives |= dependency.alternative;
    return LATTICE_OK;
}

/* A stronger source replaces what both options said, and so does an empty value. Gives a copy of
 * the value to cut up. */
static char *begin_list(struct lattice__draft *draft, const struct lattice__given *given)
{
    if (given->place.source != draft->dependency_source || !*given->value)
        draft->of_dependency = draft->of_depends_on = (struct lattice__dependencies){ 0 };
    draft->dependency_source = given->place.source;
    return lattice__arena_strdup(&draft->arena, given->value);
}

/* Whether it is ID, ID_INDEX or ID_*, which is cut to the ID that means the same. */
static bool settle_job(char *text)
{
    uint64_t id, index;
    const char *at = text;
    if (!lattice__text_scan_number(&at, &id) || id == 0)
        return false;
    if (strcmp(at, "_*") == 0)
        text[at - text] = '\0';
    return !*at || (*at == '_' && lattice__text_to_number(at + 1, &index));
}

static uint32_t slurm_condition(const char *kind)
{
    static const struct {
        const char *kind;
        uint32_t condition;
    } kinds[] = {
        { "after", LATTICE_AFTER_STARTED },           { "afterany", LATTICE_AFTER_ANY },
        { "afterburstbuffer", LATTICE_AFTER_ANY }, /* No job has one to wait for. */
        { "aftercorr", LATTICE_AFTER_CORRESPONDING }, { "afternotok", LATTICE_AFTER_FAILURE },
        { "afterok", LATTICE_AFTER_SUCCESS },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
        if (strcasecmp(kind, kinds[i].kind) == 0)
            return kinds[i].condition;
    }
    return 0;
}

static lattice_status refuse_slurm_list(const struct lattice__given *given, lattice_error *error)
{
    return lattice__refuse_value(given, "is not a list of dependencies",
                                 "Write it as afterok:12:13,afterany:14 or singleton.", error);
}

/* singleton, a job alone, or KIND:JOB[+MINUTES][:JOB...] */
static lattice_status add_slurm_term(struct lattice__draft *draft,
                                     const struct lattice__given *given, char *term,
                                     bool is_alternative, lattice_error *error)
{
    lattice_job_dependency dependency = { "", LATTICE_AFTER_MUTEX, is_alternative };
    if (strcasecmp(term, "singleton") == 0)
        return add(draft, &draft->of_dependency, dependency, error);
    dependency.condition =
        strchr(term, ':') ? slurm_condition(strsep(&term, ":")) : LATTICE_AFTER_ANY;
    for (char *delay; (delay = strsep(&term, ":"));) {
        char *job = strsep(&delay, "+");
        uint64_t minutes = 0;
        if (!dependency.condition || !settle_job(job) ||
            (delay && !lattice__text_to_number(delay, &minutes)))
            return refuse_slurm_list(given, error);
        if (minutes)
            return lattice__refuse_value(
                given, "has a delay, which a dependency cannot have",
                "Leave out +MINUTES, and use --begin or a sleep in the script.", error);
        dependency.ref = job;
        TRY(add(draft, &draft->of_dependency, dependency, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__take_dependency(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    char *rest = begin_list(draft, given);
    if (!rest)
        return lattice__fail_nomem(error);
    draft->of_dependency = (struct lattice__dependencies){ 0 };
    if (!*rest || strcmp(rest, "0") == 0)
        return LATTICE_OK;
    bool is_any = strchr(rest, '?');
    if (is_any && strchr(rest, ','))
        lattice__warn_once(draft, given, "has both , and ?",
                           "as in Slurm, any one of its dependencies is enough");
    while (rest)
        TRY(add_slurm_term(draft, given, strsep(&rest, ",?"), is_any, error));
    return LATTICE_OK;
}

lattice_status lattice__dependency_read(char *term, lattice_job_dependency *dependency,
                                        lattice_error *error)
{
    static const char mutex[] = "mutex";
    *dependency = (lattice_job_dependency){ term, LATTICE_AFTER_SUCCESS };
    size_t size = strcspn(term, ":");
    if (size == strlen(mutex) && strncmp(term, mutex, size) == 0) {
        *dependency = (lattice_job_dependency){ term + size + !!term[size], LATTICE_AFTER_MUTEX };
        return LATTICE_OK;
    }
    char *colon = strrchr(term, ':');
    if (!colon)
        return LATTICE_OK;
    *colon = '\0';
    if (slurm_condition(term))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write it as 12:success, or give it to --dependency.",
                             "\"%s:%.80s\" is in Slurm's form", term, colon + 1);
    int condition;
    TRY(lattice__enum_read(PB_TYPE(condition), colon + 1, &condition, error));
    if (condition)
        dependency->condition = (uint32_t)condition;
    return LATTICE_OK;
}

static lattice_status refuse_second_choice(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID,
                         "Put a job in between that waits for one of the choices.",
                         "a job can have only one choice of dependencies, joined by ?");
}

/* Each item between commas is needed, and one of them may be a choice: A?B. */
lattice_status lattice__take_depends_on(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    char *rest = begin_list(draft, given);
    if (!rest)
        return lattice__fail_nomem(error);
    for (char *item; *given->value && (item = strsep(&rest, ","));) {
        bool is_choice = strchr(item, '?');
        if (is_choice && draft->of_depends_on.has_alternatives)
            return refuse_second_choice(error);
        for (char *term; (term = strsep(&item, "?"));) {
            lattice_job_dependency dependency;
            term += strspn(term, " ");
            TRY(lattice__dependency_read(term, &dependency, error));
            dependency.alternative = is_choice;
            if (dependency.condition == LATTICE_AFTER_MUTEX
                    ? !lattice__text_is_utf8(dependency.ref, strlen(dependency.ref))
                    : !settle_job(term))
                return lattice__refuse_value(
                    given, "is not a list of dependencies",
                    "Write it as 12:success,13_2:any, with jobs' ids; or as NAME:mutex.", error);
            TRY(add(draft, &draft->of_depends_on, dependency, error));
        }
    }
    return LATTICE_OK;
}

lattice_status lattice__settle_dependencies(struct lattice__draft *draft, lattice_error *error)
{
    struct lattice__dependencies *all = &draft->of_dependency, *ours = &draft->of_depends_on;
    if (all->has_alternatives && ours->has_alternatives)
        return refuse_second_choice(error);
    for (size_t i = 0; i < ours->count; i++)
        TRY(add(draft, all, ours->items[i], error));
    if (all->count)
        TRY(add(draft, all, (lattice_job_dependency){ NULL }, error));
    draft->spec.depends_on = all->items;
    return LATTICE_OK;
}
