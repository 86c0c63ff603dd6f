/* Durable appends beside a bare loop that does the least that they must, and what a proof reads.
 * Usage: bench-ledger EMPTY_DIRECTORY */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define OPENSSL_API_COMPAT 10100
#include <openssl/sha.h>

#include <lattice/ledger.h>

#include "bench.h"

enum {
    ENTRY_BYTES = 256,
    BATCH = 1000,
    BATCHES = 500,
    ROUNDS = 5,
    LARGE_SIZE = 10000000,
    PROOFS = 10000,
};

static uint8_t batch[BATCH][ENTRY_BYTES];

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void number_batch(uint64_t first)
{
    for (uint64_t i = 0; i < BATCH; i++)
        memcpy(batch[i], &(uint64_t){ first + i }, sizeof(uint64_t));
}

static lattice_hash hash(uint8_t prefix, const void *bytes, size_t size)
{
    lattice_hash result;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, &prefix, 1);
    SHA256_Update(&context, bytes, size);
    SHA256_Final(result.bytes, &context);
    return result;
}

/* It keeps no hash on disk, and no index. */
static double bare_rate(const char *name, lattice_hash *root)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    lattice_hash stack[65];
    size_t depth = 0;
    double began = seconds();
    for (uint64_t size = 0; size < BATCH * BATCHES;) {
        number_batch(size);
        for (int i = 0; i < BATCH; i++, size++) {
            stack[depth++] = hash(0, batch[i], ENTRY_BYTES);
            for (uint64_t carry = size; carry & 1; carry >>= 1, depth--)
                stack[depth - 2] = hash(1, &stack[depth - 2], 2 * sizeof(*stack));
        }
        require(write(fd, batch, sizeof(batch)) == sizeof(batch) && fdatasync(fd) == 0);
    }
    double rate = BATCH * BATCHES / (seconds() - began);
    for (; depth > 1; depth--)
        stack[depth - 2] = hash(1, &stack[depth - 2], 2 * sizeof(*stack));
    *root = stack[0];
    close(fd);
    return rate;
}

static lattice_ledger *filled_ledger(const char *name, uint64_t size, size_t entry_bytes)
{
    lattice_public_key key = lattice_signing_key_get_public(&(lattice_signing_key){ { 1 } });
    lattice_ledger_options options = { sizeof(options), name, &key };
    lattice_ledger *ledger;
    require(lattice_ledger_new(&options, &ledger, &error) == LATTICE_OK);
    lattice_ledger_entry entries[BATCH];
    for (int i = 0; i < BATCH; i++)
        entries[i] = (lattice_ledger_entry){ batch[i], entry_bytes };
    for (uint64_t first = 0; first < size; first += BATCH) {
        number_batch(first);
        require(lattice_ledger_append(ledger, entries, BATCH, &error) == LATTICE_OK);
    }
    return ledger;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int report_appends(void)
{
    double ours[ROUNDS], bare[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        char name[32];
        lattice_hash expected, root;
        snprintf(name, sizeof(name), "bare-%d", round);
        bare[round] = bare_rate(name, &expected);
        snprintf(name, sizeof(name), "ledger-%d", round);
        double began = seconds();
        lattice_ledger *ledger = filled_ledger(name, BATCH * BATCHES, ENTRY_BYTES);
        ours[round] = BATCH * BATCHES / (seconds() - began);
        require(lattice_ledger_read_root(ledger, BATCH * BATCHES, &root, &error) == LATTICE_OK &&
                memcmp(&root, &expected, sizeof(root)) == 0);
        lattice_ledger_free(ledger);
        sync();
    }
    qsort(ours, ROUNDS, sizeof(*ours), compare);
    qsort(bare, ROUNDS, sizeof(*bare), compare);
    double ratio = ours[ROUNDS / 2] / bare[ROUNDS / 2];
    printf("Durable appends per second: %.0f, and %.0f for the bare loop. Ratio %.2f; target >= "
           "0.5%s\n",
           ours[ROUNDS / 2], bare[ROUNDS / 2], ratio, ratio >= 0.5 ? "" : "  MISSED");
    return ratio >= 0.5;
}

/* As the kernel counts them, leaving out what this function reads. */
static uint64_t bytes_read(void)
{
    static uint64_t own;
    char text[512] = "";
    int fd = open("/proc/self/io", O_RDONLY);
    ssize_t size = read(fd, text, sizeof(text) - 1);
    require(size > 0 && strncmp(text, "rchar:", 6) == 0);
    close(fd);
    uint64_t total = strtoull(text + 6, NULL, 10) - own;
    own += (uint64_t)size;
    return total;
}

static int report_proofs(void)
{
    lattice_ledger *ledger = filled_ledger("large", LARGE_SIZE, sizeof(uint64_t));
    uint64_t most = 0;
    for (uint64_t i = 0; i < 2 * PROOFS; i++) {
        uint64_t size = LARGE_SIZE - i / 2, number = i * 2654435761 % size;
        lattice_proof proof;
        lattice_hash root, old_root, leaf = lattice_ledger_hash_entry(&number, sizeof(number));
        require(lattice_ledger_read_root(ledger, size, &root, &error) == LATTICE_OK &&
                lattice_ledger_read_root(ledger, number + 1, &old_root, &error) == LATTICE_OK);
        uint64_t before = bytes_read();
        require((i % 2 ? lattice_ledger_prove_consistency(ledger, number + 1, size, &proof, &error)
                       : lattice_ledger_prove_inclusion(ledger, number, size, &proof, &error)) ==
                LATTICE_OK);
        uint64_t hashes = (bytes_read() - before) / sizeof(lattice_hash);
        most = hashes > most ? hashes : most;
        require((i % 2 ? lattice_ledger_check_consistency(number + 1, &old_root, size, &root,
                                                          &proof, &error)
                       : lattice_ledger_check_inclusion(number, &leaf, size, &root, &proof,
                                                        &error)) == LATTICE_OK);
    }
    lattice_ledger_free(ledger);
    double bound = 2 * log2(LARGE_SIZE);
    printf("Most hashes that a proof read at %d entries: %d; target <= %.1f%s\n", LARGE_SIZE,
           (int)most, bound, (double)most <= bound ? "" : "  MISSED");
    return (double)most <= bound;
}

int main(int argc, char **argv)
{
    require(argc == 2 && chdir(argv[1]) == 0);
    int appends_are_met = report_appends();
    return report_proofs() && appends_are_met ? EXIT_SUCCESS : EXIT_FAILURE;
}
