/* Each rank puts a key, and after a fence gets those of all. Link it with -lpmi2. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int succeeded, const char *what)
{
    if (!succeeded) {
        fprintf(stderr, "%s failed\n", what);
        exit(EXIT_FAILURE);
    }
}

struct pair {
    char key[PMI2_MAX_KEYLEN], value[PMI2_MAX_VALLEN];
};

static struct pair make_pair(int rank)
{
    struct pair pair;
    snprintf(pair.key, sizeof(pair.key), "key-%d", rank);
    snprintf(pair.value, sizeof(pair.value), "address=%d of this rank", rank);
    return pair;
}

int main(void)
{
    int spawned, size, rank, program;
    char job[PMI2_MAX_VALLEN];
    check(PMI2_Init(&spawned, &size, &rank, &program) == PMI2_SUCCESS, "PMI2_Init");
    check(PMI2_Job_GetId(job, sizeof(job)) == PMI2_SUCCESS, "PMI2_Job_GetId");

    struct pair own = make_pair(rank);
    check(PMI2_KVS_Put(own.key, own.value) == PMI2_SUCCESS, "PMI2_KVS_Put");
    check(PMI2_KVS_Fence() == PMI2_SUCCESS, "PMI2_KVS_Fence");
    int matches = 0;
    for (int other = 0; other < size; other++) {
        struct pair expected = make_pair(other);
        char value[PMI2_MAX_VALLEN];
        int length;
        check(PMI2_KVS_Get(job, PMI2_ID_NULL, expected.key, value, sizeof(value), &length) ==
                  PMI2_SUCCESS,
              "PMI2_KVS_Get");
        matches += strcmp(value, expected.value) == 0;
    }
    printf("rank %d of %d: %d keys\n", rank, size, matches);
    check(PMI2_Finalize() == PMI2_SUCCESS, "PMI2_Finalize");
    return matches == size ? EXIT_SUCCESS : EXIT_FAILURE;
}
