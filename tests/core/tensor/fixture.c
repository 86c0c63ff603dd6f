#include "fixture.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

double float16_value(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp(fraction, -24)
                                       : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

/* Rounds toward 0. */
static uint16_t float16_bits(double value)
{
    if (isnan(value))
        return 0x7e00;
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    if (isinf(value))
        return sign | 0x7c00;
    double magnitude = fmin(fabs(value), 65504);
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    return sign | (((exponent + 14) << 10) + (int)ldexp(magnitude, 10 - exponent));
}

static double store(double value, lattice_dtype dtype, char *to)
{
    float single = (float)(isfinite(value) ? fmax(fmin(value, FLT_MAX), -FLT_MAX) : value);
    if (dtype == LATTICE_DTYPE_FLOAT64) {
        memcpy(to, &value, sizeof(value));
    } else if (dtype == LATTICE_DTYPE_FLOAT32) {
        memcpy(to, &single, sizeof(single));
    } else if (dtype == LATTICE_DTYPE_FLOAT16) {
        uint16_t half = float16_bits(value);
        memcpy(to, &half, sizeof(half));
        return float16_value(half);
    } else {
        uint32_t bits;
        memcpy(&bits, &single, sizeof(bits));
        uint16_t half = bits >> 16;
        memcpy(to, &half, sizeof(half));
        bits &= 0xffff0000;
        memcpy(&single, &bits, sizeof(bits));
    }
    return single;
}

lattice_tensor make_tensor(double *values, size_t count, lattice_dtype dtype, size_t misalignment)
{
    size_t size = dtype == LATTICE_DTYPE_FLOAT64 ? 8 : dtype == LATTICE_DTYPE_FLOAT32 ? 4 : 2;
    char *memory = malloc(misalignment + count * size);
    ck_assert_ptr_nonnull(memory);
    for (size_t i = 0; i < count; i++)
        values[i] = store(values[i], dtype, memory + misalignment + i * size);
    return (lattice_tensor){
        .size = sizeof(lattice_tensor),
        .data = memory + misalignment,
        .columns = count,
        .dtype = dtype,
    };
}

void free_tensor(const lattice_tensor *tensor, size_t misalignment)
{
    free((char *)tensor->data - misalignment);
}
