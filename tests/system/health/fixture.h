/* Drives one source on the test's own thread. */
#ifndef LATTICE_TESTS_SYSTEM_HEALTH_FIXTURE_H
#define LATTICE_TESTS_SYSTEM_HEALTH_FIXTURE_H

#include "../../support/test.h"
#include "system/health/source.h"

extern struct lattice__source_context context;
extern void *state;
extern char last_message[512];
extern uint32_t last_flags;

/* Closes any that is open. `settings` is its section, in YAML. */
lattice_status open_source(const struct lattice__source *source, const char *settings);
/* Saves it, and opens it again from those bytes. */
void restart_source(void);
void close_source(void);

/* The events since the last call, as "fatal CHECK ENTITY CODE+CODE ACTION", with "; " between. */
const char *heard(void);
/* The same, after a poll that must succeed. */
const char *polled_at(uint64_t ms);
#define assert_poll_gives(expected) ck_assert_str_eq(polled_at(1000), expected)

#endif
