/* The compiler turns these vectors into whatever the architecture has, or into scalars. */
#include "base/macros.h"

#define TARGET
#define LANES 4
#include "core/tensor/kernel_loops.h"

INLINE vfloat choose(vint mask, vfloat a, vfloat b)
{
    return (vfloat)((mask & (vint)a) | (~mask & (vint)b));
}

INLINE vfloat lesser(vfloat a, vfloat b)
{
    return choose(a < b, a, b);
}

INLINE vfloat greater(vfloat a, vfloat b)
{
    return choose(a > b, a, b);
}

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c)
{
    return a * b + c;
}

INLINE float total(vfloat x)
{
    return (x[0] + x[1]) + (x[2] + x[3]);
}

INLINE float greatest(vfloat x)
{
    return GREATER(GREATER(x[0], x[1]), GREATER(x[2], x[3]));
}

INLINE vfloat from_float16(vhalf halves)
{
    enum {
        LEAST_NORMAL = 0x400,
        LEAST_NOT_FINITE = 0x7c00,
        EXPONENT_GAP = (127 - 15) << 23
    };
    vbits bits = widen(halves);
    vint magnitude = (vint)bits & 0x7fff;
    vint normal = (magnitude << 13) + EXPONENT_GAP;
    normal += (magnitude >= LEAST_NOT_FINITE) & EXPONENT_GAP;
    vfloat denormal = __builtin_convertvector(magnitude, vfloat) * 0x1p-24F;
    vfloat value = choose(magnitude < LEAST_NORMAL, denormal, (vfloat)normal);
    return (vfloat)((vbits)value | (bits & 0x8000) << 16);
}

INLINE vbits widen(vhalf halves)
{
    return __builtin_convertvector(halves, vbits);
}

INLINE vbits to_whole(vfloat x)
{
    return (vbits) __builtin_convertvector(only(x > 0, x), vint);
}

INLINE vbytes to_bytes(vfloat a, vfloat b, vfloat c, vfloat d)
{
    return (vbytes)(to_whole(a) | to_whole(b) << 8 | to_whole(c) << 16 | to_whole(d) << 24);
}

const struct kernels lattice__portable_kernels = { KERNEL_LOOPS };
