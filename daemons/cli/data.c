#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

static json_t *format_name(const json_t *entry)
{
    return json_string(text_of(entry, "key"));
}

static json_t *format_bytes(const json_t *entry)
{
    return json_is_true(member(entry, "folder")) ? json_string("folder")
           : number_of(entry, "size_bytes")      ? format_size(member(entry, "size_bytes"))
                                                 : json_string("0");
}

static json_t *format_state(const json_t *copy)
{
    return json_string(strncmp(text_of(copy, "source"), "output", strlen("output")) == 0
                           ? "Not uploaded"
                       : json_is_true(member(copy, "complete")) ? "Staged"
                                                                : "Partial");
}

static const struct column entry_columns[] = {
    { "MODIFIED", "modified_time_ms", format_time },
    { "SIZE", "", format_bytes },
    { "KEY", "", format_name },
    { NULL },
};

static const struct column copy_columns[] = {
    { "SOURCE", "source" },
    { "USER", "user" },
    { "SIZE", "size_bytes", format_size },
    { "FILES", "files", format_positive },
    { "JOBS", "jobs" },
    { "LAST USED", "used_time_ms", format_time },
    { "STATE", "", format_state },
    { "PATH", "path", NULL, WHEN_WIDE },
    { NULL },
};

static json_t *absolute(const char *path)
{
    if (!*path || *path == '/' || strstr(path, "://"))
        return checked(json_string(path));
    /* A link or ".." means what it means here. */
    char *real = realpath(path, NULL), *here = current_directory();
    json_t *whole = checked(real ? json_string(real) : json_sprintf("%s/%s", here, path));
    free(real);
    free(here);
    return whole;
}

static json_t *request_with_access(const struct cli *cli, const char *key, json_t *source)
{
    const char *file = getenv("AWS_SHARED_CREDENTIALS_FILE");
    bool is_in_s3 = *json_string_value(source) != '/';
    json_t *access =
        is_in_s3 ? checked(json_pack("{s:s* s:s* s:s* s:s* s:o}", "access_key_id",
                                     getenv("AWS_ACCESS_KEY_ID"), "secret_access_key",
                                     getenv("AWS_SECRET_ACCESS_KEY"), "session_token",
                                     getenv("AWS_SESSION_TOKEN"), "profile", getenv("AWS_PROFILE"),
                                     "credentials_file", absolute(file ? file : "")))
                 : NULL;
    return checked(json_pack("{s:o s:s* s:o*}", key, source, "tenant", option(cli, "tenant"),
                             "access", access));
}

static void stream(struct cli *cli, const char *method, json_t *request,
                   int (*take)(const char *data, size_t size, void *userdata), void *userdata)
{
    char *text = checked(json_dumps(request, JSON_COMPACT));
    json_decref(request);
    lattice_error error;
    lattice_status status =
        lattice_client_stream(client_of(cli), method, text, take, userdata, &error);
    free(text);
    if (status != LATTICE_OK)
        die(&error);
}

static int add_row(const char *data, size_t size, void *listing)
{
    listing_add(listing, checked(json_pack("[o]", json_loadb(data, size, 0, NULL))));
    return 0;
}

static int list_data(struct cli *cli)
{
    expect_operands(cli, 0, 1);
    const char *url = cli->operands[0];
    if (url ? option(cli, "all") != NULL : option(cli, "recursive") != NULL)
        die_of_usage(cli, "--recursive goes with a URL, and --all without one");
    struct listing listing = { cli, url ? entry_columns : copy_columns };
    json_t *request = url ? request_with_access(cli, "url", checked(json_string(url)))
                          : checked(json_pack("{s:b}", "all_users", option(cli, "all") != NULL));
    if (option(cli, "recursive") && json_object_set_new(request, "recursive", json_true()) != 0)
        checked(NULL);
    stream(cli, url ? "ListData" : "ListStaged", request, add_row, &listing);
    listing_end(&listing);
    return EXIT_SUCCESS;
}

struct watcher {
    const struct cli *cli;
    json_t *last;
};

static int show_progress(const char *data, size_t size, void *userdata)
{
    struct watcher *watcher = userdata;
    json_t *status = checked(json_loadb(data, size, 0, NULL));
    bool is_news = !json_equal(status, watcher->last);
    json_decref(watcher->last);
    watcher->last = status;
    if (!is_news || option(watcher->cli, "quiet") || json_is_true(member(status, "complete")))
        return 0;
    double total = (double)number_of(status, "total_bytes");
    if (total > 0)
        fprintf(stderr, "%3d%%, %" PRIu64 " of %" PRIu64 " files: ",
                (int)(100 * (double)number_of(status, "staged_bytes") / total),
                number_of(status, "staged_files"), number_of(status, "total_files"));
    print_text(stderr, text_of(status, "message"));
    fputc('\n', stderr);
    return 0;
}

static int stage_data(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    struct watcher watcher = { cli };
    stream(cli, "StageData", request_with_access(cli, "source", absolute(cli->operands[0])),
           show_progress, &watcher);
    if (!print_document(cli, watcher.last)) {
        json_t *size = checked(format_size(member(watcher.last, "total_bytes")));
        uint64_t files = number_of(watcher.last, "total_files");
        say(cli, "Staged %" PRIu64 " file%s (%s)", files, files == 1 ? "" : "s",
            number_of(watcher.last, "total_bytes") ? json_string_value(size) : "empty");
        json_decref(size);
    }
    json_decref(watcher.last);
    return EXIT_SUCCESS;
}

static const struct cli_option list_options[] = {
    { "recursive", 'r', NULL, "every key below the URL, and no folders" },
    { "all", 0, NULL, "the copies of all users" },
    { NULL },
};

const struct command data_commands[] = {
    { "data ls", "[URL]", "Show what is in S3, or with no URL your staged copies", list_data,
      list_options, "  lattice data ls s3://sets/imagenet\n  lattice data ls\n" },
    { "data stage", "SOURCE", "Copy data to the fast storage ahead of a job", stage_data, NULL,
      "  lattice data stage s3://sets/imagenet\n  lattice data stage /archive/run-7\n" },
    { NULL },
};
