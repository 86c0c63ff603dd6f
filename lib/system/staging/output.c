/* A job's output directory, and its upload. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "system/enclosure/calls.h"
#include "system/staging/rules.h"
#include "system/staging/stager.h"

struct output {
    struct lattice__stager *stager;
    struct lattice__path directory, files;
    struct lattice__s3_location folder;
    struct lattice__manifest manifest;
    lattice_error bad_name; /* The first. */
    const char *left_out;   /* The first of the things that have no data. */
    size_t left_out_count;
};

static void close_output_at_exit(struct output *output)
{
    lattice__manifest_close(&output->manifest);
}

static lattice_status find_output(struct output *output, lattice_error *error)
{
    struct lattice__stager *stager = output->stager;
    output->directory = lattice__path_format("%s/outputs/%" PRIu64 ".%" PRIu64, stager->home.text,
                                             stager->order->holder, stager->order->allocation);
    output->files = lattice__path_join(output->directory.text, "files");
    stager->result.output_directory = lattice__arena_strdup(&stager->arena, output->files.text);
    if (!stager->result.output_directory)
        return lattice__fail_nomem(error);
    TRY(lattice__s3_location_parse(stager->order->output, &output->folder, error));
    return lattice__s3_location_join(&output->folder, "", &output->folder, error);
}

static lattice_status mark(const struct output *output, const char *name, lattice_error *error)
{
    struct lattice__path path = lattice__path_join(output->directory.text, name);
    OWNED(close) int fd = open(path.text, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
    return fd < 0 ? lattice__fail_errno(error, errno, "", "cannot write %s", path.text)
                  : LATTICE_OK;
}

lattice_status lattice__stager_open_output(struct lattice__stager *stager, lattice_error *error)
{
    const PB(StageOrder) *order = stager->order;
    struct output output = { stager };
    TRY(find_output(&output, error));
    if (order->is_first) {
        /* It is better to hear of missing credentials before the work than after it. */
        OWNED(lattice__s3_free) struct lattice__s3 *s3 = NULL;
        TRY(lattice__stager_connect(stager, &output.folder, &s3, error));
        unlink(lattice__path_join(output.directory.text, "sent").text);
    }
    TRY(lattice__store_make(lattice__path_join(stager->home.text, "outputs").text, error));
    TRY(lattice__store_make(output.directory.text, error));
    TRY(lattice__store_make(output.files.text, error));
    return mark(&output, lattice__path_format("seen.%u.%s", order->attempt, order->site->node).text,
                error);
}

static lattice_status check_shared(const struct output *output, lattice_error *error)
{
    const PB(StageOrder) *order = output->stager->order;
    struct lattice__path prefix = lattice__path_format("seen.%u.", order->attempt);
    OWNED(closedir) DIR *marks = opendir(output->directory.text);
    uint32_t count = 0;
    for (const char *name; (name = lattice__store_next_name(marks));)
        count += lattice__text_starts_with(name, prefix.text);
    if (count < order->node_count)
        return lattice__fail(error, LATTICE_ERR_STATE, "",
                             "only %u of its %u nodes share staging.dir", count, order->node_count);
    return LATTICE_OK;
}

/* NULL if `below` can be a key. */
static const char *find_fault(const struct output *output, const char *below)
{
    if (!lattice__text_is_utf8(below, strlen(below)))
        return "is not UTF-8";
    if (strlen(output->folder.key) + strlen(below + 1) > LATTICE__S3_LONGEST_KEY)
        return "is too long for a key";
    return lattice__key_climbs(below) ? "could lead out of the folder in S3" : NULL;
}

static lattice_status add_file(void *userdata, const char *path, const char *below,
                               const struct stat *entry, lattice_error *error)
{
    struct output *output = userdata;
    struct stat file;
    if (S_ISDIR(entry->st_mode))
        return LATTICE_OK;
    if (!*below)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "it is no longer a directory");
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) {
        if (!output->left_out_count++)
            output->left_out = lattice__arena_strdup(&output->stager->arena, below + 1);
        return LATTICE_OK;
    }
    /* The others go all the same. */
    const char *fault = find_fault(output, below);
    if (fault) {
        if (!output->bad_name.status)
            lattice__describe(&output->bad_name, LATTICE_ERR_INVALID, "", "the name \"%.60s\" %s",
                              below + 1, fault);
        return LATTICE_OK;
    }
    struct lattice__item item = { LATTICE__ITEM_FILE, .bytes = (uint64_t)file.st_size };
    snprintf(item.path, sizeof(item.path), "%s", below);
    return lattice__manifest_add(&output->manifest, &item, error);
}

static lattice_status send_file(void *userdata, struct lattice__s3 *s3,
                                const struct lattice__item *item, lattice_error *error)
{
    struct output *output = userdata;
    struct lattice__s3_location location;
    struct stat file;
    TRY(lattice__s3_location_join(&output->folder, item->path + 1, &location, error));
    struct lattice__path path = lattice__path_format("%s%s", output->files.text, item->path);
    OWNED(close)
    int fd = lattice__open_resolving(AT_FDCWD, path.text, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (fd < 0 || fstat(fd, &file) != 0)
        return lattice__fail_errno(error, errno, "", "cannot read \"%.60s\"", item->path + 1);
    TRY(lattice__s3_put_from_fd(s3, &location, fd, (uint64_t)file.st_size, error));
    lattice__stager_count(output->stager, item->bytes, 1);
    return LATTICE_OK;
}

static lattice_status tell_of_left_out(struct output *output, lattice_error *error)
{
    char *text = lattice__arena_calloc(&output->stager->arena, sizeof(error->message), 1);
    if (output->stager->arena.failed)
        return lattice__fail_nomem(error);
    lattice__text_format(text, sizeof(error->message),
                         "what is not a file was not uploaded: \"%.60s\" and %zu more, in %s",
                         output->left_out, output->left_out_count - 1, output->files.text);
    output->stager->result.message = text;
    return LATTICE_OK;
}

lattice_status lattice__stager_upload(struct lattice__stager *stager, lattice_error *error)
{
    OWNED(close_output) struct output output = { stager };
    TRY(find_output(&output, error));
    /* An agent that was restarted may not have heard of it. */
    if (lstat(lattice__path_join(output.directory.text, "sent").text, &(struct stat){ 0 }) == 0)
        return LATTICE_OK;
    TRY(lattice__manifest_open(&output.manifest, stager->home.text, error));
    TRY(lattice__walk(output.files.text, add_file, &output, error));
    lattice__stager_set_totals(stager, output.manifest.bytes, output.manifest.file_count);
    struct lattice__chore chore = { stager, &output.manifest, &output.folder, send_file, &output };
    TRY(lattice__crew_run(&chore, stager->order->site->streams, error));
    if (output.bad_name.status)
        return lattice__error_copy(error, &output.bad_name);
    TRY(check_shared(&output, error));
    if (output.left_out_count)
        return tell_of_left_out(&output, error);
    TRY(mark(&output, "sent", error));
    if (!stager->order->keeps_output)
        lattice__directory_remove(output.files.text);
    return LATTICE_OK;
}
