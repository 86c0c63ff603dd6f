#include "core/probe/block.h"

#include <string.h>

#include "core/probe/body_aes.h"
#include "core/probe/body_arithmetic.h"
#include "core/probe/body_storage.h"

enum {
    SLICE_WORDS = 512 * 1024, /* 256 MiB in all: twice the largest L2 cache of these GPUs. */
    SIMULATED_WORDS = 256,
    DEEP_FACTOR = 8,
};

_Static_assert(sizeof(struct lattice__launch) == 0x30, "the kernels' parameter has this size");

struct lattice__launch lattice__launch_plan(lattice_device_kind kind, lattice_probe probe,
                                            bool is_deep, uint64_t seed)
{
    /* Each takes the host a few milliseconds, or for a simulated GPU some microseconds. */
    static const struct {
        uint32_t real, simulated;
    } steps[] = {
        [LATTICE_PROBE_FMA] = { 4096, 8 },           [LATTICE_PROBE_TENSOR] = { 256, 2 },
        [LATTICE_PROBE_TRANSCENDENTAL] = { 128, 1 }, [LATTICE_PROBE_AES] = { 128, 1 },
        [LATTICE_PROBE_MEMORY] = { 1, 1 },           [LATTICE_PROBE_REGISTERS] = { 256, 1 },
        [LATTICE_PROBE_SHARED_MEMORY] = { 64, 2 },
    };
    struct lattice__launch launch = {
        .seed = seed,
        .kernel = probe,
        .warps = MOST_WARPS,
        .steps = steps[probe].real,
        .words = probe == LATTICE_PROBE_MEMORY ? SLICE_WORDS : MOST_SHARED_WORDS,
    };
    if (kind == LATTICE_DEVICE_SIM) {
        launch.warps = 1;
        launch.steps = steps[probe].simulated;
        launch.words = SIMULATED_WORDS;
    }
    launch.steps *= is_deep ? DEEP_FACTOR : 1;
    return launch;
}

uint32_t lattice__launch_phases(const struct lattice__launch *launch)
{
    return launch->kernel == LATTICE_PROBE_MEMORY ? MEMORY_PHASES : 1;
}

BODY void run_body(struct block block)
{
    switch (block.launch.kernel) {
    case LATTICE_PROBE_FMA:
        fma_body(block);
        break;
    case LATTICE_PROBE_TENSOR:
        tensor_body(block);
        break;
    case LATTICE_PROBE_TRANSCENDENTAL:
        transcendental_body(block);
        break;
    case LATTICE_PROBE_AES:
        aes_body(block);
        break;
    case LATTICE_PROBE_MEMORY:
        memory_body(block);
        break;
    case LATTICE_PROBE_REGISTERS:
        registers_body(block);
        break;
    case LATTICE_PROBE_SHARED_MEMORY:
        shared_memory_body(block);
        break;
    default:
        heat_body(block);
    }
}

BODY void run_sound_body(struct block block)
{
    block.flip = NULL;
    run_body(block);
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void run_with_avx2(struct block block)
{
    run_sound_body(block);
}

__attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,fma"))) static void
run_with_avx512(struct block block)
{
    run_sound_body(block);
}
#endif

void lattice__block_run(const struct lattice__launch *launch, uint32_t index, uint32_t *memory,
                        enum lattice__vectors vectors, struct lattice__flip *flip,
                        struct lattice__record *record)
{
    struct block block = { *launch, record, index, memory, flip };
    if (flip)
        run_body(block);
#ifdef __x86_64__
    else if (vectors == VECTORS_AVX512)
        run_with_avx512(block);
    else if (vectors == VECTORS_AVX2)
        run_with_avx2(block);
#endif
    else
        run_sound_body(block);
    (void)vectors;
    record->nonce = launch->nonce;
    record->phases_done++;
}

void lattice__block_run_whole(const struct lattice__launch *launch, uint32_t index,
                              uint32_t *memory, enum lattice__vectors vectors,
                              struct lattice__flip *flip, struct lattice__record *record)
{
    struct lattice__launch each = *launch;
    memset(record, 0, sizeof(*record));
    for (each.phase = 0; each.phase < lattice__launch_phases(launch); each.phase++)
        lattice__block_run(&each, index, memory, vectors, flip, record);
}
