/* --constraint: the features that each node must have. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

/* Returns "a" or "a|b" without its parentheses, or NULL for anything else. Slurm reads a&b|c from
 * left to right and most people do not, so alternatives beside other terms need parentheses. */
static char *read_term(char *term, bool is_alone)
{
    size_t size = strlen(term);
    bool is_grouped = term[0] == '(' && term[size - 1] == ')';
    if (is_grouped) {
        term[size - 1] = '\0';
        term++;
    }
    if (!is_grouped && !is_alone && strchr(term, '|'))
        return NULL;
    for (const char *feature = term;; feature += size + 1) {
        size = strcspn(feature, "|");
        if (!lattice__is_label(feature, size))
            return NULL;
        if (!feature[size])
            return term;
    }
}

/* In the lattice dialect, a term can stand for another option. */
static const struct stand_in {
    const char *prefix, *option, *unit;
    lattice_job_flag flag;
} stand_ins[] = {
    { "gpu_type:", "gpu-type", "" },
    { "gpu_type=", "gpu-type", "" },
    { "gpu_count=", "gpus-per-node", "" },
    { "memory_gb>=", "mem", "G", LATTICE_JOB_MEMORY_IS_MINIMUM },
    { "memory_gb=", "mem", "G" },
    { "memory_policy:", "memory-policy", "" },
    { "memory_policy=", "memory-policy", "" },
    { "topology=", "topology", "" },
};

/* These terms, in every dialect, are about a node's memory and name no feature. */
static const struct wish {
    const char *term;
    lattice_job_flag flag;
} wishes[] = {
    { "require_unified_memory", LATTICE_JOB_REQUIRE_UNIFIED_MEMORY },
    { "allow_cxl_memory", LATTICE_JOB_ALLOW_CXL_MEMORY },
    { "prefer_same_numa", LATTICE_JOB_PREFER_SAME_NUMA },
    { "prefer_local_memory" },
};

static const struct wish *find_wish(const char *term)
{
    for (size_t i = 0; i < ARRAY_LENGTH(wishes); i++) {
        if (strstr(term, wishes[i].term))
            return &wishes[i];
    }
    return NULL;
}

static lattice_status apply_wish(struct lattice__draft *draft, const struct lattice__given *given,
                                 const struct wish *wish, const char *term, lattice_error *error)
{
    const char *value =
        lattice__text_starts_with(term, wish->term) ? term + strlen(wish->term) : term;
    bool is_on = !*value || strcmp(value, "=true") == 0;
    if (!is_on && strcmp(value, "=false") != 0)
        return lattice__refuse_value(given, "cannot be met as written",
                                     "Write it as a term of its own, as in a&prefer_same_numa.",
                                     error);
    draft->spec.flags &= ~(uint64_t)wish->flag;
    draft->spec.flags |= is_on ? wish->flag : 0;
    if (!wish->flag && is_on && !draft->spec.memory_policy)
        draft->spec.memory_policy = LATTICE_JOB_MEMORY_LOCAL;
    return LATTICE_OK;
}

static const struct stand_in *find_stand_in(const char *term)
{
    for (size_t i = 0; i < ARRAY_LENGTH(stand_ins); i++) {
        if (strstr(term, stand_ins[i].prefix))
            return &stand_ins[i];
    }
    return NULL;
}

static lattice_status apply_stand_in(struct lattice__draft *draft, struct lattice__given given,
                                     const struct stand_in *stand_in, const char *term,
                                     lattice_error *error)
{
    if (!lattice__text_starts_with(term, stand_in->prefix) || strchr(term, '|'))
        return lattice__refuse_value(&given, "cannot be met as written",
                                     "Only features can be alternatives, as in a|b.", error);
    struct lattice__words words = { .place = given.place, .dialect = given.dialect };
    given.option = lattice__option_named(&words, stand_in->option);
    given.value = lattice__arena_format(&draft->arena, "%s%s", term + strlen(stand_in->prefix),
                                        stand_in->unit);
    if (!given.value)
        return lattice__fail_nomem(error);
    TRY(given.option->take(draft, &given, error));
    draft->spec.flags |= stand_in->flag;
    return LATTICE_OK;
}

lattice_status lattice__take_constraint(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    size_t term_count = 1, feature_count = 0;
    for (const char *at = given->value; *at; at++)
        term_count += *at == '&' || *at == ',';
    const char **features = lattice__arena_calloc(&draft->arena, term_count + 1, sizeof(*features));
    char *rest = lattice__arena_strdup(&draft->arena, given->value);
    if (!features || !rest)
        return lattice__fail_nomem(error);

    while (rest && *given->value) {
        const char *term = read_term(strsep(&rest, "&,"), term_count == 1);
        if (!term)
            return lattice__refuse_value(
                given, "cannot be met as written",
                "Write a&b, a|b or (a|b)&c, without blanks, counts or square brackets.", error);
        const struct stand_in *stand_in =
            given->dialect == LATTICE_DIALECT_LATTICE ? find_stand_in(term) : NULL;
        const struct wish *wish = find_wish(term);
        if (wish)
            TRY(apply_wish(draft, given, wish, term, error));
        else if (stand_in)
            TRY(apply_stand_in(draft, *given, stand_in, term, error));
        else
            features[feature_count++] = term;
    }
    /* A constraint that lists no feature, such as gpu_type:GH200, leaves the earlier ones. */
    if (feature_count || !*given->value)
        draft->spec.features = feature_count ? features : NULL;
    return LATTICE_OK;
}
