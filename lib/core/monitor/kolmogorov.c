/* Two-sample Kolmogorov-Smirnov tests: of a pair, and of each of a fleet against the rest. */
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/monitor/samples.h"

/* The most work to spend on exact p-values, as the products of the samples' sizes. */
#define MOST_EXACT_CELLS 2e8
#define MOST_VALUES INT32_MAX

struct observation {
    double value;
    size_t member;
};

struct member {
    int64_t count, passed;
    int64_t gap; /* The statistic, times the sizes of this sample and of the rest. */
    bool is_set_aside;
};

/* Every sample, in one order. */
struct pool {
    struct observation *observations;
    int64_t count;
    struct member *members;
    size_t member_count;
    double *row; /* Room for the exact test. */
};

static void clear_pool_at_exit(struct pool *pool)
{
    lattice_free(pool->observations);
    lattice_free(pool->members);
    lattice_free(pool->row);
}

static int compare_observations(const void *left, const void *right)
{
    const struct observation *a = left, *b = right;
    return (a->value > b->value) - (a->value < b->value);
}

static lattice_status fill_pool(struct pool *pool, const lattice_samples *samples, size_t count,
                                lattice_error *error)
{
    size_t total = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        char name[32];
        lattice__text_format(name, sizeof(name), "sample %zu", i);
        if (samples[i].count > MOST_VALUES - total)
            return lattice__fail(error, LATTICE_ERR_LIMIT, "Compare fewer.",
                                 "the samples have more than %d values", MOST_VALUES);
        TRY(lattice__samples_check(name, samples[i].values, samples[i].count, 1, error));
        total += samples[i].count;
        largest = GREATER(largest, samples[i].count);
    }
    pool->observations = lattice__calloc(total, sizeof(*pool->observations));
    pool->members = lattice__calloc(count, sizeof(*pool->members));
    pool->row = lattice__calloc(largest + 1, sizeof(*pool->row));
    if (!pool->observations || !pool->members || !pool->row)
        return lattice__fail_nomem(error);
    pool->member_count = count;
    for (size_t i = 0; i < count; i++) {
        pool->members[i].count = (int64_t)samples[i].count;
        for (size_t j = 0; j < samples[i].count; j++)
            pool->observations[pool->count++] = (struct observation){ samples[i].values[j], i };
    }
    qsort(pool->observations, total, sizeof(*pool->observations), compare_observations);
    return LATTICE_OK;
}

/* Notes the gaps of the members that have a value in [first, end), with `passed` values behind. */
static void note_gaps(struct pool *pool, int64_t first, int64_t end, int64_t passed)
{
    for (int64_t i = first; i < end; i++) {
        struct member *member = &pool->members[pool->observations[i].member];
        int64_t gap = member->passed * pool->count - passed * member->count;
        member->gap = GREATER(member->gap, gap < 0 ? -gap : gap);
    }
}

/* A member's gap is widest next to one of its own values, so one walk serves all. */
static void measure_gaps(struct pool *pool)
{
    for (size_t i = 0; i < pool->member_count; i++)
        pool->members[i].passed = pool->members[i].gap = 0;
    for (int64_t first = 0, end = 0; first < pool->count; first = end) {
        while (end < pool->count &&
               pool->observations[end].value == pool->observations[first].value)
            end++;
        note_gaps(pool, first, end, first);
        for (int64_t i = first; i < end; i++)
            pool->members[pool->observations[i].member].passed++;
        note_gaps(pool, first, end, end);
    }
}

/* An order of the two samples is a path from (0, 0) to (m, n). row[j] is the share of the paths to
 * (i, j) that have had the gap: a weighted mean of its neighbours, so nothing cancels. */
static double exact_p_value(int64_t m, int64_t n, int64_t gap, double *row)
{
    for (int64_t j = 0; j <= n; j++)
        row[j] = j * m >= gap;
    for (int64_t i = 1, first = 0; i <= m; i++) {
        for (; first <= n && i * n - first * m >= gap; first++)
            row[first] = 1;
        for (int64_t j = GREATER(first, 1); j <= n && j * m - i * n < gap; j++) {
            double share = 1 / (double)(i + j);
            row[j] = (double)i * share * row[j] + (double)j * share * row[j - 1];
        }
    }
    return fmin(row[n], 1);
}

/* Kolmogorov's distribution, which is the limit for large samples. */
static double limiting_p_value(double scaled)
{
    if (scaled < 0.17)
        return 1;
    double sum = 0;
    for (int k = 30; k > 0; k--)
        sum = exp(-2 * k * k * scaled * scaled) - sum;
    return fmin(2 * sum, 1);
}

static double scaled_gap(const struct pool *pool, const struct member *member)
{
    double cells = (double)member->count * (double)(pool->count - member->count);
    return (double)member->gap / sqrt(cells * (double)pool->count);
}

static lattice_ks_result test_member(const struct pool *pool, const struct member *member)
{
    int64_t rest = pool->count - member->count;
    double cells = (double)member->count * (double)rest;
    bool is_affordable = cells * (double)pool->member_count <= MOST_EXACT_CELLS;
    return (lattice_ks_result){
        .statistic = (double)member->gap / cells,
        .p_value = is_affordable ? exact_p_value(rest, member->count, member->gap, pool->row)
                                 : limiting_p_value(scaled_gap(pool, member)),
    };
}

lattice_status lattice_ks_test(const lattice_samples *a, const lattice_samples *b,
                               lattice_ks_result *result, lattice_error *error)
{
    if (!a || !b || !result)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a sample or the result is NULL");
    OWNED(clear_pool) struct pool pool = { 0 };
    TRY(fill_pool(&pool, (lattice_samples[]){ *a, *b }, 2, error));
    measure_gaps(&pool);
    *result = test_member(&pool, &pool.members[0]);
    return LATTICE_OK;
}

static size_t find_furthest(const struct pool *pool)
{
    size_t furthest = 0;
    double widest = -1;
    for (size_t i = 0; i < pool->member_count; i++) {
        const struct member *member = &pool->members[i];
        if (!member->is_set_aside && scaled_gap(pool, member) > widest) {
            widest = scaled_gap(pool, member);
            furthest = i;
        }
    }
    return furthest;
}

static void set_aside(struct pool *pool, size_t member)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < pool->count; i++) {
        if (pool->observations[i].member != member)
            pool->observations[kept++] = pool->observations[i];
    }
    pool->count = kept;
    pool->members[member].is_set_aside = true;
}

static lattice_fleet_result judge(const struct pool *pool, size_t member, lattice_standing standing)
{
    lattice_ks_result test = test_member(pool, &pool->members[member]);
    return (lattice_fleet_result){
        .statistic = test.statistic,
        .p_value = test.p_value,
        .corrected_p_value = fmin(test.p_value * (double)pool->member_count, 1),
        .standing = standing,
    };
}

/* An odd member also pulls "the rest" away from each sound one, so the furthest is set aside before
 * the others are judged. False if that would leave no majority. */
static bool set_odd_ones_aside(struct pool *pool, double significance,
                               lattice_fleet_result *results)
{
    for (size_t odd = 1;; odd++) {
        measure_gaps(pool);
        size_t furthest = find_furthest(pool);
        results[furthest] = judge(pool, furthest, LATTICE_STANDING_ODD);
        if (results[furthest].corrected_p_value > significance)
            return true;
        if (2 * odd >= pool->member_count)
            return false;
        set_aside(pool, furthest);
    }
}

lattice_status lattice_compare_fleet(const lattice_samples *samples, size_t count,
                                     double significance, lattice_fleet_result *results,
                                     lattice_error *error)
{
    if (count < 2)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give at least 2; naming one takes 3.",
                             "the fleet has %zu members", count);
    if (!samples || !results)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "samples or results is NULL");
    if (!(significance > 0 && significance < 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a chance between 0 and 1.",
                             "the significance is %g", significance);
    OWNED(clear_pool) struct pool pool = { 0 };
    TRY(fill_pool(&pool, samples, count, error));

    bool has_majority = set_odd_ones_aside(&pool, significance, results);
    for (size_t i = 0; i < count; i++) {
        if (!pool.members[i].is_set_aside)
            results[i] = judge(&pool, i, LATTICE_STANDING_AGREES);
        if (!has_majority)
            results[i].standing = LATTICE_STANDING_DISPUTED;
    }
    return LATTICE_OK;
}
