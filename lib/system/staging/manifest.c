#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#include "system/staging/stager.h"

#define FIXED_BYTES offsetof(struct lattice__item, path)

static struct lattice__hash spell(uint64_t high, uint64_t low)
{
    struct lattice__hash hash;
    snprintf(hash.text, sizeof(hash.text), "%016" PRIx64 "%016" PRIx64, high, low);
    return hash;
}

struct lattice__hash lattice__hash_text(const char *text)
{
    XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
    return spell(hash.high64, hash.low64);
}

static XXH128_hash_t hash_item(const struct lattice__item *item)
{
    char text[sizeof(*item) + 64];
    int size = snprintf(text, sizeof(text), "%d %" PRIu64 " %s%c%s", item->kind, item->bytes,
                        item->path, 0, item->stamp);
    return XXH3_128bits(text, (size_t)size);
}

struct lattice__hash lattice__item_hash(const struct lattice__item *item)
{
    XXH128_hash_t hash = hash_item(item);
    return spell(hash.high64, hash.low64);
}

struct lattice__hash lattice__manifest_version(const struct lattice__manifest *manifest)
{
    return spell(manifest->sum[0], manifest->sum[1]);
}

lattice_status lattice__manifest_open(struct lattice__manifest *manifest, const char *directory,
                                      lattice_error *error)
{
    struct lattice__path path = lattice__path_join(directory, "list-XXXXXX");
    OWNED(close) int fd = mkostemp(path.text, O_CLOEXEC);
    if (fd < 0 || unlink(path.text) != 0 || !(manifest->file = fdopen(fd, "w+")))
        return lattice__fail_errno(error, errno, "", "cannot write in %s", directory);
    lattice__move_fd(&fd);
    return LATTICE_OK;
}

void lattice__manifest_close(struct lattice__manifest *manifest)
{
    if (manifest->file)
        fclose(MOVE(manifest->file));
}

static lattice_status fail_to_write(lattice_error *error)
{
    return lattice__fail_errno(error, errno, "The staging directory may be full.",
                               "cannot write the list of files");
}

lattice_status lattice__manifest_add(struct lattice__manifest *manifest,
                                     const struct lattice__item *item, lattice_error *error)
{
    XXH128_hash_t hash = hash_item(item);
    manifest->sum[0] += hash.high64;
    manifest->sum[1] += hash.low64;
    manifest->bytes += item->bytes;
    manifest->file_count += item->kind == LATTICE__ITEM_FILE;
    if (fwrite(item, FIXED_BYTES, 1, manifest->file) != 1 ||
        fprintf(manifest->file, "%s%c%s%c", item->path, 0, item->stamp, 0) < 0)
        return fail_to_write(error);
    return LATTICE_OK;
}

lattice_status lattice__manifest_rewind(struct lattice__manifest *manifest, lattice_error *error)
{
    return fseek(manifest->file, 0, SEEK_SET) == 0 ? LATTICE_OK : fail_to_write(error);
}

static bool read_text(FILE *file, char text[PATH_MAX])
{
    for (size_t i = 0; i < PATH_MAX; i++) {
        int character = getc_unlocked(file);
        text[i] = (char)character;
        if (character <= 0)
            return character == 0;
    }
    return false;
}

lattice_status lattice__manifest_next(struct lattice__manifest *manifest,
                                      struct lattice__item *item, lattice_error *error)
{
    FILE *file = manifest->file;
    size_t size = fread(item, 1, FIXED_BYTES, file);
    if (!size && !ferror(file))
        return LATTICE_ERR_NOT_FOUND;
    if (size != FIXED_BYTES || !read_text(file, item->path) || !read_text(file, item->stamp))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "Check the staging directory.",
                             "cannot read the list of files back");
    return LATTICE_OK;
}
