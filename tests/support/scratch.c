#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "test.h"

char scratch_directory[64];

void make_scratch_directory(void)
{
    snprintf(scratch_directory, sizeof(scratch_directory), "/tmp/lattice-test-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(scratch_directory));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void remove_scratch_directory(void)
{
    nftw(scratch_directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
