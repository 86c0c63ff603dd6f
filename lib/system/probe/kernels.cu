/* Each probe's kernel: its body, between two readings of the SM's id. */
#include "core/probe/body_aes.h"
#include "core/probe/body_arithmetic.h"
#include "core/probe/body_storage.h"

BODY uint32_t this_unit(void)
{
    uint32_t id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id) : : "memory");
    return id;
}

/* A memory probe's unit is its slice, wherever it runs. */
BODY struct block begin(struct lattice__launch launch, uint32_t *memory, bool is_slice)
{
    struct lattice__record *record = (struct lattice__record *)launch.records + blockIdx.x;
    if (threadIdx.x == 0)
        record->unit_before = is_slice ? blockIdx.x : this_unit();
    __syncthreads();
    return { launch, record, blockIdx.x, memory, nullptr };
}

BODY void end(struct block block, bool is_slice)
{
    __syncthreads();
    if (threadIdx.x == 0) {
        block.record->unit_after = is_slice ? blockIdx.x : this_unit();
        block.record->nonce = block.launch.nonce;
        block.record->phases_done++;
    }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Four e4m3 numbers whose exponents are not all ones. */
BODY uint32_t finite_bytes(uint32_t random)
{
    return random & ~((random & 0x40404040U) >> 3);
}

#define MULTIPLY_IN_GROUP(shape, tail, a, b, c)                                            \
    asm volatile("{\n"                                                                     \
                 "wgmma.fence.sync.aligned;\n"                                             \
                 "wgmma.mma_async.sync.aligned." shape " {%0, %1, %2, %3}, "               \
                 "{%4, %5, %6, %7}, %8, 1, 1, 1" tail ";\n"                                \
                 "wgmma.commit_group.sync.aligned;\n"                                      \
                 "wgmma.wait_group.sync.aligned 0;\n"                                      \
                 "}"                                                                       \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)                      \
                 : "memory")

/* Hopper's fast matrix products, and all its FP8 ones, use instructions that mma.sync does not
 * reach. Their results go to the vote, so the host needs no model of them. */
BODY void warp_group_body(struct block block)
{
    __shared__ __align__(1024) uint32_t operands[2][MOST_THREADS];
    /* An address, and 128 bytes between core matrices each way, all in units of 16 bytes. */
    uint64_t halves = (__cvta_generic_to_shared(operands[0]) & 0x3ffff) >> 4 | 8ULL << 16 | 8ULL << 32;
    uint64_t bytes = halves + sizeof(operands[0]) / 16;
    uint32_t stream = stream_of(~block.launch.seed, threadIdx.x);
    uint32_t digest = block.record->voted[threadIdx.x];
    NOT_UNROLLED
    for (uint32_t step = 0; step < block.launch.steps; step++) {
        uint32_t a_halves[4], a_bytes[4];
        float of_halves[4], of_bytes[4];
        __syncthreads();
        operands[0][threadIdx.x] = finite_halves(draw(&stream));
        operands[1][threadIdx.x] = finite_bytes(draw(&stream));
        asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
        __syncthreads();
        UNROLLED
        for (uint32_t i = 0; i < 4; i++) {
            a_halves[i] = finite_halves(draw(&stream));
            a_bytes[i] = finite_bytes(draw(&stream));
            of_halves[i] = of_bytes[i] = __uint_as_float(single_operand(draw(&stream)));
        }
        MULTIPLY_IN_GROUP("m64n8k16.f32.f16.f16", ", 0", a_halves, halves, of_halves);
        MULTIPLY_IN_GROUP("m64n8k32.f32.e4m3.e4m3", "", a_bytes, bytes, of_bytes);
        UNROLLED
        for (uint32_t i = 0; i < 4; i++) {
            digest = folded(digest, __float_as_uint(of_halves[i]));
            digest = folded(digest, __float_as_uint(of_bytes[i]));
        }
    }
    block.record->voted[threadIdx.x] = digest;
}
#else
BODY void warp_group_body(struct block)
{
}
#endif

#define KERNEL(name) \
    extern "C" __global__ __launch_bounds__(MOST_THREADS, 1) void name(struct lattice__launch launch)

#define PLAIN_KERNEL(name, body)                            \
    KERNEL(name)                                            \
    {                                                       \
        struct block block = begin(launch, nullptr, false); \
        body(block);                                        \
        end(block, false);                                  \
    }

PLAIN_KERNEL(probe_fma, fma_body)
PLAIN_KERNEL(probe_transcendental, transcendental_body)
PLAIN_KERNEL(probe_aes, aes_body)
PLAIN_KERNEL(probe_registers, registers_body)
PLAIN_KERNEL(probe_heat, heat_body)

KERNEL(probe_tensor)
{
    struct block block = begin(launch, nullptr, false);
    tensor_body(block);
    warp_group_body(block);
    end(block, false);
}

KERNEL(probe_memory)
{
    uint32_t *slice = (uint32_t *)launch.memory + (size_t)blockIdx.x * launch.words;
    struct block block = begin(launch, slice, true);
    memory_body(block);
    end(block, true);
}

KERNEL(probe_shared_memory)
{
    __shared__ uint32_t words[MOST_SHARED_WORDS];
    struct block block = begin(launch, words, false);
    shared_memory_body(block);
    end(block, false);
}
