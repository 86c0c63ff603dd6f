#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define LANES 16
#include "core/tensor/kernel_loops.h"

INLINE vfloat lesser(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
}

INLINE vfloat greater(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE float total(vfloat x)
{
    return _mm512_reduce_add_ps(x);
}

INLINE float greatest(vfloat x)
{
    return _mm512_reduce_max_ps(x);
}

INLINE vfloat from_float16(vhalf halves)
{
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE vbits widen(vhalf halves)
{
    return (vbits)_mm512_cvtepu16_epi32((__m256i)halves);
}

INLINE vbytes to_bytes(vfloat a, vfloat b, vfloat c, vfloat d)
{
    __m512i first = _mm512_packs_epi32(_mm512_cvttps_epi32(a), _mm512_cvttps_epi32(b));
    __m512i second = _mm512_packs_epi32(_mm512_cvttps_epi32(c), _mm512_cvttps_epi32(d));
    return (vbytes)_mm512_packus_epi16(first, second);
}

const struct kernels lattice__avx512_kernels = { KERNEL_LOOPS };
