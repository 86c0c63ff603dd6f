#include <math.h>

#include "base/error.h"
#include "core/tensor/block.h"
#include "core/tensor/histogram.h"

/* What is known of a row so far. */
struct row_totals {
    lattice_logit_summary summary;
    struct moments moments;
    struct sums exponentials; /* Relative to summary.max. */
    size_t max_block_start;
};

static void add_moments(struct moments *all, struct moments part)
{
    double distance = part.mean - all->mean;
    double share = part.count / (all->count + part.count);
    all->squares += part.squares + distance * distance * all->count * share;
    all->mean += distance * share;
    all->count += part.count;
}

static void raise_max(struct row_totals *totals, double max)
{
    struct sums *sums = &totals->exponentials;
    if (sums->first > 0) {
        double fall = totals->summary.max - max, factor = exp(fall);
        sums->second = (sums->second + fall * sums->first) * factor;
        sums->first *= factor;
    }
    totals->summary.max = max;
}

static void add_finite_values(struct row_totals *totals, const struct tensor_reader *reader,
                              const struct block *block, size_t start, struct histogram *histogram)
{
    totals->summary.min = LESSER(totals->summary.min, block->bounds.min);
    if (block->bounds.max > totals->summary.max) {
        raise_max(totals, block->bounds.max);
        totals->max_block_start = start;
    }
    add_moments(&totals->moments, lattice__block_moments(reader, block));
    struct side_count side =
        histogram ? lattice__histogram_add(histogram, block) : (struct side_count){ 0 };
    struct sums sums =
        reader->kernels->sum_exponentials(&block->floats, (float)totals->summary.max, side);
    totals->exponentials.first += sums.first;
    totals->exponentials.second += sums.second;
}

static int64_t find_argmax(struct tensor_reader *reader, size_t row, size_t start, float max)
{
    size_t columns = reader->tensor.columns, last = LESSER(columns - start, BLOCK_LENGTH) - 1;
    const float *values = lattice__tensor_load(reader, row, start, columns).values;
    size_t i = 0;
    /* The bound matters only if another thread writes to the tensor. */
    while (i < last && values[i] != max)
        i++;
    return (int64_t)(start + i);
}

static lattice_logit_summary conclude(const struct row_totals *totals, struct tensor_reader *reader,
                                      size_t row)
{
    lattice_logit_summary summary = totals->summary;
    if (totals->moments.count == 0) {
        summary.argmax = -1;
        summary.min = summary.max = summary.mean = summary.variance = NAN;
        summary.log_sum_exp = summary.entropy = summary.top_probability = NAN;
        return summary;
    }
    double partition = totals->exponentials.first, log_partition = log(partition);
    summary.argmax = find_argmax(reader, row, totals->max_block_start, (float)summary.max);
    summary.mean = totals->moments.mean;
    summary.variance = totals->moments.squares / totals->moments.count;
    summary.log_sum_exp = summary.max + log_partition;
    summary.entropy = log_partition - totals->exponentials.second / partition;
    summary.top_probability = 1 / partition;
    return summary;
}

static lattice_logit_summary summarize_row(struct tensor_reader *reader, size_t row,
                                           struct histogram *histogram)
{
    size_t columns = reader->tensor.columns;
    struct row_totals totals = { .summary = {
                                     .count = columns, .min = INFINITY, .max = -INFINITY } };
    for (size_t start = 0; start < columns; start += BLOCK_LENGTH) {
        struct block block = lattice__tensor_read(reader, row, start, columns);
        totals.summary.nan_count += block.bounds.nan_count;
        totals.summary.positive_inf_count += block.bounds.positive_inf_count;
        totals.summary.negative_inf_count += block.bounds.negative_inf_count;
        if (block.finite_count)
            add_finite_values(&totals, reader, &block, start, histogram);
    }
    return conclude(&totals, reader, row);
}

lattice_status lattice_tensor_summarize(const lattice_tensor *tensor,
                                        const lattice_logit_histogram *histogram,
                                        lattice_logit_summary *summaries, lattice_error *error)
{
    if (!summaries)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "summaries is NULL");
    struct tensor_reader reader;
    struct histogram tally;
    TRY(lattice__tensor_open(&reader, tensor, error));
    if (histogram)
        TRY(lattice__histogram_open(&tally, histogram, reader.kernels, error));
    for (size_t row = 0; row < reader.tensor.rows; row++)
        summaries[row] = summarize_row(&reader, row, histogram ? &tally : NULL);
    if (histogram)
        lattice__histogram_close(&tally);
    return LATTICE_OK;
}
