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

INLINE vfloat from_float16(vhalf halves)
{
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE vbits widen(vhalf halves)
{
    return (vbits)_mm512_cvtepu16_epi32((__m256i)halves);
}

INLINE vhalf narrow(vint numbers)
{
    return (vhalf)_mm512_cvtepi32_epi16((__m512i)numbers);
}

const struct kernels lattice__avx512_kernels = { KERNEL_LOOPS };
