/* Appends its arguments to a new ledger, and proves the first to someone who has only a signed
 * head.
 *
 *     cc ledger.c $(pkg-config --cflags --libs lattice-engines) && ./a.out DIRECTORY one two three
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <lattice/ledger.h>

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

/* An auditor needs no ledger: only its first key, and these. */
static void audit(const lattice_public_key *trusted, const lattice_ledger_head *head,
                  const char *entry, const lattice_proof *proof)
{
    lattice_hash leaf = lattice_ledger_hash_entry(entry, strlen(entry));
    check(lattice_ledger_check_head(head, trusted, NULL, 0, &error));
    check(lattice_ledger_check_inclusion(0, &leaf, head->size, &head->root, proof, &error));
    printf("%zu hashes prove that entry 0 is \"%s\"\n", proof->count, entry);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("Usage: ledger DIRECTORY ENTRY...\n", stderr);
        return 2;
    }
    lattice_signing_key key;
    check(lattice_signing_key_generate(&key, &error));
    lattice_public_key public_key = lattice_signing_key_get_public(&key);
    lattice_ledger_options options = { .size = sizeof(options),
                                       .directory = argv[1],
                                       .first_key = &public_key };
    lattice_ledger *ledger;
    check(lattice_ledger_new(&options, &ledger, &error));
    for (int i = 2; i < argc; i++)
        check(lattice_ledger_append(ledger, &(lattice_ledger_entry){ argv[i], strlen(argv[i]) }, 1,
                                    &error));

    lattice_ledger_head head;
    lattice_proof proof;
    check(lattice_ledger_sign_head(ledger, &key, (uint64_t)time(NULL) * 1000, &head, &error));
    check(lattice_ledger_prove_inclusion(ledger, 0, head.size, &proof, &error));
    lattice_ledger_free(ledger);

    char *text;
    check(lattice_ledger_head_dup_text(&head, &text, &error));
    fputs(text, stdout);
    lattice_free(text);
    audit(&public_key, &head, argv[2], &proof);
    check(lattice_ledger_verify(argv[1], &head, NULL, &error));
    return EXIT_SUCCESS;
}
