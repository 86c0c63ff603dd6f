/* The S3 client as a program, for tests/e2e/test_s3.py. It is set up by the environment, and a byte
 * on its standard input cancels it.
 *     put URL FILE | get URL FILE [OFFSET BYTES [ETAG]] | head URL | delete URL | list URL
 * [DELIMITER]
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "system/os/file.h"
#include "system/s3/s3.h"

static void on_retry(void *userdata, const lattice_error *failure)
{
    (void)userdata;
    fprintf(stderr, "retry: %s\n", failure->message);
}

static lattice_status print_entry(void *userdata, const struct lattice__s3_entry *entry,
                                  lattice_error *error)
{
    (void)userdata, (void)error;
    printf("%s %" PRIu64 " %" PRIu64 " %s %s%c", entry->is_folder ? "folder" : "object",
           entry->object.bytes, entry->object.modified_ms, entry->object.etag, entry->location.key,
           0);
    return LATTICE_OK;
}

static lattice_status act(struct lattice__s3 *s3, int count, char **words, lattice_error *error)
{
    struct lattice__s3_entry entry = { 0 };
    TRY(lattice__s3_location_parse(words[2], &entry.location, error));
    if (strcmp(words[1], "list") == 0)
        return lattice__s3_list(s3, &entry.location, words[3], print_entry, NULL, error);
    if (strcmp(words[1], "delete") == 0)
        return lattice__s3_delete(s3, &entry.location, error);
    if (strcmp(words[1], "head") == 0) {
        TRY(lattice__s3_head(s3, &entry.location, &entry.object, error));
        return print_entry(NULL, &entry, error);
    }
    bool is_put = strcmp(words[1], "put") == 0;
    OWNED(close) int fd = open(words[3], is_put ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (fd < 0)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "cannot open %s", words[3]);
    if (is_put)
        return lattice__s3_put_from_fd(s3, &entry.location, fd, (uint64_t)lseek(fd, 0, SEEK_END),
                                       error);
    struct lattice__s3_range range = { 0 };
    if (count > 5)
        range = (struct lattice__s3_range){ strtoull(words[4], NULL, 10),
                                            strtoull(words[5], NULL, 10), words[6] };
    return lattice__s3_get_to_fd(s3, &entry.location, &range, fd, error);
}

static lattice_status run(int count, char **words, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(lattice__s3_free) struct lattice__s3 *s3 = NULL;
    struct lattice__s3_config config;
    TRY(lattice__s3_config_from_environment(&config, &arena, error));
    struct lattice__s3_options options = { &config, STDIN_FILENO, .on_retry = on_retry };
    TRY(lattice__s3_new(&options, &s3, error));
    return act(s3, count, words, error);
}

int main(int count, char **words)
{
    lattice_error error = { LATTICE_ERR_INVALID, "too few operands" };
    if (count > 2 && run(count, words, &error) == LATTICE_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n%s\n", lattice_status_name(error.status), error.message, error.hint);
    return EXIT_FAILURE;
}
