#include "system/images/seal.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "base/error.h"
#include "base/map.h"
#include "system/os/clock.h"
#include "system/os/file.h"

DEFINE_OWNED(FTS, fts_close)

/* Sums, so that the order of a directory does not matter. */
struct tally {
    struct lattice__arena *arena;
    bool reads_content;
    uint64_t content, stamp, size_bytes;
    struct lattice__map linked; /* The hashes of files that have several names, by inode. */
};

static bool hash_file(const char *path, uint64_t *hash)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    char piece[1 << 17];
    for (ssize_t size; (size = read(fd, piece, sizeof(piece))) != 0;) {
        if (size < 0)
            return false;
        XXH3_64bits_update(&state, piece, (size_t)size);
    }
    *hash = XXH3_64bits_digest(&state);
    return true;
}

static bool hash_content(struct tally *tally, const FTSENT *entry, uint64_t *hash)
{
    const struct stat *file = entry->fts_statp;
    if (S_ISLNK(file->st_mode)) {
        char target[PATH_MAX];
        ssize_t size = readlink(entry->fts_path, target, sizeof(target));
        *hash = size < 0 ? 0 : XXH3_64bits(target, (size_t)size);
        return size >= 0;
    }
    if (!S_ISREG(file->st_mode))
        return true;
    uint64_t *known = lattice__map_get(&tally->linked, file->st_ino);
    if (known) {
        *hash = *known;
        return true;
    }
    if (!hash_file(entry->fts_path, hash))
        return false;
    known = file->st_nlink > 1 ? lattice__arena_memdup(tally->arena, hash, sizeof(*hash)) : NULL;
    if (known)
        lattice__map_put(&tally->linked, file->st_ino, known);
    return true;
}

static bool add_entry(struct tally *tally, const FTSENT *entry, const char *name)
{
    const struct stat *file = entry->fts_statp;
    uint64_t seed = XXH3_64bits_withSeed(name, strlen(name), file->st_mode), content = 0;
    int64_t facts[] = { (int64_t)file->st_ino, file->st_size, file->st_ctim.tv_sec,
                        file->st_ctim.tv_nsec };
    if (tally->reads_content && !hash_content(tally, entry, &content))
        return false;
    tally->stamp += XXH3_64bits_withSeed(facts, sizeof(facts), seed);
    tally->content += XXH3_64bits_withSeed(&content, sizeof(content), seed);
    /* Some file systems count the blocks only once they have written them. */
    uint64_t bytes = (uint64_t)GREATER(file->st_size, file->st_blocks * 512);
    tally->size_bytes += S_ISDIR(file->st_mode) ? bytes : bytes / GREATER(file->st_nlink, 1);
    return true;
}

static lattice_status add_tree(struct tally *tally, const char *directory, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer boot = { 0 };
    TRY(lattice__file_read("/proc/sys/kernel/random/boot_id", 100, &boot, error));
    tally->stamp = XXH3_64bits(boot.data, boot.size);
    OWNED(fts_close)
    FTS *tree = fts_open((char *[]){ (char *)directory, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return lattice__fail_errno(error, errno, "", "cannot read %s", directory);
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        const char *name = entry->fts_path + strlen(directory);
        int info = entry->fts_info;
        if (info == FTS_ERR || info == FTS_NS || info == FTS_DNR ||
            (info != FTS_DP && !add_entry(tally, entry, name)))
            return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "cannot read %s", entry->fts_path);
    }
    return LATTICE_OK;
}

lattice_status lattice__seal_make(struct lattice__arena *arena, const char *directory,
                                  PB(ImageSeal) **seal, lattice_error *error)
{
    struct tally tally = { arena, .reads_content = true };
    lattice_status status = add_tree(&tally, directory, error);
    lattice__map_clear(&tally.linked);
    TRY(status);
    PB(ImageSeal) made = PB_INIT(IMAGE_SEAL);
    made.content = PB_BYTES_OF(tally.content);
    made.stamp = PB_BYTES_OF(tally.stamp);
    made.read_time_ms = lattice__wall_ms();
    made.size_bytes = tally.size_bytes;
    *seal = lattice__message_copy(arena, &made);
    return *seal ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__seal_renew(struct lattice__arena *arena, const char *directory,
                                   PB(ImageSeal) *old, PB(ImageSeal) **seal, lattice_error *error)
{
    struct tally tally = { arena };
    uint64_t stamp;
    *seal = old;
    TRY(add_tree(&tally, directory, error));
    if (PB_COPY_BYTES(stamp, old->stamp) && stamp == tally.stamp)
        return LATTICE_OK;
    TRY(lattice__seal_make(arena, directory, seal, error));
    if ((*seal)->content.len != old->content.len ||
        memcmp((*seal)->content.data, old->content.data, old->content.len) != 0)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "hash mismatch in %s", directory);
    return LATTICE_OK;
}
