/* The host and a GPU share the bodies, and would share their bugs. These are answers from outside.
 */
#include <math.h>

#include "../../support/test.h"
#include "core/probe/body_aes.h"
#include "core/probe/body_arithmetic.h"
#include "core/probe/tally.h"
#include "system/probe/host.h"

static uint32_t column_of(const char *bytes, size_t column)
{
    const unsigned char *at = (const unsigned char *)bytes + 4 * column;
    return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

START_TEST(aes_agrees_with_fips_197)
{
    /* Appendix B, and appendix C.1. */
    static const char *const vectors[][3] = {
        { "\x2b\x7e\x15\x16\x28\xae\xd2\xa6\xab\xf7\x15\x88\x09\xcf\x4f\x3c",
          "\x32\x43\xf6\xa8\x88\x5a\x30\x8d\x31\x31\x98\xa2\xe0\x37\x07\x34",
          "\x39\x25\x84\x1d\x02\xdc\x09\xfb\xdc\x11\x85\x97\x19\x6a\x0b\x32" },
        { "\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f",
          "\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff",
          "\x69\xc4\xe0\xd8\x6a\x7b\x04\x30\xd8\xcd\xb7\x80\x70\xb4\xc5\x5a" },
    };
    uint32_t key[4][LANES], text[4][LANES];
    for (size_t i = 0; i < 4; i++) {
        FOR_LANES (lane) {
            key[i][lane] = column_of(vectors[lane % 2][0], i);
            text[i][lane] = column_of(vectors[lane % 2][1], i);
        }
    }
    encrypt_blocks((struct block){ .flip = NULL }, key, text);
    for (size_t i = 0; i < 4; i++) {
        FOR_LANES (lane)
            ck_assert_uint_eq(text[i][lane], column_of(vectors[lane % 2][2], i));
    }
}
END_TEST

static double plain_half(uint32_t pair, uint32_t which)
{
    uint32_t bits = pair >> 16 * which, fraction = bits & 0x3ff;
    int exponent = (int)(bits >> 10 & 0x1f);
    ck_assert_int_ne(exponent, 31);
    return (bits & 0x8000 ? -1 : 1) *
           (exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24));
}

/* The strides of SM80_16x8x16 in CUTLASS's mma_traits_sm80.hpp. They give the index of a thread's
 * value in a matrix that is stored by columns, where B is stored as N by K. */
static uint32_t index_in_a_or_c(uint32_t thread, uint32_t value)
{
    return thread % 4 * 32 + thread / 4 + value % 2 * 16 + value / 2 % 2 * 8 + value / 4 * 128;
}

static uint32_t index_in_b(uint32_t thread, uint32_t value)
{
    return thread % 4 * 16 + thread / 4 + value % 2 * 8 + value / 2 * 64;
}

/* Multiplies the tile, and checks each result to within `slack` of the size of its terms. */
static void check_product(struct tile *tile, double slack)
{
    double a[256], b[128], c[128];
    FOR_LANES (thread) {
        for (uint32_t value = 0; value < 8; value++)
            a[index_in_a_or_c(thread, value)] = plain_half(tile->a[value / 2][thread], value % 2);
        for (uint32_t value = 0; value < 4; value++) {
            b[index_in_b(thread, value)] = plain_half(tile->b[value / 2][thread], value % 2);
            c[index_in_a_or_c(thread, value)] = single_of(tile->c[value][thread]);
        }
    }
    multiply_tile(tile->a, tile->b, tile->c);
    for (uint32_t at = 0; at < 4 * LANES; at++) {
        uint32_t index = index_in_a_or_c(at / 4, at % 4), row = index % 16, column = index / 16;
        double sum = c[index], size = fabs(sum);
        for (uint32_t k = 0; k < 16; k++) {
            double product = a[row + 16 * k] * b[column + 8 * k];
            sum += product;
            size += fabs(product);
            /* So every partial sum fits 23 bits, in whatever order a GPU adds them. */
            if (slack == 0 &&
                (fmod(product, 0x1p-16) != 0 || fmod(sum, 0x1p-16) != 0 || size >= 128))
                ck_abort_msg("a sum could round");
        }
        if (!(fabs(single_of(tile->c[at % 4][at / 4]) - sum) <= slack * size))
            ck_abort_msg("row %u, column %u is wrong", row, column);
    }
}

START_TEST(the_fragments_multiply_as_plain_matrices_do)
{
    uint32_t streams[LANES], digests[LANES];
    struct tile tile;
    start_warp((struct block){ .launch.seed = 7 }, 0, streams, digests);
    for (uint32_t step = 0; step < 100; step++) {
        draw_exact_tile(streams, step, &tile);
        check_product(&tile, 0);
        draw_free_tile(streams, &tile);
        check_product(&tile, 0x1p-19);
    }
}
END_TEST

START_TEST(every_finite_half_is_read_rightly)
{
    for (uint32_t bits = 0; bits < 0x7c00; bits++) {
        if (half_of(bits) != plain_half(bits, 0) || half_of(bits | 0x8000) != -half_of(bits))
            ck_abort_msg("%#x is misread", bits);
    }
}
END_TEST

static uint32_t memory[MOST_SHARED_WORDS];

static struct lattice__launch small_launch(lattice_probe probe)
{
    struct lattice__launch launch = lattice__launch_plan(LATTICE_DEVICE_CUDA, probe, false, 3);
    launch.steps = 3;
    launch.words = MOST_SHARED_WORDS;
    return launch;
}

START_TEST(every_block_and_kind_of_vector_gives_the_same_bits)
{
    struct lattice__launch launch = small_launch(_i);
    struct lattice__record first, other;
    struct lattice__flip never = { .at_chance = UINT64_MAX };
    lattice__block_run_whole(&launch, 0, memory, VECTORS_BASELINE, &never, &first);
    for (uint32_t vectors = 0; vectors <= lattice__host_vectors(); vectors++) {
        lattice__block_run_whole(&launch, 1 + vectors, memory, vectors, NULL, &other);
        ck_assert_mem_eq(&first, &other, sizeof(first));
    }
    launch.seed += UINT64_C(1) << 40;
    lattice__block_run_whole(&launch, 0, memory, VECTORS_BASELINE, NULL, &other);
    for (size_t thread = 0; thread < MOST_THREADS; thread++)
        ck_assert(first.checked[thread] != other.checked[thread] ||
                  first.voted[thread] != other.voted[thread]);
}
END_TEST

START_TEST(memory_that_is_stuck_or_aliased_between_phases_is_noticed)
{
    struct lattice__launch launch = small_launch(LATTICE_PROBE_MEMORY);
    struct lattice__record record;
    lattice__block_run_whole(&launch, 0, memory, VECTORS_BASELINE, NULL, &record);
    uint64_t answer = lattice__record_exact(&launch, &record);
    for (int damage = 0; damage < 4; damage++) {
        for (launch.phase = 0; launch.phase < MEMORY_PHASES; launch.phase++) {
            lattice__block_run(&launch, 5, memory, VECTORS_BASELINE, NULL, &record);
            if (damage < 2)
                memory[77] = damage ? memory[77] | 8 : memory[77] & ~8U;
            else if (damage == 2)
                memory[77] = memory[77 + 1024];
            else if (launch.phase == 0) /* Another slice lands on this one. */
                lattice__block_run(&launch, 6, memory, VECTORS_BASELINE, NULL, &record);
        }
        ck_assert_uint_ne(lattice__record_exact(&launch, &record), answer);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, aes_agrees_with_fips_197);
    tcase_add_test(tests, the_fragments_multiply_as_plain_matrices_do);
    tcase_add_test(tests, every_finite_half_is_read_rightly);
    tcase_add_loop_test(tests, every_block_and_kind_of_vector_gives_the_same_bits, 1,
                        LATTICE_PROBE_COUNT + 1);
    tcase_add_test(tests, memory_that_is_stuck_or_aliased_between_phases_is_noticed);
}
