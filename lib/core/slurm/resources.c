/* The memory, GPUs and storage bandwidth that a job asks for. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include <lattice/units.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/json.h"
#include "core/slurm/option.h"

/* A whole number, of megabytes unless a unit follows, rounded up to a megabyte. */
static bool read_slurm_size(const char *text, uint64_t *bytes)
{
    static const char units[] = "KMGT";
    static const uint64_t megabyte = UINT64_C(1) << 20;
    uint64_t number;
    if (!lattice__text_scan_number(&text, &number))
        return false;
    const char *unit = strchr(units, *text ? toupper((unsigned char)*text++) : 'M');
    if (!unit || (*text && strcasecmp(text, "B") != 0))
        return false;
    int shift = 10 * (int)(unit - units + 1);
    if (number > (uint64_t)INT64_MAX >> shift)
        return false;
    *bytes = ((number << shift) + megabyte - 1) / megabyte * megabyte;
    return true;
}

/* A stronger source may choose another kind of memory, except where Slurm forbids that. */
static bool memory_conflicts(const struct lattice__given *earlier,
                             const struct lattice__given *later)
{
    if (!earlier->option || earlier->option->member == later->option->member)
        return false;
    return earlier->place.source == later->place.source ||
           (earlier->place.source == LATTICE__FROM_SBATCH_LINE &&
            later->place.source == LATTICE__FROM_COMMAND_LINE);
}

static lattice_status read_size(const struct lattice__given *given, uint64_t *bytes,
                                lattice_error *error)
{
    if (read_slurm_size(given->value, bytes))
        return LATTICE_OK;
    if (given->dialect == LATTICE_DIALECT_SBATCH)
        return lattice__refuse_value(given, "is not a size",
                                     "Give a whole number and K, M, G or T, as in 1536M.", error);
    TRY(lattice_size_parse(given->value, bytes, error));
    if (isdigit((unsigned char)given->value[strlen(given->value) - 1]))
        return lattice__refuse_value(given, "has no unit", "Write it as 1.5G.", error);
    return LATTICE_OK;
}

lattice_status lattice__take_size(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    return read_size(given, DRAFT_MEMBER(uint64_t, draft, given), error);
}

lattice_status lattice__take_memory(struct lattice__draft *draft,
                                    const struct lattice__given *given, lattice_error *error)
{
    uint64_t bytes = 0;
    TRY(read_size(given, &bytes, error));
    if (memory_conflicts(&draft->memory, given))
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Keep one of --mem, --mem-per-cpu and --mem-per-gpu.",
            "cannot be combined with --%s=%.80s", draft->memory.option->name, draft->memory.value);

    if (draft->memory.option)
        *DRAFT_MEMBER(uint64_t, draft, &draft->memory) = 0;
    *DRAFT_MEMBER(uint64_t, draft, given) = bytes;
    draft->memory = *given;
    draft->spec.flags &= ~(uint64_t)LATTICE_JOB_MEMORY_IS_MINIMUM;
    return LATTICE_OK;
}

lattice_status lattice__take_memory_policy(struct lattice__draft *draft,
                                           const struct lattice__given *given, lattice_error *error)
{
    int policy;
    TRY(lattice__enum_read(PB_TYPE(memory_policy), given->value, &policy, error));
    draft->spec.memory_policy = (uint32_t)policy;
    return LATTICE_OK;
}

/* Slurm's words, with commas between. Those that name NUMA nodes task by task have no match. */
lattice_status lattice__take_mem_bind(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    char *rest = lattice__arena_strdup(&draft->arena, given->value);
    if (!rest)
        return lattice__fail_nomem(error);
    bool is_local = false, prefers = false, is_mapped = false;
    for (const char *word; (word = strsep(&rest, ","));) {
        is_local |= strcasecmp(word, "local") == 0;
        prefers |= strcasecmp(word, "p") == 0 || strcasecmp(word, "prefer") == 0;
        is_mapped |= strcasecmp(word, "rank") == 0 || strpbrk(word, ":=");
    }
    draft->spec.memory_policy = !is_local ? 0
                                : prefers ? LATTICE_JOB_MEMORY_PREFERRED
                                          : LATTICE_JOB_MEMORY_LOCAL;
    if (is_mapped)
        lattice__warn_once(draft, given, "has no effect with ranks, maps or masks",
                           "--memory-policy places the memory of all tasks alike");
    return LATTICE_OK;
}

lattice_status lattice__take_bandwidth(struct lattice__draft *draft,
                                       const struct lattice__given *given, lattice_error *error)
{
    size_t size = strlen(given->value) - (lattice__text_ends_with(given->value, "/s") ? 2 : 0);
    const char *amount = lattice__arena_memdup(&draft->arena, given->value, size);
    if (!amount)
        return lattice__fail_nomem(error);
    TRY(lattice_size_parse(amount, &draft->spec.storage_bandwidth_bytes, error));
    if (draft->spec.storage_bandwidth_bytes && isdigit((unsigned char)amount[size - 1]))
        return lattice__refuse_value(given, "has no unit", "Write it as 500M or 2GB/s.", error);
    return LATTICE_OK;
}

static void choose_gpu_type(struct lattice__draft *draft, const struct lattice__given *given,
                            enum lattice__gpu_option option, const char *type)
{
    draft->gpu_choices[option] = (struct lattice__gpu_choice){ type, given->place.source };
}

bool lattice__is_label(const char *text, size_t size)
{
    return size > 0 && strcspn(text, " \t&|,*![]()") >= size && lattice__text_is_utf8(text, size);
}

/* Reads "N" or "TYPE:N". */
static lattice_status read_gpus(struct lattice__draft *draft, const struct lattice__given *given,
                                const char *text, enum lattice__gpu_option option, uint32_t *count,
                                lattice_error *error)
{
    const char *colon = strchr(text, ':');
    size_t type_size = colon ? (size_t)(colon - text) : 0;
    uint64_t number;
    if (!lattice__text_to_number(colon ? colon + 1 : text, &number) || number > INT32_MAX ||
        (colon && !lattice__is_label(text, type_size)))
        return lattice__refuse_value(given, "is not a count of one type of GPU",
                                     "Write --gpus-per-node=a100:2, --gpus=8 or --gres=gpu:a100:2.",
                                     error);
    *count = (uint32_t)number;
    choose_gpu_type(draft, given, option,
                    colon && number ? lattice__arena_memdup(&draft->arena, text, type_size) : NULL);
    return LATTICE_OK;
}

lattice_status lattice__take_gpus(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    return read_gpus(draft, given, given->value, LATTICE__GPUS, &draft->spec.gpus, error);
}

lattice_status lattice__take_gpus_per_task(struct lattice__draft *draft,
                                           const struct lattice__given *given, lattice_error *error)
{
    return read_gpus(draft, given, given->value, LATTICE__GPUS_PER_TASK, &draft->spec.gpus_per_task,
                     error);
}

lattice_status lattice__take_gpus_per_node(struct lattice__draft *draft,
                                           const struct lattice__given *given, lattice_error *error)
{
    draft->has_gpus_per_node = true;
    draft->has_gpus_from_gres = false;
    return read_gpus(draft, given, given->value, LATTICE__GPUS_PER_NODE, &draft->spec.gpus_per_node,
                     error);
}

lattice_status lattice__take_gpu_type(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    if (!lattice__is_label(given->value, strlen(given->value)))
        return lattice__refuse_value(given, "is not one type of GPU", "Write it as GH200.", error);
    choose_gpu_type(draft, given, LATTICE__GPU_TYPE, given->value);
    return LATTICE_OK;
}

/* `details` is what follows "gpu": nothing, ":N", ":TYPE" or ":TYPE:N". */
static lattice_status read_gpu_gres(struct lattice__draft *draft,
                                    const struct lattice__given *given, const char *details,
                                    lattice_error *error)
{
    if (draft->has_gpus_from_gres)
        return lattice__refuse_value(given, "asks for GPUs twice",
                                     "A job has one type of GPU: keep one entry.", error);
    const char *gpus = *details ? details + 1 : "1";
    if (!strchr(gpus, ':') && gpus[strspn(gpus, "+-.0123456789")])
        gpus = lattice__arena_format(&draft->arena, "%s:1", gpus);
    if (!gpus)
        return lattice__fail_nomem(error);
    draft->has_gpus_per_node = draft->has_gpus_from_gres = true;
    return read_gpus(draft, given, gpus, LATTICE__GPUS_PER_NODE, &draft->spec.gpus_per_node, error);
}

lattice_status lattice__take_gres(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    /* Each --gres replaces the whole of the one before. */
    if (draft->has_gpus_from_gres) {
        draft->has_gpus_per_node = draft->has_gpus_from_gres = false;
        draft->spec.gpus_per_node = 0;
        choose_gpu_type(draft, given, LATTICE__GPUS_PER_NODE, NULL);
    }
    char *rest = lattice__arena_strdup(&draft->arena, given->value);
    if (!rest)
        return lattice__fail_nomem(error);

    for (const char *entry; (entry = strsep(&rest, ","));) {
        entry += strspn(entry, " ");
        if (lattice__text_starts_with(entry, "gres:") || lattice__text_starts_with(entry, "gres/"))
            entry += strlen("gres:");
        if (strncasecmp(entry, "gpu", 3) == 0 && (!entry[3] || entry[3] == ':'))
            TRY(read_gpu_gres(draft, given, entry + 3, error));
        else if (*entry && strcasecmp(entry, "none") != 0)
            lattice__warn_once(draft, given, "counts only GPUs",
                               "the other resources that it lists are not reserved");
    }
    return LATTICE_OK;
}

lattice_status lattice__settle_gpu_type(struct lattice__draft *draft, lattice_error *error)
{
    struct lattice__gpu_choice best = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(draft->gpu_choices); i++) {
        if (draft->gpu_choices[i].type && draft->gpu_choices[i].source > best.source)
            best = draft->gpu_choices[i];
    }
    for (size_t i = 0; best.type && i < ARRAY_LENGTH(draft->gpu_choices); i++) {
        const struct lattice__gpu_choice *other = &draft->gpu_choices[i];
        if (other->type && other->source == best.source && strcasecmp(other->type, best.type) != 0)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Name one type, or name it once.",
                                 "the job asks for two types of GPU, %.60s and %.60s", best.type,
                                 other->type);
    }
    draft->spec.gpu_type = best.type;
    return LATTICE_OK;
}
