/* The RFC 6962 vectors of the transparency-dev authors, which are not part of this project. */
#include <glob.h>
#include <jansson.h>
#include <stdio.h>

#include "../../support/data.h"
#include "../../support/test.h"

#include <lattice/ledger.h>

#include "base/base64.h"

/* Some values are not 32 bytes long, which lattice_hash cannot express. Each stands as its own
 * hash, so that the checker still sees which are equal. */
static lattice_hash hash_from(const json_t *text, bool *is_whole)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    ck_assert(lattice__base64_decode(json_string_value(text), json_string_length(text), &bytes));
    lattice_hash hash = lattice_ledger_hash_entry(bytes.data, bytes.size);
    if (bytes.size == sizeof(hash))
        memcpy(&hash, bytes.data, sizeof(hash));
    if (is_whole)
        *is_whole = bytes.size == sizeof(hash);
    return hash;
}

static uint64_t number_from(const json_t *vector, const char *key)
{
    double number = json_number_value(json_object_get(vector, key));
    return number >= 0x1p64 ? UINT64_MAX : (uint64_t)number;
}

static bool is_accepted(const json_t *vector)
{
    const json_t *hashes = json_object_get(vector, "proof");
    lattice_proof proof = { json_array_size(hashes) };
    for (size_t i = 0; i < proof.count; i++)
        proof.hashes[i] = hash_from(json_array_get(hashes, i), NULL);
    if (json_object_get(vector, "root1")) {
        lattice_hash older = hash_from(json_object_get(vector, "root1"), NULL),
                     newer = hash_from(json_object_get(vector, "root2"), NULL);
        return lattice_ledger_check_consistency(number_from(vector, "size1"), &older,
                                                number_from(vector, "size2"), &newer, &proof,
                                                NULL) == LATTICE_OK;
    }
    bool is_whole;
    lattice_hash leaf = hash_from(json_object_get(vector, "leafHash"), &is_whole),
                 root = hash_from(json_object_get(vector, "root"), NULL);
    if (!is_whole) /* The API takes no such leaf, so it must match no root. */
        leaf.bytes[0] ^= 1;
    return lattice_ledger_check_inclusion(number_from(vector, "leafIdx"), &leaf,
                                          number_from(vector, "treeSize"), &root, &proof,
                                          NULL) == LATTICE_OK;
}

START_TEST(all_196_vectors_give_their_stated_verdict)
{
    char pattern[4096];
    snprintf(pattern, sizeof(pattern), "%s/merkle/*/{,*/,*/*/}*.json", data_directory());
    glob_t found;
    ck_assert_int_eq(glob(pattern, GLOB_BRACE, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 196);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        json_t *vector = json_load_file(found.gl_pathv[i], JSON_DECODE_INT_AS_REAL, NULL);
        ck_assert_ptr_nonnull(vector);
        ck_assert_msg(is_accepted(vector) != json_is_true(json_object_get(vector, "wantErr")), "%s",
                      found.gl_pathv[i]);
        json_decref(vector);
    }
    globfree(&found);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_data();
    tcase_add_test(tests, all_196_vectors_give_their_stated_verdict);
}
