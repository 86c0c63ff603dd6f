#include <math.h>

#include "base/error.h"
#include "base/options.h"
#include "core/tensor/block.h"

struct finding {
    lattice_softmax_fault fault;
    int64_t column;
    double value;
};

double lattice_softmax_tolerance(lattice_dtype dtype, size_t columns)
{
    /* The greatest relative error of one rounding, and the absolute one among denormals. */
    static const struct {
        double relative, absolute;
    } roundings[] = {
        [LATTICE_DTYPE_FLOAT32] = { 0x1p-24, 0 },
        [LATTICE_DTYPE_FLOAT16] = { 0x1p-11, 0x1p-25 },
        [LATTICE_DTYPE_BFLOAT16] = { 0x1p-8, 0 },
        [LATTICE_DTYPE_FLOAT64] = { 0x1p-24, 0 },
    };
    if (dtype < LATTICE_DTYPE_FLOAT32 || dtype > LATTICE_DTYPE_FLOAT64)
        return NAN;
    /* A kernel may round the exponential, the sum, its reciprocal and the product. Each addition
     * rounds in float32, in its sum and in ours. */
    double additions = (double)columns + 16;
    return 4 * roundings[dtype].relative + additions * 0x1p-24 +
           (double)columns * roundings[dtype].absolute;
}

static lattice_softmax_fault fault_of(float value, bool is_masked)
{
    return !isfinite(value)          ? LATTICE_SOFTMAX_NOT_FINITE
           : value < 0               ? LATTICE_SOFTMAX_NEGATIVE
           : is_masked && value != 0 ? LATTICE_SOFTMAX_NOT_CAUSAL
                                     : LATTICE_SOFTMAX_SOUND;
}

/* Sums the columns from `start` up to `end`, and keeps their gravest fault in `finding`. */
static double scan(struct tensor_reader *reader, size_t row, size_t start, size_t end,
                   bool is_masked, struct finding *finding)
{
    double sum = 0;
    for (; start < end; start += BLOCK_LENGTH) {
        struct block block = lattice__tensor_read(reader, row, start, end);
        if (block.finite_count == block.count && !fault_of(block.bounds.min, is_masked) &&
            !fault_of(block.bounds.max, is_masked)) {
            sum += lattice__block_moments(reader, &block).mean * (double)block.count;
            continue;
        }
        for (size_t i = 0; i < block.count; i++) {
            lattice_softmax_fault fault = fault_of(block.floats.values[i], is_masked);
            if (fault && (!finding->fault || fault < finding->fault))
                *finding = (struct finding){ fault, (int64_t)(start + i), block.floats.values[i] };
        }
    }
    return sum;
}

static void check_row(struct tensor_reader *reader, size_t row,
                      const lattice_softmax_options *options, lattice_softmax_verdict *verdict)
{
    size_t columns = reader->tensor.columns, queries = options->causal_queries;
    size_t visible = queries ? columns - (queries - 1 - row % queries) : columns;
    struct finding finding = { LATTICE_SOFTMAX_SOUND };
    double sum = scan(reader, row, 0, visible, false, &finding);
    scan(reader, row, visible, columns, true, &finding);

    bool is_excused = sum == 0 && (options->flags & LATTICE_SOFTMAX_ALLOW_ZERO_ROWS);
    if (!finding.fault && !is_excused) {
        verdict->worst_error = GREATER(verdict->worst_error, fabs(sum - 1));
        if (fabs(sum - 1) > verdict->tolerance)
            finding = (struct finding){ LATTICE_SOFTMAX_WRONG_SUM, -1, sum };
    }
    if (finding.fault && verdict->faulty_rows++ == 0) {
        verdict->fault = finding.fault;
        verdict->row = (int64_t)row;
        verdict->column = finding.column;
        verdict->value = finding.value;
    }
}

static lattice_status check_options(const lattice_softmax_options *options,
                                    const lattice_tensor *tensor, lattice_error *error)
{
    size_t queries = options->causal_queries;
    if (!(options->tolerance >= 0) || isinf(options->tolerance))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a small positive number.",
                             "the tolerance cannot be %g", options->tolerance);
    if (options->flags & ~(uint64_t)LATTICE_SOFTMAX_ALLOW_ZERO_ROWS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use lattice_softmax_flag.",
                             "a flag of the softmax check is unknown");
    if (queries > tensor->columns)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Keys are the last dimension.",
                             "causal attention cannot have %zu queries and only %zu keys", queries,
                             tensor->columns);
    if (queries && tensor->rows % queries)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give whole matrices.",
                             "%zu rows are no matrices of %zu queries", tensor->rows, queries);
    return LATTICE_OK;
}

lattice_status lattice_tensor_check_softmax(const lattice_tensor *tensor,
                                            const lattice_softmax_options *options,
                                            lattice_softmax_verdict *out, lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    struct tensor_reader reader;
    lattice_softmax_options copy;
    TRY(lattice__tensor_open(&reader, tensor, error));
    TRY(lattice__options_copy(&copy, sizeof(copy), options, error));
    TRY(check_options(&copy, &reader.tensor, error));

    *out = (lattice_softmax_verdict){ .row = -1, .column = -1, .tolerance = copy.tolerance };
    if (copy.tolerance == 0)
        out->tolerance = lattice_softmax_tolerance(reader.tensor.dtype, reader.tensor.columns);
    for (size_t row = 0; row < reader.tensor.rows; row++)
        check_row(&reader, row, &copy, out);
    return LATTICE_OK;
}
