/* How many nodes a job asks for, and which. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/slurm/option.h"

static bool scan_node_count(const char **cursor, uint32_t *count)
{
    uint64_t number;
    if (!lattice__text_scan_number(cursor, &number))
        return false;
    int suffix = tolower((unsigned char)**cursor);
    int shift = suffix == 'k' ? 10 : suffix == 'm' ? 20 : 0;
    *cursor += shift != 0;
    *count = (uint32_t)(number << shift);
    return number >= 1 && number <= (uint64_t)INT32_MAX >> shift;
}

lattice_status lattice__take_nodes(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    static const char hint[] = "Give 1 or more, or a range such as 2-4.";
    const char *at = given->value;
    uint32_t least = 0;
    bool is_read = scan_node_count(&at, &least);
    uint32_t most = least;
    if (is_read && *at == '-') {
        at++;
        is_read = scan_node_count(&at, &most);
    }
    if (!is_read || *at)
        return lattice__refuse_value(given, "is not a node count", hint, error);
    if (most < least)
        return lattice__refuse_value(given, "has its maximum below its minimum", hint, error);
    draft->spec.nodes = least;
    draft->spec.max_nodes = most;
    return LATTICE_OK;
}

lattice_status lattice__take_hosts(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    if (strchr(given->value, '/'))
        return lattice__refuse_value(given, "is a file, not a host list",
                                     "On the command line, write \"$(cat FILE)\".", error);
    size_t count;
    TRY(lattice_hostlist_count(given->value, &count, error));
    return lattice__take_text(draft, given, error);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Counts the distinct nodes of --nodelist, none of which may be excluded. */
static lattice_status count_required(const lattice_job_spec *spec, uint32_t *distinct,
                                     lattice_error *error)
{
    OWNED(lattice_free) char **required = NULL;
    OWNED(lattice_free) char **excluded = NULL;
    size_t required_count, excluded_count;
    TRY(lattice_hostlist_expand(spec->nodelist, &required, &required_count, error));
    TRY(lattice_hostlist_expand(spec->exclude ? spec->exclude : "", &excluded, &excluded_count,
                                error));

    qsort(required, required_count, sizeof(*required), compare_names);
    for (size_t i = 0; i < excluded_count; i++) {
        if (bsearch(&excluded[i], required, required_count, sizeof(*required), compare_names))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Take it out of one of them.",
                                 "node %.80s is in both --nodelist and --exclude", excluded[i]);
    }
    for (size_t i = 0; i < required_count; i++)
        *distinct += i == 0 || strcmp(required[i - 1], required[i]) != 0;
    return LATTICE_OK;
}

lattice_status lattice__settle_nodes(struct lattice__draft *draft, lattice_error *error)
{
    lattice_job_spec *spec = &draft->spec;
    if (spec->max_nodes && spec->max_nodes < spec->nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Raise --max-nodes, or lower --min-nodes.",
                             "the job asks for at least %" PRIu32 " nodes, and at most %" PRIu32,
                             spec->nodes, spec->max_nodes);
    uint32_t required = 0;
    if (spec->nodelist)
        TRY(count_required(spec, &required, error));
    bool has_few_nodes = spec->max_nodes && spec->max_nodes < required;
    if (has_few_nodes || (spec->tasks && spec->tasks < required))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "A job gets every node of --nodelist. To choose among nodes, use "
                             "--exclude or --constraint.",
                             "--nodelist names %" PRIu32 " nodes, but --%s allows only %" PRIu32,
                             required, has_few_nodes ? "nodes" : "ntasks",
                             has_few_nodes ? spec->max_nodes : spec->tasks);
    /* Without a count, the server adds nodes to the named ones until the tasks fit. */
    if (spec->nodes || !spec->tasks)
        spec->nodes = GREATER(spec->nodes, required);

    if (spec->tasks) {
        if (spec->tasks < spec->nodes)
            lattice__warn(draft, NULL,
                          "--ntasks=%" PRIu32 " cannot fill %" PRIu32
                          " nodes: the job gets %" PRIu32,
                          spec->tasks, spec->nodes, spec->tasks);
        spec->nodes = LESSER(spec->nodes, spec->tasks);
        spec->max_nodes = LESSER(spec->max_nodes, spec->tasks);
    }
    if (spec->max_nodes == spec->nodes && !(spec->flags & LATTICE_JOB_REACTIVE))
        spec->max_nodes = 0;
    return LATTICE_OK;
}
