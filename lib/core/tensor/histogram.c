#include "core/tensor/histogram.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"

lattice_status lattice__histogram_open(struct histogram *histogram,
                                       const lattice_logit_histogram *given,
                                       const struct kernels *kernels, lattice_error *error)
{
    lattice_logit_histogram copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), given, error));
    size_t bins = copy.bins ? copy.bins : LATTICE_HISTOGRAM_DEFAULT_BINS;
    if (bins > LATTICE_HISTOGRAM_MOST_BINS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use at most 65536.",
                             "a histogram cannot have %zu bins", bins);
    if (!copy.counts)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the histogram's counts are NULL");
    double width = copy.high - copy.low;
    if (!(copy.low >= -FLT_MAX && copy.high <= FLT_MAX && width <= FLT_MAX &&
          width >= (double)bins * FLT_MIN))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give a low end below the high end, both within float32.",
                             "a histogram cannot run from %g to %g", copy.low, copy.high);

    histogram->binning =
        (struct binning){ (float)copy.low, (float)((double)bins / width), (float)(bins - 1) };
    histogram->bins = bins;
    histogram->counts = copy.counts;
    histogram->kernels = kernels;
    histogram->tally_bytes = NULL;
#ifdef __x86_64__
    if (kernels == &lattice__avx512_kernels && __builtin_cpu_supports("avx512vbmi2"))
        histogram->tally_bytes = lattice__tally_avx512;
#endif
    histogram->pending_count = 0;
    memset(&histogram->tally, 0, sizeof(histogram->tally));
    return LATTICE_OK;
}

static void add_to_many_bins(struct histogram *histogram, const struct block *block)
{
    struct binning binning = histogram->binning;
    for (size_t i = 0; i < block->count; i++) {
        float value = block->floats.values[i], distance = value - binning.low;
        float place = distance * binning.bins_per_unit;
        if (isfinite(value))
            histogram->counts[(uint32_t)LESSER(GREATER(place, 0), binning.last_bin)]++;
    }
}

static void tally_pending(struct histogram *histogram)
{
    if (histogram->pending_count)
        histogram->tally_bytes(&histogram->tally, histogram->pending, histogram->pending_count);
    histogram->pending_count = 0;
}

struct side_count lattice__histogram_add(struct histogram *histogram, const struct block *block)
{
    if (histogram->bins > BYTE_VALUES) {
        add_to_many_bins(histogram, block);
        return (struct side_count){ 0 };
    }
    if (histogram->pending_count + block->floats.length > TALLY_LENGTH)
        tally_pending(histogram);
    histogram->kernels->find_bins(&block->floats, &histogram->binning,
                                  histogram->pending + histogram->pending_count);

    /* Taking the gaps out afterwards is quicker. A table may wrap around; the sum is right. */
    size_t gaps = block->floats.length - block->finite_count;
    histogram->tally.tables[0][0] -= gaps - block->bounds.positive_inf_count;
    histogram->tally.tables[0][histogram->bins - 1] -= block->bounds.positive_inf_count;
    if (!histogram->tally_bytes)
        return (struct side_count){ histogram->pending, &histogram->tally };
    histogram->pending_count += block->floats.length;
    return (struct side_count){ 0 };
}

void lattice__histogram_close(struct histogram *histogram)
{
    tally_pending(histogram);
    for (size_t bin = 0; bin < LESSER(histogram->bins, BYTE_VALUES); bin++) {
        uint64_t count = 0;
        for (size_t table = 0; table < TALLY_TABLES; table++)
            count += histogram->tally.tables[table][bin];
        histogram->counts[bin] += count;
    }
}
