/* Whether the cluster has nodes for a job, and if not, why. This looks at each kind of hardware
 * once, and needs no layout. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/sched/model.h"

enum {
    PHRASE_SIZE = 160,
    MIB = 1024 * 1024,
};

struct survey {
    lattice_scheduler_match match;
    size_t excluded_count; /* Of nodes that would match otherwise. */
    uint64_t most_scratch_bytes;
};

size_t lattice__sched_count_excluded(const lattice_scheduler *scheduler,
                                     const lattice_scheduler_job *request,
                                     const struct hardware *hardware)
{
    size_t count = 0;
    for (const char *const *name = request->excluded_nodes; name && *name; name++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *name);
        count += node && node->hardware == hardware;
    }
    return count;
}

static struct survey survey_nodes(const lattice_scheduler *scheduler,
                                  const lattice_scheduler_job *request)
{
    struct survey survey = { 0 };
    LIST_FOR_EACH (hardware, &scheduler->hardware_list, struct hardware, link) {
        const lattice_scheduler_node *node = &hardware->description;
        if (!lattice__request_is_met_by(request, node))
            continue;
        size_t excluded = lattice__sched_count_excluded(scheduler, request, hardware);
        survey.excluded_count += excluded;
        if (excluded == hardware->node_count)
            continue;
        survey.match.nodes += hardware->node_count - excluded;
        survey.match.most_cpus = GREATER(survey.match.most_cpus, node->cpus);
        survey.match.most_gpus = GREATER(survey.match.most_gpus, node->gpu_count);
        survey.match.most_memory_bytes =
            GREATER(survey.match.most_memory_bytes, memory_for(request, node));
        survey.most_scratch_bytes = GREATER(survey.most_scratch_bytes, node->scratch_bytes);
    }
    return survey;
}

/* Such as "4 GPUs of type h100, 64 CPUs, feature nvme". */
struct phrase {
    char text[PHRASE_SIZE];
};

static void PRINTF_LIKE(2, 3) extend(struct phrase *phrase, const char *format, ...)
{
    size_t used = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(phrase->text + used, PHRASE_SIZE - used, format, arguments);
    va_end(arguments);
}

static const char *comma(const struct phrase *phrase)
{
    return phrase->text[0] ? ", " : "";
}

static struct phrase describe_constraints(const lattice_scheduler_job *request)
{
    struct phrase phrase = { "" };
    if (request->gpus)
        extend(&phrase, "%u GPU%s", request->gpus, plural(request->gpus));
    if (request->gpu_type)
        extend(&phrase, "%s of type %s", request->gpus ? "" : "GPUs", request->gpu_type);
    if (request->cpus)
        extend(&phrase, "%s%u CPU%s", comma(&phrase), request->cpus, plural(request->cpus));
    if (request->memory_bytes)
        extend(&phrase, "%s%" PRIu64 " MiB of memory", comma(&phrase),
               (request->memory_bytes - 1) / MIB + 1);
    if (request->scratch_bytes)
        extend(&phrase, "%s%" PRIu64 " MiB of scratch space", comma(&phrase),
               (request->scratch_bytes - 1) / MIB + 1);
    if (request->flags & LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY)
        extend(&phrase, "%sunified memory", comma(&phrase));
    for (const char *const *feature = request->features; feature && *feature; feature++)
        extend(&phrase, "%sfeature %s", comma(&phrase), *feature);
    return phrase;
}

static void suggest(const struct lattice__spelling *spelling, lattice_error *error)
{
    if (spelling->nearest)
        lattice__error_set_hint(error, "Did you mean %s?", spelling->nearest);
}

static lattice_status refuse_unknown_node(const lattice_scheduler *scheduler, const char *name,
                                          lattice_error *error)
{
    lattice__describe(error, LATTICE_ERR_INVALID, "Check the name against the list of nodes.",
                      "the job requires node %s, which does not exist", name);
    struct lattice__spelling spelling = { .word = name };
    LIST_FOR_EACH (node, &scheduler->node_list, struct node, link)
        lattice__spelling_offer(&spelling, node->name);
    suggest(&spelling, error);
    return LATTICE_ERR_INVALID;
}

static lattice_status check_required_nodes(const lattice_scheduler *scheduler,
                                           const lattice_scheduler_job *request,
                                           lattice_error *error)
{
    size_t excluded_count = lattice__names_count(request->excluded_nodes);
    for (const char *const *name = request->required_nodes; name && *name; name++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *name);
        if (!node)
            return refuse_unknown_node(scheduler, *name, error);
        if (lattice__names_contain(request->excluded_nodes, excluded_count, *name))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Take it out of one of the lists.",
                                 "the job both requires and excludes node %s", *name);
        if (!lattice__request_is_met_by(request, &node->hardware->description)) {
            struct phrase wanted = describe_constraints(request);
            return lattice__fail(error, LATTICE_ERR_INVALID, "Ask for less, or for another node.",
                                 "the job requires node %s, which does not have %s", *name,
                                 wanted.text);
        }
    }
    return LATTICE_OK;
}

/* Fails if no node at all meets `part`, which is one of a job's constraints. */
static lattice_status check_part(const lattice_scheduler *scheduler,
                                 const lattice_scheduler_job *part, lattice_error *error)
{
    if (survey_nodes(scheduler, part).match.nodes > 0)
        return LATTICE_OK;
    struct phrase wanted = describe_constraints(part);
    lattice__describe(error, LATTICE_ERR_INVALID, "The list of nodes shows what each one has.",
                      "no node has %s", wanted.text);

    struct survey all = survey_nodes(scheduler, &(lattice_scheduler_job){ .flags = part->flags });
    lattice_scheduler_job with_cxl = *part;
    with_cxl.flags |= LATTICE_SCHEDULER_JOB_CXL_MEMORY;
    if (part->cpus || part->gpus) {
        lattice__error_set_hint(error, "The most that a node has is %u.",
                                part->cpus ? all.match.most_cpus : all.match.most_gpus);
    } else if (survey_nodes(scheduler, &with_cxl).match.nodes > 0) {
        lattice__error_set_hint(error, "Some would, if the job allowed CXL memory.");
    } else if (part->memory_bytes || part->scratch_bytes) {
        lattice__error_set_hint(
            error, "The most that a node has is %" PRIu64 " MiB.",
            (part->memory_bytes ? all.match.most_memory_bytes : all.most_scratch_bytes) / MIB);
    } else if (part->features || part->gpu_type) {
        struct lattice__spelling spelling = { part->features ? part->features[0] : part->gpu_type };
        LIST_FOR_EACH (hardware, &scheduler->hardware_list, struct hardware, link) {
            const lattice_scheduler_node *node = &hardware->description;
            if (node->gpu_type)
                lattice__spelling_offer(&spelling, node->gpu_type);
            for (const char *const *name = node->features; part->features && name && *name; name++)
                lattice__spelling_offer(&spelling, *name);
        }
        suggest(&spelling, error);
    }
    return LATTICE_ERR_INVALID;
}

static lattice_status check_each_part(const lattice_scheduler *scheduler,
                                      const lattice_scheduler_job *request, lattice_error *error)
{
    const lattice_scheduler_job parts[] = {
        { .gpu_type = request->gpu_type },
        { .gpus = request->gpus },
        { .cpus = request->cpus },
        { .memory_bytes = request->memory_bytes,
          .flags = request->flags & LATTICE_SCHEDULER_JOB_CXL_MEMORY },
        { .scratch_bytes = request->scratch_bytes },
        { .flags = request->flags & LATTICE_SCHEDULER_JOB_UNIFIED_MEMORY },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
        TRY(check_part(scheduler, &parts[i], error));
    for (const char *const *feature = request->features; feature && *feature; feature++) {
        const char *const alone[] = { *feature, NULL };
        TRY(check_part(scheduler, &(lattice_scheduler_job){ .features = alone }, error));
    }
    return LATTICE_OK;
}

static lattice_status check_enough_nodes(const lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *request, lattice_error *error)
{
    uint32_t least = request->min_nodes;
    size_t known = scheduler->nodes.count;
    if (known < least)
        return lattice__fail(
            error, LATTICE_ERR_INVALID, known ? "Ask for fewer nodes." : "Add a node first.",
            "the job needs %u node%s, but the cluster has %zu", least, plural(least), known);
    struct survey survey = survey_nodes(scheduler, request);
    uint32_t found = survey.match.nodes;
    if (found >= least)
        return LATTICE_OK;
    if (found + survey.excluded_count >= least)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Exclude fewer nodes.",
                             "the job needs %u node%s, but its exclusions leave %u", least,
                             plural(least), found);

    TRY(check_each_part(scheduler, request, error));
    struct phrase wanted = describe_constraints(request);
    size_t matching = found + survey.excluded_count;
    if (matching == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Each of them exists, on different nodes.",
                             "no node has all of %s", wanted.text);
    return lattice__fail(error, LATTICE_ERR_INVALID, "Ask for fewer nodes, or for less on each.",
                         "the job needs %u nodes, but only %zu %s %s", least, matching,
                         matching == 1 ? "has" : "have", wanted.text);
}

lattice_status lattice__sched_check_hardware(const lattice_scheduler *scheduler,
                                             const lattice_scheduler_job *request,
                                             lattice_error *error)
{
    TRY(check_required_nodes(scheduler, request, error));
    return check_enough_nodes(scheduler, request, error);
}

lattice_status lattice_scheduler_match_nodes(const lattice_scheduler *scheduler,
                                             const lattice_scheduler_job *job,
                                             lattice_scheduler_match *match, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    lattice_scheduler_job request;
    TRY(lattice__request_read(job, &arena, &request, error));
    *match = survey_nodes(scheduler, &request).match;
    return LATTICE_OK;
}
