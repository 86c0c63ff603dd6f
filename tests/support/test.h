#ifndef LATTICE_TESTS_SUPPORT_TEST_H
#define LATTICE_TESTS_SUPPORT_TEST_H

#include <check.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <lattice/error.h>

/* Each test program defines this, and adds its tests to `tests`. */
void add_tests(TCase *tests);

/* Pass `&last_error` to the call under test. */
extern lattice_error last_error;

#define assert_ok(call)                                                                   \
    do {                                                                                  \
        lattice_status ok_status_ = (call);                                               \
        if (ok_status_ != LATTICE_OK)                                                     \
            ck_abort_msg("%s failed with %s: %s", #call, lattice_status_name(ok_status_), \
                         last_error.message);                                             \
    } while (0)

#define assert_contains(text, part) \
    ck_assert_msg(strstr(text, part), "\"%s\" is not in \"%s\"", part, text)

#define assert_fails(call, expected_status, message_part)                                  \
    do {                                                                                   \
        ck_assert_str_eq(lattice_status_name(call), lattice_status_name(expected_status)); \
        assert_contains(last_error.message, message_part);                                 \
    } while (0)

/* Makes the library's next `successes` allocations succeed, and the one after them fail. */
void fail_allocation_after(size_t successes);
/* Ends that, and says whether the failure was reached. */
bool allocation_failed(void);

/* A new, empty directory for one test. */
extern char scratch_directory[64];
void make_scratch_directory(void);
void remove_scratch_directory(void);

/* A number below `bound`, from a generator that `*seed` replays. */
uint64_t random_below(uint64_t *seed, uint64_t bound);

#endif
