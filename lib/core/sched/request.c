#include "core/sched/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"

enum {
    KNOWN_FLAGS = 2 * LATTICE_SCHEDULER_JOB_FRAGILE - 1
};

size_t lattice__names_count(const char *const *names)
{
    size_t count = 0;
    while (names && names[count])
        count++;
    return count;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool lattice__names_contain(const char *const *sorted_names, size_t count, const char *name)
{
    return count && bsearch(&name, sorted_names, count, sizeof(name), compare_names);
}

const char *lattice__name_copy(struct lattice__arena *arena, const char *name)
{
    return name && *name ? lattice__arena_strdup(arena, name) : NULL;
}

const char *const *lattice__names_copy_sorted(struct lattice__arena *arena,
                                              const char *const *names)
{
    size_t count = lattice__names_count(names);
    const char **copy = count ? lattice__arena_calloc(arena, count + 1, sizeof(*copy)) : NULL;
    if (!copy)
        return NULL;
    memcpy(copy, names, count * sizeof(*copy));
    qsort(copy, count, sizeof(*copy), compare_names);

    size_t kept = 0;
    const char *previous = "";
    for (size_t i = 0; i < count; i++) {
        if (strcmp(copy[i], previous) != 0) {
            previous = copy[i];
            copy[kept++] = lattice__arena_strdup(arena, previous);
        }
    }
    copy[kept] = NULL;
    return kept ? copy : NULL;
}

static const char *const *copy_in_order(struct lattice__arena *arena, const char *const *names)
{
    size_t count = lattice__names_count(names), kept = 0;
    const char **copy = count ? lattice__arena_calloc(arena, count + 1, sizeof(*copy)) : NULL;
    for (size_t i = 0; copy && i < count; i++) {
        if (*names[i])
            copy[kept++] = lattice__arena_strdup(arena, names[i]);
    }
    return kept ? copy : NULL;
}

static lattice_status validate(const lattice_scheduler_job *job, lattice_error *error)
{
    if (job->max_nodes && job->max_nodes < job->min_nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give the smaller number first.",
                             "the job asks for at least %u nodes and at most %u", job->min_nodes,
                             job->max_nodes);
    if (job->priority_class > HIGHEST_CLASS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a class from 0 to 10.",
                             "there is no priority class %u", job->priority_class);
    if (job->flags > KNOWN_FLAGS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the job has an unknown flag");
    if (job->flags & LATTICE_SCHEDULER_JOB_TIGHT && job->flags & LATTICE_SCHEDULER_JOB_ANY_GROUPS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Choose one of the two.",
                             "the job asks both for the fewest groups and for any groups");
    for (size_t i = 0; i < ARRAY_LENGTH(job->own_factors); i++) {
        if (!(job->own_factors[i] >= 0 && job->own_factors[i] <= 1))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Use a number from 0 to 1.",
                                 "the factor %s is %g", lattice_factor_name(LATTICE_FACTOR_OWN + i),
                                 job->own_factors[i]);
    }
    return LATTICE_OK;
}

lattice_status lattice__request_read(const lattice_scheduler_job *given,
                                     struct lattice__arena *arena, lattice_scheduler_job *request,
                                     lattice_error *error)
{
    TRY(lattice__options_copy(request, sizeof(*request), given, error));
    TRY(validate(request, error));

    request->gpu_type = lattice__name_copy(arena, request->gpu_type);
    request->booking = lattice__name_copy(arena, request->booking);
    request->features = lattice__names_copy_sorted(arena, request->features);
    request->required_nodes = lattice__names_copy_sorted(arena, request->required_nodes);
    request->excluded_nodes = lattice__names_copy_sorted(arena, request->excluded_nodes);
    request->avoided_nodes = copy_in_order(arena, request->avoided_nodes);
    if (arena->failed)
        return lattice__fail_nomem(error);

    uint32_t required = (uint32_t)lattice__names_count(request->required_nodes);
    request->min_nodes = GREATER(request->min_nodes, GREATER(required, 1));
    request->max_nodes = GREATER(request->max_nodes, request->min_nodes);
    if (request->flags & LATTICE_SCHEDULER_JOB_ELASTIC)
        request->max_nodes = request->min_nodes;
    request->tenant = name_or_default(request->tenant);
    request->user = name_or_default(request->user);
    request->vcluster = name_or_default(request->vcluster);
    return LATTICE_OK;
}

/* Not tolower(), whose answer depends on the locale. */
static int fold_case(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool has_gpu_type(const lattice_scheduler_node *node, const char *type, size_t size)
{
    if (!node->gpu_type || strlen(node->gpu_type) != size)
        return false;
    for (size_t i = 0; i < size; i++) {
        if (fold_case(node->gpu_type[i]) != fold_case(type[i]))
            return false;
    }
    return true;
}

static bool has_feature(const lattice_scheduler_node *node, const char *name, size_t size)
{
    for (const char *const *feature = node->features; feature && *feature; feature++) {
        if (strncmp(*feature, name, size) == 0 && !(*feature)[size])
            return true;
    }
    return has_gpu_type(node, name, size);
}

static bool has_any_of(const lattice_scheduler_node *node, const char *alternatives)
{
    for (const char *name = alternatives;; name++) {
        size_t size = strcspn(name, "|");
        if (has_feature(node, name, size))
            return true;
        name += size;
        if (!*name)
            return false;
    }
}

bool lattice__request_is_met_by(const lattice_scheduler_job *request,
                                const lattice_scheduler_node *node)
{
    if (node->cpus < request->cpus || node->gpu_count < request->gpus ||
        memory_for(request, node) < request->memory_bytes ||
        node->scratch_bytes < request->scratch_bytes)
        return false;
    if (request->flags & LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY &&
        !(node->flags & LATTICE_SCHEDULER_NODE_UNIFIED_MEMORY))
        return false;
    if (request->gpu_type && !has_gpu_type(node, request->gpu_type, strlen(request->gpu_type)))
        return false;
    for (const char *const *item = request->features; item && *item; item++) {
        if (!has_any_of(node, *item))
            return false;
    }
    return true;
}
