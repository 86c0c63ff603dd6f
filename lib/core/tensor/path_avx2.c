#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#include "core/tensor/kernel_loops.h"

INLINE vfloat lesser(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
}

INLINE vfloat greater(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat from_float16(vhalf halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE vbits widen(vhalf halves)
{
    return (vbits)_mm256_cvtepu16_epi32((__m128i)halves);
}

INLINE vhalf narrow(vint numbers)
{
    __m256i all = (__m256i)numbers;
    return (vhalf)_mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
}

const struct kernels lattice__avx2_kernels = { KERNEL_LOOPS };
