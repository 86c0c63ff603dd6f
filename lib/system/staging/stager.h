/* lattice-stager. It acts with the rights of the order's user, who owns what it writes:
 *     lock                            held while room is made
 *     UID/copies/SOURCE/              named by a hash, like VERSION and FILE
 *         lock                        held while any of the next three change
 *         files/FILE, files/FILE.part each file once, however many versions have it
 *         VERSION/record              a StagedCopy, whose time is that of its last use
 *         VERSION/content             hard links to those files; it never changes once complete
 *         holders/HOLDER              a link to the VERSION that this job or array gets
 *     UID/outputs/HOLDER.JOB/files/   LATTICE_OUTPUT_DIR
 *         seen.ATTEMPT.NODE, sent     empty */
#ifndef LATTICE_SYSTEM_STAGING_STAGER_H
#define LATTICE_SYSTEM_STAGING_STAGER_H

#include <pthread.h>
#include <stdio.h>

#include "base/error.h"
#include "core/message/message.h"
#include "lattice/v1/staging.pb-c.h"
#include "system/os/file.h"
#include "system/os/listing.h"
#include "system/s3/s3.h"

DEFINE_OWNED(FILE, fclose)

struct lattice__stager {
    const PB(StageOrder) *order;
    struct lattice__arena arena;
    int socket, cancel_fd;
    struct lattice__path home; /* The user's part of the store. */
    PB(StageReport) result;

    struct lattice__s3_config s3;
    struct lattice__s3_credentials site_keys, user_keys;
    lattice_error site_keys_fault;

    pthread_mutex_t mutex; /* For the rest. */
    pthread_cond_t steered;
    uint64_t steer_count, bytes_per_second, paid_until_us;
    PB(StagingStatus) progress;
    char trouble[sizeof(((lattice_error *)0)->message)]; /* Until bytes move again. */
    bool is_measured;
};

/* stager.c. Any thread may call these. */

void lattice__stager_count(struct lattice__stager *stager, uint64_t bytes, uint64_t files);
/* Counts bytes that have just moved, and sleeps off what was too fast. */
void lattice__stager_pace(struct lattice__stager *stager, uint64_t bytes);
void lattice__stager_set_trouble(struct lattice__stager *stager, const char *text);
void lattice__stager_set_totals(struct lattice__stager *stager, uint64_t bytes, uint64_t files);
/* Waits until the leader wants more. */
void lattice__stager_send_batch(struct lattice__stager *stager, const PB(StageReport) *batch);

/* access.c */

/* As root. */
lattice_status lattice__stager_read_site(struct lattice__stager *stager, lattice_error *error);
/* A client with the rights that the user has at `location`. */
lattice_status lattice__stager_connect(struct lattice__stager *stager,
                                       const struct lattice__s3_location *location,
                                       struct lattice__s3 **s3, lattice_error *error);

/* manifest.c: the items of a tree, in a nameless file. */

struct lattice__item {
    enum lattice__item_kind {
        LATTICE__ITEM_FILE,
        LATTICE__ITEM_DIRECTORY,
        LATTICE__ITEM_LINK
    } kind;
    mode_t mode;
    uint64_t bytes;
    struct timespec modified;
    char path[PATH_MAX];  /* Empty for the root, or else starting with a slash. */
    char stamp[PATH_MAX]; /* Of a file, it changes with its contents. Of a link, its target. */
};

struct lattice__hash {
    char text[33];
};
struct lattice__hash lattice__hash_text(const char *text);
struct lattice__hash lattice__item_hash(const struct lattice__item *item);

struct lattice__manifest {
    FILE *file;
    uint64_t bytes, file_count, sum[2];
};
lattice_status lattice__manifest_open(struct lattice__manifest *manifest, const char *directory,
                                      lattice_error *error);
void lattice__manifest_close(struct lattice__manifest *manifest);
#define lattice__manifest_close_at_exit lattice__manifest_close
lattice_status lattice__manifest_add(struct lattice__manifest *manifest,
                                     const struct lattice__item *item, lattice_error *error);
/* The same for the same items, in any order. */
struct lattice__hash lattice__manifest_version(const struct lattice__manifest *manifest);
lattice_status lattice__manifest_rewind(struct lattice__manifest *manifest, lattice_error *error);
/* Fails with NOT_FOUND at the end. */
lattice_status lattice__manifest_next(struct lattice__manifest *manifest,
                                      struct lattice__item *item, lattice_error *error);

/* crew.c */

struct lattice__chore {
    struct lattice__stager *stager;
    struct lattice__manifest *manifest;
    const struct lattice__s3_location *location; /* If not NULL, each thread has a client for it. */
    lattice_status (*handle)(void *userdata, struct lattice__s3 *s3,
                             const struct lattice__item *item, lattice_error *error);
    void *userdata;
};
/* Handles the items on up to `threads` threads. After a failure no more are begun. */
lattice_status lattice__crew_run(const struct lattice__chore *chore, size_t threads,
                                 lattice_error *error);

/* sources.c */

struct lattice__origin {
    const char *name;
    bool is_in_s3;
    struct lattice__s3_location location; /* Without a slash at its end, unless it is a folder. */
    struct lattice__manifest manifest;
};
lattice_status lattice__origin_list(struct lattice__stager *stager, struct lattice__origin *origin,
                                    lattice_error *error);
/* Appends the bytes of a file from `offset` on. Fails with STATE if it has changed. */
lattice_status lattice__origin_read(struct lattice__stager *stager,
                                    const struct lattice__origin *origin, struct lattice__s3 *s3,
                                    const struct lattice__item *item, uint64_t offset, int to,
                                    lattice_error *error);

struct stat;
/* `below` is like an item's path. */
typedef lattice_status lattice__walker(void *userdata, const char *path, const char *below,
                                       const struct stat *file, lattice_error *error);
/* Directories come before what is in them. No link is followed but `root`. */
lattice_status lattice__walk(const char *root, lattice__walker *visit, void *userdata,
                             lattice_error *error);

/* store.c */

/* As root. Sets `home`, and makes it. */
lattice_status lattice__store_make_home(struct lattice__stager *stager, lattice_error *error);
lattice_status lattice__store_make(const char *directory, lattice_error *error);
/* -1 leaves the cause in errno. */
int lattice__store_lock(const char *directory, bool may_wait);
/* The next name that does not start with a dot. Accepts NULL. */
const char *lattice__store_next_name(DIR *listing);
/* NULL unless `version` has a sound one. */
PB(StagedCopy) *lattice__record_read(struct lattice__arena *arena, const char *version);
lattice_status lattice__record_write(const char *version, const PB(StagedCopy) *record,
                                     lattice_error *error);
void lattice__record_touch(const char *version);
/* Removes the files of a source that none of its versions has. */
void lattice__store_prune(const char *source_directory);

/* sweep.c. These are called as root. */

/* Evicts what is too old, and then as much as it takes for `version` to have `bytes`. The caller
 * has locked the store, and the directory of that version's source. Fails with LIMIT. */
lattice_status lattice__store_make_room(struct lattice__stager *stager, uint64_t bytes,
                                        const char *source_directory, const char *version,
                                        lattice_error *error);

/* The tasks. The first two are run as root. */
typedef lattice_status lattice__stager_task(struct lattice__stager *stager, lattice_error *error);
lattice__stager_task lattice__stager_sweep, lattice__stager_take_inventory, lattice__stager_stage,
    lattice__stager_list, lattice__stager_upload;
/* The halves of a preparation. */
lattice__stager_task lattice__stager_find_copies, lattice__stager_open_output;

#endif
