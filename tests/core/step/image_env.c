#include "core/step/image_env.h"

#include "../../support/test.h"
#include "core/step/setup_env.h"

static struct lattice__variables env;

static void clear(void)
{
    lattice__variables_clear(&env);
}

static void run_in_image(const char *const *image)
{
    static const char jobs[] = "PATH=/node/bin\0HOME=/home/a\0TMPDIR=/node/tmp\0CC=icc\0OWN=1\0"
                               "CUDA_VISIBLE_DEVICES=2";
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Setup) setup = PB_INIT(SETUP);
    setup.edits = lattice__image_edits(&arena, image, "/tools", &setup.n_edits);
    lattice__variables_add(&env, jobs, sizeof(jobs));
    lattice__variables_apply_setup(&env, &setup);
}

START_TEST(image_names_its_software_and_the_job_its_user_and_gpus)
{
    run_in_image((const char *[]){ "PATH=/app", "CC=gcc", "HOME=/root", "CUDA_VISIBLE_DEVICES=0",
                                   "LATTICE_ENDPOINT=elsewhere", "OWN", "=nameless", NULL });
    ck_assert_str_eq(lattice__variables_get(&env, "PATH"), "/app:/tools");
    ck_assert_str_eq(lattice__variables_get(&env, "CC"), "gcc");
    ck_assert_str_eq(lattice__variables_get(&env, "HOME"), "/home/a");
    ck_assert_str_eq(lattice__variables_get(&env, "CUDA_VISIBLE_DEVICES"), "2");
    ck_assert_str_eq(lattice__variables_get(&env, "OWN"), "1");
    ck_assert_ptr_null(lattice__variables_get(&env, "LATTICE_ENDPOINT"));
}
END_TEST

START_TEST(image_without_variables_gets_none_of_the_nodes_paths)
{
    run_in_image((const char *[]){ NULL });
    ck_assert_str_eq(lattice__variables_get(&env, "PATH"),
                     "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/tools");
    ck_assert_ptr_null(lattice__variables_get(&env, "TMPDIR"));
}
END_TEST

START_TEST(only_directories_of_software_are_left_to_the_image)
{
    const char *const images[] = { "/", "/usr/src/a", "/etc", "/opt/", "/run" };
    const char *const nodes[] = { "/home/a", "/usr2", "/opt/work", "/run/lattice", "/root" };
    ck_assert(lattice__image_needs_path(images[_i]));
    ck_assert(!lattice__image_needs_path(nodes[_i]));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, clear);
    tcase_add_test(tests, image_names_its_software_and_the_job_its_user_and_gpus);
    tcase_add_test(tests, image_without_variables_gets_none_of_the_nodes_paths);
    tcase_add_loop_test(tests, only_directories_of_software_are_left_to_the_image, 0, 5);
}
