#include <math.h>

#include "base/error.h"
#include "core/tensor/block.h"

struct totals {
    lattice_tensor_magnitude magnitude;
    double squares;
};

static void add_squares(struct totals *totals, double squares, double max_abs)
{
    totals->squares += squares;
    totals->magnitude.max_abs = GREATER(max_abs, totals->magnitude.max_abs);
}

static void add_block(struct totals *totals, struct tensor_reader *reader, size_t row, size_t start,
                      size_t end)
{
    /* One loop keeps up with memory, and serves unless a square is lost or is not finite. */
    struct floats floats = lattice__tensor_load(reader, row, start, end);
    struct squares quick = reader->kernels->sum_squares(&floats);
    if (isfinite(quick.sum) && quick.max_abs > 0x1p-40F) {
        add_squares(totals, quick.sum, quick.max_abs);
        return;
    }

    struct block block = lattice__tensor_read(reader, row, start, end);
    totals->magnitude.nan_count += block.bounds.nan_count;
    totals->magnitude.inf_count +=
        block.bounds.positive_inf_count + block.bounds.negative_inf_count;
    if (block.finite_count) {
        struct moments moments = lattice__block_moments(reader, &block);
        add_squares(totals, moments.squares + moments.count * moments.mean * moments.mean,
                    GREATER(-block.bounds.min, block.bounds.max));
    }
}

lattice_status lattice_tensor_measure(const lattice_tensor *tensor, lattice_tensor_magnitude *out,
                                      lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    struct tensor_reader reader;
    TRY(lattice__tensor_open(&reader, tensor, error));
    size_t rows = reader.tensor.rows, columns = reader.tensor.columns;
    if (reader.tensor.row_stride == columns) {
        columns *= rows;
        rows = 1;
    }

    struct totals totals = { .magnitude.count = rows * columns };
    for (size_t row = 0; row < rows; row++) {
        for (size_t start = 0; start < columns; start += BLOCK_LENGTH)
            add_block(&totals, &reader, row, start, columns);
    }
    *out = totals.magnitude;
    out->norm = sqrt(totals.squares);
    return LATTICE_OK;
}
