#include "core/tensor/block.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"

lattice_simd lattice_simd_best(void)
{
#ifdef __x86_64__
    /* The compiler's runtime asks the processor once, which takes long in a virtual machine. Every
     * processor with these two has F16C, which not every compiler can ask about. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return LATTICE_SIMD_PORTABLE;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return LATTICE_SIMD_AVX512;
    return LATTICE_SIMD_AVX2;
#else
    return LATTICE_SIMD_PORTABLE;
#endif
}

static const struct kernels *const paths[] = {
    [LATTICE_SIMD_PORTABLE] = &lattice__portable_kernels,
#ifdef __x86_64__
    [LATTICE_SIMD_AVX2] = &lattice__avx2_kernels,
    [LATTICE_SIMD_AVX512] = &lattice__avx512_kernels,
#endif
};

static lattice_status choose_kernels(struct tensor_reader *reader, lattice_error *error)
{
    lattice_simd wanted = reader->tensor.simd, best = lattice_simd_best();
    if ((unsigned)wanted > LATTICE_SIMD_AVX512)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a lattice_simd.",
                             "%d is no instruction set", (int)wanted);
    if (wanted > best)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Leave the choice to the library.",
                             "this processor lacks %s",
                             wanted == LATTICE_SIMD_AVX2 ? "AVX2" : "AVX-512");
    reader->kernels = paths[wanted ? wanted : best];
    return LATTICE_OK;
}

lattice_status lattice__tensor_open(struct tensor_reader *reader, const lattice_tensor *tensor,
                                    lattice_error *error)
{
    lattice_tensor *copy = &reader->tensor;
    if (!tensor)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "tensor is NULL");
    TRY(lattice__options_copy(copy, sizeof(*copy), tensor, error));
    reader->expects_gaps = false;
    copy->rows = copy->rows ? copy->rows : 1;
    copy->row_stride = copy->row_stride ? copy->row_stride : copy->columns;

    if (copy->dtype < LATTICE_DTYPE_FLOAT32 || copy->dtype > LATTICE_DTYPE_FLOAT64)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set dtype to a lattice_dtype.",
                             "%d is no type of value", (int)copy->dtype);
    if (copy->columns && !copy->data)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the tensor's data is NULL");
    if (copy->row_stride < copy->columns)
        return lattice__fail(error, LATTICE_ERR_INVALID, "A stride counts values, not bytes.",
                             "rows of %zu values cannot be %zu apart", copy->columns,
                             copy->row_stride);
    if (copy->row_stride > PTRDIFF_MAX / value_size(copy->dtype) / copy->rows)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Check its shape.",
                             "%zu rows that are %zu values apart cannot fit in memory", copy->rows,
                             copy->row_stride);
    return choose_kernels(reader, error);
}

static void narrow_float64(const char *bytes, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, bytes + i * sizeof(value), sizeof(value));
        if (fabs(value) > FLT_MAX && isfinite(value))
            value = value < 0 ? -FLT_MAX : FLT_MAX;
        out[i] = (float)value;
    }
}

static void widen_halves(struct tensor_reader *reader, const char *bytes, size_t count)
{
    void (*widen)(const void *, size_t, float *) = reader->tensor.dtype == LATTICE_DTYPE_FLOAT16
                                                       ? reader->kernels->widen_float16
                                                       : reader->kernels->widen_bfloat16;
    size_t whole = count - count % BLOCK_STEP;
    widen(bytes, whole, reader->scratch);
    if (whole < count) {
        uint16_t rest[BLOCK_STEP] = { 0 };
        memcpy(rest, bytes + whole * 2, (count - whole) * 2);
        widen(rest, BLOCK_STEP, reader->scratch + whole);
    }
}

static struct floats to_floats(struct tensor_reader *reader, const char *bytes, size_t count)
{
    size_t length = (count + BLOCK_STEP - 1) / BLOCK_STEP * BLOCK_STEP;
    if (reader->tensor.dtype == LATTICE_DTYPE_FLOAT64)
        narrow_float64(bytes, count, reader->scratch);
    else if (reader->tensor.dtype != LATTICE_DTYPE_FLOAT32)
        widen_halves(reader, bytes, count);
    else if (length == count && (uintptr_t)bytes % sizeof(float) == 0)
        return (struct floats){ .values = (const float *)bytes, .length = length };
    else
        memcpy(reader->scratch, bytes, count * sizeof(float));

    for (size_t i = count; i < length; i++)
        reader->scratch[i] = NAN;
    return (
        struct floats){ .values = reader->scratch, .length = length, .has_gaps = length > count };
}

struct floats lattice__tensor_load(struct tensor_reader *reader, size_t row, size_t start,
                                   size_t end)
{
    const lattice_tensor *tensor = &reader->tensor;
    size_t count = LESSER(end - start, (size_t)BLOCK_LENGTH), size = value_size(tensor->dtype);
    const char *bytes = (const char *)tensor->data + (row * tensor->row_stride + start) * size;
    struct floats floats = to_floats(reader, bytes, count);
    floats.upcoming = (uintptr_t)bytes + count * size;
    return floats;
}

struct block lattice__tensor_read(struct tensor_reader *reader, size_t row, size_t start,
                                  size_t end)
{
    struct block block = {
        .floats = lattice__tensor_load(reader, row, start, end),
        .count = LESSER(end - start, (size_t)BLOCK_LENGTH),
    };
    block.floats.has_gaps |= reader->expects_gaps;
    block.bounds = reader->kernels->bound(&block.floats);
    if (!block.floats.has_gaps && !isfinite(block.bounds.rough_mean)) {
        block.floats.has_gaps = true;
        block.bounds = reader->kernels->bound(&block.floats);
    }
    block.bounds.nan_count -= block.floats.length - block.count;
    block.finite_count = block.count - block.bounds.nan_count - block.bounds.positive_inf_count -
                         block.bounds.negative_inf_count;
    reader->expects_gaps = block.finite_count < block.count;
    block.floats.has_gaps = block.finite_count < block.floats.length;
    return block;
}

/* A power of two that brings `magnitude` near 1, where squares neither overflow nor vanish. */
static float scale_for(float magnitude)
{
    return magnitude > 0x1p50F    ? 0x1p-80F
           : magnitude > 0x1p-30F ? 1
           : magnitude > 0x1p-80F ? 0x1p60F
                                  : 0x1p120F;
}

struct moments lattice__block_moments(const struct tensor_reader *reader, const struct block *block)
{
    const struct bounds *bounds = &block->bounds;
    double count = (double)block->finite_count;
    if (bounds->min == bounds->max)
        return (struct moments){ count, bounds->min, 0 };

    /* Distances from near the mean keep their digits, however large the mean is. */
    float centre = LESSER(GREATER(bounds->rough_mean, bounds->min), bounds->max);
    float scale = scale_for(GREATER(-bounds->min, bounds->max));
    struct sums sums = reader->kernels->sum_deviations(&block->floats, scale, centre * scale);
    double shift = sums.first / count, unit = 1.0 / scale;
    double squares = sums.second - shift * sums.first;
    return (struct moments){ count, centre + shift * unit, GREATER(squares, 0) * unit * unit };
}
