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

INLINE float total(vfloat x)
{
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    return (half[0] + half[1]) + (half[2] + half[3]);
}

INLINE float greatest(vfloat x)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}

INLINE vfloat from_float16(vhalf halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE vbits widen(vhalf halves)
{
    return (vbits)_mm256_cvtepu16_epi32((__m128i)halves);
}

INLINE vbytes to_bytes(vfloat a, vfloat b, vfloat c, vfloat d)
{
    __m256i first = _mm256_packs_epi32(_mm256_cvttps_epi32(a), _mm256_cvttps_epi32(b));
    __m256i second = _mm256_packs_epi32(_mm256_cvttps_epi32(c), _mm256_cvttps_epi32(d));
    return (vbytes)_mm256_packus_epi16(first, second);
}

const struct kernels lattice__avx2_kernels = { KERNEL_LOOPS };
