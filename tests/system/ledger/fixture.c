#include "fixture.h"

#include <inttypes.h>
#include <stdio.h>

lattice_ledger *ledger;
lattice_signing_key key;
char logged[1024];
static lattice_public_key first_key;

static void keep_line(lattice_log_level level, const char *message, void *unused)
{
    (void)level, (void)unused;
    snprintf(logged, sizeof(logged), "%s", message);
}

lattice_status reopen(void)
{
    lattice_ledger_free(MOVE(ledger));
    logged[0] = '\0';
    lattice_ledger_options options = { sizeof(options), scratch_directory, &first_key,
                                       SEGMENT_BYTES, keep_line };
    return lattice_ledger_new(&options, &ledger, &last_error);
}

void set_up(void)
{
    make_scratch_directory();
    assert_ok(lattice_signing_key_generate(&key, &last_error));
    first_key = lattice_signing_key_get_public(&key);
    assert_ok(reopen());
}

void tear_down(void)
{
    lattice_ledger_free(MOVE(ledger));
    remove_scratch_directory();
}

lattice_status append_batch(size_t count)
{
    char texts[16][32];
    lattice_ledger_entry entries[16];
    for (size_t i = 0; i < count; i++) {
        int size = snprintf(texts[i], sizeof(texts[i]), "entry %02" PRIu64,
                            lattice_ledger_get_size(ledger) + i);
        entries[i] = (lattice_ledger_entry){ texts[i], (size_t)size };
    }
    return lattice_ledger_append(ledger, entries, count, &last_error);
}

void append_up_to(uint64_t size)
{
    for (uint64_t have; (have = lattice_ledger_get_size(ledger)) < size;)
        assert_ok(append_batch(LESSER(size - have, 4)));
}

lattice_ledger_head signed_head(void)
{
    lattice_ledger_head head;
    assert_ok(lattice_ledger_sign_head(ledger, &key, 1234, &head, &last_error));
    return head;
}

void rotate(void)
{
    lattice_signing_key next;
    assert_ok(lattice_signing_key_generate(&next, &last_error));
    lattice_public_key next_public = lattice_signing_key_get_public(&next);
    lattice_ledger_rotation rotation;
    assert_ok(lattice_ledger_sign_rotation(ledger, &key, &next_public, &rotation, &last_error));
    assert_ok(lattice_ledger_append(ledger, &(lattice_ledger_entry){ &rotation, sizeof(rotation) },
                                    1, &last_error));
    key = next;
}

void assert_entry(uint64_t number)
{
    char expected[32];
    void *data;
    size_t size;
    assert_ok(lattice_ledger_dup_entry(ledger, number, &data, &size, &last_error));
    ck_assert_int_eq(size, snprintf(expected, sizeof(expected), "entry %02" PRIu64, number));
    ck_assert_mem_eq(data, expected, size);
    lattice_free(data);
}

void assert_sound(const lattice_ledger_head *head, uint64_t size)
{
    lattice_ledger_report report;
    assert_ok(lattice_ledger_verify(scratch_directory, head, &report, &last_error));
    ck_assert_uint_eq(report.size, size);
}
