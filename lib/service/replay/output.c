/* Writes a replay's reports into a directory. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lattice/replay.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/os/file.h"

/* A trace names people, so the caller's umask decides who may read these. */
static lattice_status make_directories(const char *path, lattice_error *error)
{
    OWNED(lattice_free) char *copy = lattice__format("%s/", path);
    if (!copy)
        return lattice__fail_nomem(error);
    for (char *slash = strchr(copy + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(copy, 0777) != 0 && errno != EEXIST)
            return lattice__fail_errno(error, errno, "Choose a place where you may write.",
                                       "cannot make the directory %s", copy);
        *slash = '/';
    }
    return LATTICE_OK;
}

static lattice_status write_file(const char *directory, const char *name, const char *text,
                                 lattice_error *error)
{
    struct lattice__path path = lattice__path_join(directory, name);
    OWNED(close) int fd = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || !lattice__write_all(fd, text, strlen(text)) || close(lattice__move_fd(&fd)) != 0)
        return lattice__fail_errno(error, errno, "", "cannot write %s/%s", directory, name);
    return LATTICE_OK;
}

lattice_status lattice_replay_save(const lattice_replay *replay,
                                   const lattice_replay *const *baselines, const char *directory,
                                   lattice_error *error)
{
    /* The summary is last, so that a new one shows that the others are whole. */
    static const struct {
        lattice_replay_report report;
        const char *name;
    } files[] = {
        { LATTICE_REPORT_WEIGHTS, "weights.yaml" },
        { LATTICE_REPORT_JOBS, "jobs.csv" },
        { LATTICE_REPORT_PAGE, "report.html" },
        { LATTICE_REPORT_SUMMARY, "summary.json" },
    };
    if (!*directory)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the directory's name is empty");
    TRY(make_directories(directory, error));
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        if (files[i].report == LATTICE_REPORT_WEIGHTS && !lattice_replay_get_tuning(replay))
            continue;
        OWNED(lattice_free) char *text = NULL;
        TRY(lattice_replay_dup_report(replay, baselines, files[i].report, &text, error));
        TRY(write_file(directory, files[i].name, text, error));
    }
    return LATTICE_OK;
}
