#include <math.h>

#include "base/error.h"
#include "core/tensor/block.h"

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

    lattice_tensor_magnitude all = { .count = rows * columns };
    double squares = 0;
    for (size_t row = 0; row < rows; row++) {
        for (size_t start = 0; start < columns; start += BLOCK_LENGTH) {
            struct block block = lattice__tensor_read(&reader, row, start, columns);
            all.nan_count += block.bounds.nan_count;
            all.inf_count += block.bounds.positive_inf_count + block.bounds.negative_inf_count;
            if (!block.finite_count)
                continue;
            struct moments moments = lattice__block_moments(&reader, &block);
            squares += moments.squares + moments.count * moments.mean * moments.mean;
            double max_abs = GREATER(-block.bounds.min, block.bounds.max);
            all.max_abs = GREATER(max_abs, all.max_abs);
        }
    }
    all.norm = sqrt(squares);
    *out = all;
    return LATTICE_OK;
}
