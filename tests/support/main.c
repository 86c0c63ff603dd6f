#include <stdlib.h>

#include "test.h"

lattice_error last_error;

uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    uint64_t mixed = *seed += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return (mixed ^ (mixed >> 31)) % bound;
}

int main(int argc, char **argv)
{
    TCase *tests = tcase_create("tests");
    tcase_set_timeout(tests, 300);
    add_tests(tests);
    Suite *suite = suite_create(argc ? argv[0] : "tests");
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
