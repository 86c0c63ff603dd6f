#include "system/staging/rules.h"

#include "../../support/test.h"

static bool covers(const char *grant, const char *tenant, const char *url)
{
    struct lattice__s3_location location;
    ck_assert_int_eq(lattice__s3_location_parse(url, &location, NULL), LATTICE_OK);
    return lattice__grant_covers(grant, tenant, &location);
}

START_TEST(a_grant_covers_one_folder_for_one_tenant)
{
    static const char grant[] = "physics=s3://sets/open";
    ck_assert(covers(grant, "physics", "s3://sets/open/"));
    ck_assert(covers(grant, "physics", "s3://sets/open/a..b"));
    ck_assert(!covers(grant, "phys", "s3://sets/open/"));
    ck_assert(!covers(grant, "", "s3://sets/open/"));
    ck_assert(!covers(grant, "physics", "s3://sets/open"));
    ck_assert(!covers(grant, "physics", "s3://sets/opening"));
    ck_assert(!covers(grant, "physics", "s3://sets/open/../backups"));
    ck_assert(!covers(grant, "physics", "s3://sets/open/..\\backups"));
    ck_assert(!covers(grant, "physics", "s3://sets/open/a\\..\\../backups"));
    ck_assert(covers(grant, "physics", "s3://sets/open/a\\b"));
    ck_assert(!covers(grant, "physics", "s3://sets2/open/"));
    ck_assert(covers("*=s3://sets", "", "s3://sets"));
    ck_assert(!covers("*=s3://sets", "", "s3://backups/sets"));
}
END_TEST

START_TEST(a_malformed_grant_is_refused)
{
    static const char *const grants[] = { "", "s3://sets", "=s3://sets", "a=/sets", "a=s3://b/.." };
    for (size_t i = 0; i < sizeof(grants) / sizeof(*grants); i++)
        ck_assert_int_eq(lattice__grant_check(grants[i], NULL), LATTICE_ERR_INVALID);
}
END_TEST

START_TEST(no_link_or_chain_of_links_leaves_its_tree)
{
    ck_assert(lattice__link_stays_inside("a", "b/c"));
    ck_assert(lattice__link_stays_inside("a", "."));
    ck_assert(lattice__link_stays_inside("a", "...//..b"));
    ck_assert(lattice__link_stays_inside("x/y/a", "./..//../b"));
    ck_assert(lattice__link_stays_inside("x/up", ".."));
    ck_assert(!lattice__link_stays_inside("a", "x/up/.."));
    ck_assert(!lattice__link_stays_inside("a", ".."));
    ck_assert(!lattice__link_stays_inside("x/a", ".././../b"));
    ck_assert(!lattice__link_stays_inside("x/a", "/etc"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_grant_covers_one_folder_for_one_tenant);
    tcase_add_test(tests, a_malformed_grant_is_refused);
    tcase_add_test(tests, no_link_or_chain_of_links_leaves_its_tree);
}
