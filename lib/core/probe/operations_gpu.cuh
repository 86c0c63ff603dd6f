/* Included by operations.h. Each is PTX, since C's spelling need not give the instruction. */
#define BODY static __device__ __forceinline__
#define TABLE static __device__ const
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
#define FOR_WARPS(warp, block) for (uint32_t warp = 0; warp < 1; warp++)
#define FOR_LANES(lane) for (uint32_t lane = 0; lane < 1; lane++)

enum {
    WARPS = 1,
    LANES = 1,
    HAS_TENSOR_CORES = 1,
};

BODY uint32_t first_thread_of(uint32_t)
{
    return threadIdx.x;
}

BODY void barrier(void)
{
    __syncthreads();
}

BODY uint32_t observed(struct block, uint32_t, uint32_t result)
{
    return result;
}

BODY uint32_t fused(uint32_t a, uint32_t b, uint32_t c)
{
    return __float_as_uint(__fmaf_rn(__uint_as_float(a), __uint_as_float(b), __uint_as_float(c)));
}

BODY uint64_t fused_double(uint64_t a, uint64_t b, uint64_t c)
{
    return __double_as_longlong(
        __fma_rn(__longlong_as_double(a), __longlong_as_double(b), __longlong_as_double(c)));
}

BODY uint32_t special(uint32_t function, uint32_t x)
{
    uint32_t y;
    switch (function) {
    case SINE:
        asm("sin.approx.ftz.f32 %0, %1;" : "=r"(y) : "r"(x));
        break;
    case COSINE:
        asm("cos.approx.ftz.f32 %0, %1;" : "=r"(y) : "r"(x));
        break;
    case HYPERBOLIC_TANGENT:
        asm("tanh.approx.f32 %0, %1;" : "=r"(y) : "r"(x));
        break;
    case POWER_OF_TWO:
        asm("ex2.approx.ftz.f32 %0, %1;" : "=r"(y) : "r"(x));
        break;
    case LOGARITHM:
        asm("lg2.approx.ftz.f32 %0, %1;" : "=r"(y) : "r"(x));
        break;
    case RECIPROCAL_ROOT:
        asm("rsqrt.approx.ftz.f32 %0, %1;" : "=r"(y) : "r"(x));
        break;
    default:
        asm("rcp.approx.ftz.f32 %0, %1;" : "=r"(y) : "r"(x));
    }
    return y;
}

BODY void multiply_tile(uint32_t a[4][LANES], uint32_t b[2][LANES], uint32_t c[4][LANES])
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c[0][0]), "+r"(c[1][0]), "+r"(c[2][0]), "+r"(c[3][0])
                 : "r"(a[0][0]), "r"(a[1][0]), "r"(a[2][0]), "r"(a[3][0]), "r"(b[0][0]),
                   "r"(b[1][0]));
}
