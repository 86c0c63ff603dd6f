#include "../../support/test.h"
#include "core/images/cache.h"

#include "core/images/reference.h"

enum {
    PLENTY = 1000000
};

static struct lattice__cache cache;
static struct lattice__cached images[4];

/* Of 100 bytes, with four images of 20 that were used in their order. */
static void fill(void)
{
    cache = (struct lattice__cache){ .size_bytes = 100, .high_bytes = 90, .low_bytes = 70 };
    for (size_t i = 0; i < ARRAY_LENGTH(images); i++) {
        images[i] = (struct lattice__cached){ .state = LATTICE__CACHED_READY,
                                              .size_bytes = 20,
                                              .used_time_ms = i };
        lattice__list_append(&cache.images, &images[i].link);
    }
}

static const char *kept(void)
{
    static char text[ARRAY_LENGTH(images) + 1];
    for (size_t i = 0; i < ARRAY_LENGTH(images); i++)
        text[i] = "abcd-"[images[i].state == LATTICE__CACHED_EVICTED ? 4 : i];
    return text;
}

START_TEST(eviction_starts_above_the_high_watermark_and_ends_at_the_low)
{
    fill();
    ck_assert_int_eq(lattice__cache_make_room(&cache, 10, PLENTY, true), LATTICE__ROOM_MADE);
    ck_assert_str_eq(kept(), "abcd");
    ck_assert_int_eq(lattice__cache_make_room(&cache, 11, PLENTY, false), LATTICE__ROOM_LATER);
    ck_assert_int_eq(lattice__cache_make_room(&cache, 11, PLENTY, true), LATTICE__ROOM_MADE);
    ck_assert_str_eq(kept(), "--cd");
}
END_TEST

START_TEST(the_larger_of_two_that_are_as_old_goes_first)
{
    fill();
    images[1].used_time_ms = 0;
    images[1].size_bytes = 35;
    ck_assert(lattice__cache_trim(&cache, PLENTY));
    ck_assert_str_eq(kept(), "a-cd");
}
END_TEST

START_TEST(nothing_is_evicted_in_vain_and_nothing_pinned_or_sticky)
{
    fill();
    images[0].pins = 1;
    images[1].is_sticky = true;
    ck_assert_int_eq(lattice__cache_make_room(&cache, 101, PLENTY, true), LATTICE__ROOM_NEVER);
    ck_assert_int_eq(lattice__cache_make_room(&cache, 61, PLENTY, true), LATTICE__ROOM_LATER);
    ck_assert_str_eq(kept(), "abcd");
    ck_assert_int_eq(lattice__cache_make_room(&cache, 60, PLENTY, true), LATTICE__ROOM_MADE);
    ck_assert_str_eq(kept(), "ab--");
}
END_TEST

START_TEST(the_disks_minimum_counts_what_is_coming_and_going)
{
    fill();
    cache.min_free_bytes = 50;
    ck_assert(lattice__cache_trim(&cache, 49));
    ck_assert(!lattice__cache_trim(&cache, 49));
    ck_assert_str_eq(kept(), "-bcd");
    images[3].state = LATTICE__CACHED_PULLING;
    ck_assert(lattice__cache_trim(&cache, 49));
    ck_assert_str_eq(kept(), "--cd");
}
END_TEST

static const struct {
    const char *text, *meaning;
} references[] = {
    { "gnu/24.11:V1", "https u.example.com site/gnu/24.11 V1" },
    { "gnu/24.11", "https u.example.com site/gnu/24.11 latest" },
    { "docker://busybox:1", "https d.example.com library/busybox 1" },
    { "R.example.com#team/a__b--c", "https r.example.com team/a__b--c latest" },
    { "127.0.0.1:5000/a:b", "http 127.0.0.1:5000 a b" },
    { "127.0.0.1.example.com/a", "https 127.0.0.1.example.com a latest" },
    { "p.example.com/a", "http p.example.com a latest" },
    { "r.example.com/teammate/a", "denied" },
    { "r.example.com:444/team/a", "denied" },
    { "127.0.0.1:5001/a", "denied" },
    { "r.example.com/team/../a", "invalid" },
    { "r.example.com@x.example.com/team/a", "invalid" },
    { "r.example.com/team/a?x=1", "invalid" },
    { "r.example.com/team/a:b\r\nHost: c", "invalid" },
    { "r.example.com/team/a@sha256:00", "invalid" },
    { "gnu:v1", "invalid" },
    { "", "invalid" },
};

START_TEST(a_reference_leads_only_to_an_allowed_registry)
{
    const char *allowed[] = { "r.example.com/team/", "127.0.0.1:5000", "127.0.0.1.example.com",
                              "http://p.example.com", NULL };
    struct lattice__registries registries = { allowed, "d.example.com/library",
                                              "u.example.com/site" };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__reference found;
    lattice_status status =
        lattice__reference_parse(&arena, &registries, 0, references[_i].text, &found, NULL);
    const char *meaning =
        status != LATTICE_OK
            ? lattice_status_name(status)
            : lattice__arena_format(&arena, "http%s %s %s %s", found.is_plain ? "" : "s",
                                    found.host, found.repository, found.version);
    ck_assert_str_eq(meaning, references[_i].meaning);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, eviction_starts_above_the_high_watermark_and_ends_at_the_low);
    tcase_add_test(tests, the_larger_of_two_that_are_as_old_goes_first);
    tcase_add_test(tests, nothing_is_evicted_in_vain_and_nothing_pinned_or_sticky);
    tcase_add_test(tests, the_disks_minimum_counts_what_is_coming_and_going);
    tcase_add_loop_test(tests, a_reference_leads_only_to_an_allowed_registry, 0,
                        ARRAY_LENGTH(references));
}
