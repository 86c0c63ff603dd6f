#include <lattice/tensor.h>

#include "../../support/test.h"
#include "base/macros.h"

/* Of the bytes 0, 1, ... 250, 0, 1, ..., from libxxhash's XXH3_128bits() and Python's hashlib. */
static const struct {
    size_t size;
    const char *xxh128;
    const char *sha256;
} answers[] = {
    { 0, "99aa06d3014798d86001c324468d497f",
      "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855" },
    { 3, "e3b55f57945a17cf5f4299fc161c9cbb",
      "ae4b3280e56e2faf83f414a6e3dabe9d5fbe18976544c05fed121accb85b53fc" },
    { 240, "65b5be86da5540e7c92b68e16f83bbb6",
      "abf4bafcddb38bbf3855e47b5e61b75dedbcf42aa44ffd4bb85d0b08d97e2682" },
    { 100000, "54182c58bbb1337c42c23aeead96750d",
      "cd2df694e424bc7968cc37f47751019e5ca0cd1bdf2e479ea537c3a1c32ee1aa" },
};

static lattice_status (*const constructors[])(lattice_hasher **, lattice_error *) = {
    lattice_hasher_new_xxh128,
    lattice_hasher_new_sha256,
};

START_TEST(pieces_of_any_size_give_the_known_answers)
{
    static uint8_t bytes[100000];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = i % 251;
    lattice_hasher *hasher;
    assert_ok(constructors[_i](&hasher, &last_error));
    uint64_t seed = 1;
    size_t written = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(answers); i++) {
        while (written < answers[i].size) {
            size_t size = random_below(&seed, 3000);
            size = LESSER(size, answers[i].size - written);
            lattice_hasher_write(hasher, bytes + written, size);
            written += size;
        }
        lattice_tensor_digest digest;
        lattice_hasher_digest(hasher, &digest);
        ck_assert_str_eq(digest.text, _i ? answers[i].sha256 : answers[i].xxh128);
    }
    lattice_hasher_free(hasher);
}
END_TEST

START_TEST(a_tensor_begins_with_its_name_type_and_shape)
{
    static const char header[] = "w\0int8\0\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0";
    lattice_hasher *described, *spelled;
    assert_ok(constructors[_i](&described, &last_error));
    assert_ok(constructors[_i](&spelled, &last_error));
    lattice_hasher_begin_tensor(described, "w", "int8", (const uint64_t[]){ 3, 256 }, 2);
    lattice_hasher_write(spelled, header, sizeof(header) - 1);

    lattice_tensor_digest got, wanted;
    lattice_hasher_digest(described, &got);
    lattice_hasher_digest(spelled, &wanted);
    ck_assert_str_eq(got.text, wanted.text);
    lattice_hasher_free(described);
    lattice_hasher_free(spelled);
}
END_TEST

START_TEST(without_memory_there_is_no_hasher)
{
    lattice_hasher *hasher = NULL;
    fail_allocation_after(0);
    lattice_status status = constructors[_i](&hasher, &last_error);
    ck_assert(allocation_failed());
    ck_assert_int_eq(status, LATTICE_ERR_NOMEM);
    ck_assert_ptr_null(hasher);
}
END_TEST

void add_tests(TCase *tests)
{
    int count = ARRAY_LENGTH(constructors);
    tcase_add_loop_test(tests, pieces_of_any_size_give_the_known_answers, 0, count);
    tcase_add_loop_test(tests, a_tensor_begins_with_its_name_type_and_shape, 0, count);
    tcase_add_loop_test(tests, without_memory_there_is_no_hasher, 0, count);
}
