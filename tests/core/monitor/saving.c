/* What every kind of monitor must do: save, restore, refuse damage, and run out of memory. */
#include <math.h>
#include <stdlib.h>

#include "streams.h"
#include "support/test.h"

enum {
    KINDS = 4,
    CHECKSUM_BYTES = 8,
    VERSION_OFFSET = 4,
};

/* Small and nervous, so that a short stream reaches every part of the state. */
static const lattice_detector_options detector_options = { sizeof(detector_options),
                                                           "x",
                                                           .false_alarm_rate = 1e-3,
                                                           .smoothing = 0.05,
                                                           .warmup = 70,
                                                           .history = 128,
                                                           .checks = 31 };
static const lattice_spike_options spike_options = { sizeof(spike_options), "x", 1e-3, 2 };
static const lattice_fleet_options fleet_options = { sizeof(fleet_options), 1e-4, 32 };

static double value_at(uint64_t step)
{
    uint64_t seed = step * step;
    if (step % 397 == 396)
        return 1e9;
    return 5 + draw_normal(&seed) + (double)(step / 300 % 2) * 3 + (double)(step % 3 == 0) * 2;
}

static lattice_status step_detector(void *handle, uint64_t step, lattice_findings *findings)
{
    double value = step % 500 > 488 ? NAN : value_at(step);
    return lattice_detector_add(handle, &value, 1, findings, &last_error);
}

static lattice_status step_spike_detector(void *handle, uint64_t step, lattice_findings *findings)
{
    double value = step % 500 > 488 ? NAN : value_at(step / 2);
    return lattice_spike_detector_add(handle, &value, 1, findings, &last_error);
}

static lattice_status step_output_monitor(void *handle, uint64_t step, lattice_findings *findings)
{
    double row[] = { value_at(step), value_at(step + 1), step % 500 > 488 ? NAN : 0 };
    lattice_tensor logits = { sizeof(logits), row, .columns = 3, .dtype = LATTICE_DTYPE_FLOAT64 };
    return lattice_output_monitor_add(handle, &logits, 0, findings, &last_error);
}

static lattice_status step_fleet(void *handle, uint64_t step, lattice_findings *findings)
{
    if (step % 5 == 4)
        return lattice_fleet_check(handle, findings, &last_error);
    double value = value_at(step) + (step % 5 ? 0 : 9);
    *findings = (lattice_findings){ 0 };
    return lattice_fleet_add(handle, (char[]){ (char)('a' + step % 5), 0 }, &value, 1, &last_error);
}

struct saved {
    void *bytes;
    size_t size;
};

#define DEFINE_KIND(name, options)                                                       \
    static lattice_status new_##name(void **out)                                         \
    {                                                                                    \
        return lattice_##name##_new(&(options), (lattice_##name **)out, &last_error);    \
    }                                                                                    \
    static lattice_status save_##name(void *handle, struct saved *out)                   \
    {                                                                                    \
        return lattice_##name##_save(handle, &out->bytes, &out->size, &last_error);      \
    }                                                                                    \
    static lattice_status restore_##name(struct saved saved, void **out)                 \
    {                                                                                    \
        return lattice_##name##_restore(saved.bytes, saved.size, (lattice_##name **)out, \
                                        &last_error);                                    \
    }                                                                                    \
    static void free_##name(void *handle)                                                \
    {                                                                                    \
        lattice_##name##_free(handle);                                                   \
    }
#define KIND(name)                                                        \
    {                                                                     \
        new_##name, step_##name, save_##name, restore_##name, free_##name \
    }

DEFINE_KIND(detector, detector_options)
DEFINE_KIND(spike_detector, spike_options)
DEFINE_KIND(output_monitor, detector_options)
DEFINE_KIND(fleet, fleet_options)

static const struct kind {
    lattice_status (*make)(void **out);
    lattice_status (*step)(void *handle, uint64_t step, lattice_findings *findings);
    lattice_status (*save)(void *handle, struct saved *out);
    lattice_status (*restore)(struct saved saved, void **out);
    void (*release)(void *handle);
} kinds[KINDS] = { KIND(detector), KIND(spike_detector), KIND(output_monitor), KIND(fleet) };

static struct saved saved_after(const struct kind *kind, uint64_t steps)
{
    void *handle = NULL;
    struct saved saved;
    assert_ok(kind->make(&handle));
    for (uint64_t step = 0; step < steps; step++)
        assert_ok(kind->step(handle, step, &(lattice_findings){ 0 }));
    assert_ok(kind->save(handle, &saved));
    kind->release(handle);
    return saved;
}

static void mend_checksum(struct saved saved)
{
    unsigned char *bytes = saved.bytes;
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < saved.size - CHECKSUM_BYTES; i++)
        sum = (sum ^ bytes[i]) * 0x100000001b3;
    for (size_t i = 0; i < CHECKSUM_BYTES; i++)
        bytes[saved.size - CHECKSUM_BYTES + i] = (unsigned char)(sum >> 8 * i);
}

START_TEST(one_restored_at_every_step_decides_like_one_left_alone)
{
    const struct kind *kind = &kinds[_i];
    void *steady = NULL, *restored = NULL;
    assert_ok(kind->make(&steady));
    assert_ok(kind->make(&restored));
    size_t alarms = 0;
    for (uint64_t step = 0; step < 1300; step++) {
        struct saved saved;
        assert_ok(kind->save(restored, &saved));
        kind->release(restored);
        assert_ok(kind->restore(saved, &restored));
        lattice_free(saved.bytes);

        lattice_findings expected, found;
        assert_ok(kind->step(steady, step, &expected));
        assert_ok(kind->step(restored, step, &found));
        ck_assert_uint_eq(found.count, expected.count);
        if (found.count)
            ck_assert_mem_eq(found.anomalies, expected.anomalies,
                             found.count * sizeof(lattice_anomaly));
        alarms += found.count;
    }
    ck_assert_uint_ge(alarms, 4);
    kind->release(steady);
    kind->release(restored);
}
END_TEST

START_TEST(damaged_short_and_foreign_bytes_are_refused)
{
    struct saved saved = saved_after(&kinds[_i], 110);
    unsigned char *bytes = saved.bytes;
    void *handle = NULL;
    for (size_t at = 0; at < saved.size; at += 1 + at / 100) {
        bytes[at] ^= 1U << at % 8;
        assert_fails(kinds[_i].restore(saved, &handle), LATTICE_ERR_CORRUPT, "damaged");
        bytes[at] ^= 1U << at % 8;
        assert_fails(kinds[_i].restore((struct saved){ bytes, at }, &handle), LATTICE_ERR_CORRUPT,
                     "damaged");
    }
    assert_fails(kinds[(_i + 1) % KINDS].restore(saved, &handle), LATTICE_ERR_CORRUPT, "kind");
    bytes[VERSION_OFFSET]++;
    mend_checksum(saved);
    assert_fails(kinds[_i].restore(saved, &handle), LATTICE_ERR_UNSUPPORTED, "format 2");
    ck_assert_ptr_null(handle);
    lattice_free(bytes);
}
END_TEST

START_TEST(nonsense_under_a_right_checksum_is_refused_or_harmless)
{
    const struct kind *kind = &kinds[_i];
    struct saved saved = saved_after(kind, 110);
    unsigned char *bytes = saved.bytes;
    int refused = 0;
    for (size_t at = 12; at < saved.size - CHECKSUM_BYTES; at += 1 + at / 200) {
        unsigned char kept = bytes[at];
        bytes[at] = at % 2 ? 0xff : 0x7f;
        mend_checksum(saved);
        void *handle = NULL;
        refused += kind->restore(saved, &handle) != LATTICE_OK;
        for (uint64_t step = 110; handle && step < 170; step++) {
            lattice_status status = kind->step(handle, step, &(lattice_findings){ 0 });
            if (status != LATTICE_OK && status != LATTICE_ERR_INVALID)
                ck_abort_msg("%s", last_error.message);
        }
        kind->release(handle);
        bytes[at] = kept;
    }
    ck_assert_int_gt(refused, 10);
    lattice_free(bytes);
}
END_TEST

#define UNTIL_MEMORY_SUFFICES(call)                           \
    for (size_t successes = 0;; successes++) {                \
        fail_allocation_after(successes);                     \
        lattice_status status = (call);                       \
        if (!allocation_failed()) {                           \
            assert_ok(status);                                \
            break;                                            \
        }                                                     \
        assert_fails(status, LATTICE_ERR_NOMEM, "of memory"); \
    }

START_TEST(running_out_of_memory_changes_nothing)
{
    const struct kind *kind = &kinds[_i];
    void *handle = NULL;
    struct saved saved, expected = saved_after(kind, 200);
    UNTIL_MEMORY_SUFFICES(kind->make(&handle))
    for (uint64_t step = 0; step < 200; step++)
        UNTIL_MEMORY_SUFFICES(kind->step(handle, step, &(lattice_findings){ 0 }))
    UNTIL_MEMORY_SUFFICES(kind->save(handle, &saved))
    ck_assert_uint_eq(saved.size, expected.size);
    ck_assert_mem_eq(saved.bytes, expected.bytes, saved.size);
    kind->release(handle);
    UNTIL_MEMORY_SUFFICES(kind->restore(saved, &handle))
    kind->release(handle);
    lattice_free(saved.bytes);
    lattice_free(expected.bytes);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, one_restored_at_every_step_decides_like_one_left_alone, 0, KINDS);
    tcase_add_loop_test(tests, damaged_short_and_foreign_bytes_are_refused, 0, KINDS);
    tcase_add_loop_test(tests, nonsense_under_a_right_checksum_is_refused_or_harmless, 0, KINDS);
    tcase_add_loop_test(tests, running_out_of_memory_changes_nothing, 0, KINDS);
}
