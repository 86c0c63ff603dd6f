#include "system/enclosure/site_scripts.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/command.h"
#include "system/os/file.h"

struct series {
    const char *kind, *job;
    const PB(SiteScripts) *scripts;
    bool stops_at_failure;
    const char **env;
    lattice_error failure; /* The first. */
};

static void log_lines(const struct series *series, const char *path, const char *text)
{
    for (size_t size; *(text += strspn(text, "\n")); text += size) {
        char line[1024];
        size = strcspn(text, "\n");
        lattice__text_format(line, sizeof(line), "%s %s of job %s: %.*s", series->kind, path,
                             series->job, (int)size, text);
        dprintf(STDERR_FILENO, "%s\n", line);
    }
}

/* The job's user reads the error, so what the script has printed is not in it. */
static lattice_status run_program(const struct series *series, const char *path,
                                  lattice_error *error)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return lattice__fail_errno(error, errno, "", "cannot be run");
    if ((file.st_uid != 0 && file.st_uid != geteuid()) || (file.st_mode & S_IWOTH))
        return lattice__fail(error, LATTICE_ERR_DENIED, "", "is not run, as others can change it");
    struct lattice__program_run run = { (const char *[]){ path, NULL }, series->env,
                                        series->scripts->timeout_ms, -1 };
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    lattice_error cause;
    lattice_status status = lattice__program_run(&run, &result, &cause);
    log_lines(series, path, lattice__text_field(result.output.data));
    log_lines(series, path, lattice__text_field(result.errors.data));
    if (status == LATTICE_ERR_TIMEOUT)
        return lattice__fail(error, status, "", "did not end within %g s",
                             (double)run.limit_ms / 1000);
    if (status != LATTICE_OK)
        return lattice__fail(error, status, "", "failed: %s", cause.message);
    if (result.exit_code)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "exited with %d", result.exit_code);
    return LATTICE_OK;
}

static void run_one(struct series *series, const char *path)
{
    lattice_error cause;
    if ((series->failure.status && series->stops_at_failure) ||
        run_program(series, path, &cause) == LATTICE_OK)
        return;
    log_lines(series, path, cause.message);
    if (!series->failure.status)
        lattice__describe(&series->failure, LATTICE_ERR_SYSTEM, "", "the %s %s %s", series->kind,
                          path, cause.message);
}

/* Not what editors and package managers leave behind. */
static int is_meant(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return *name != '.' && !lattice__text_ends_with(name, "~") && !strstr(name, ".dpkg-") &&
           !strstr(name, ".rpm");
}

static void run_path(struct series *series, const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_meant, alphasort);
    if (count < 0) {
        run_one(series, path);
        return;
    }
    for (int i = 0; i < count; i++) {
        struct lattice__path each = lattice__path_join(path, entries[i]->d_name);
        struct stat file;
        if (stat(each.text, &file) != 0 || (S_ISREG(file.st_mode) && (file.st_mode & 0111)))
            run_one(series, each.text);
        free(entries[i]);
    }
    free(entries);
}

/* `more` ends with NULL, and has at most one. */
static lattice_status run_series(struct series *series, const char *const *more,
                                 lattice_error *error)
{
    static const char job_variable[] = "LATTICE_ALLOC_ID=";
    const PB(SiteScripts) *scripts = series->scripts;
    if (!scripts)
        return LATTICE_OK;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const char **next = series->env =
        lattice__arena_calloc(&arena, scripts->n_env + 2, sizeof(char *));
    if (!next)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < scripts->n_env; i++) {
        *next++ = scripts->env[i];
        if (lattice__text_starts_with(scripts->env[i], job_variable))
            series->job = scripts->env[i] + strlen(job_variable);
    }
    while (*more)
        *next++ = *more++;
    for (size_t i = 0; i < scripts->n_paths; i++)
        run_path(series, scripts->paths[i]);
    return series->failure.status ? lattice__error_copy(error, &series->failure) : LATTICE_OK;
}

lattice_status lattice__prologue_run(const PB(SiteScripts) *scripts, lattice_error *error)
{
    return run_series(&(struct series){ "prologue", "", scripts, true }, (const char *[]){ NULL },
                      error);
}

lattice_status lattice__epilogue_run(const PB(SiteScripts) *scripts, const PB(Outcome) *outcome,
                                     lattice_error *error)
{
    char exit_code[40];
    snprintf(exit_code, sizeof(exit_code), "LATTICE_EXIT_CODE=%d", outcome->exit_code);
    return run_series(&(struct series){ "epilogue", "", scripts, false },
                      (const char *[]){ outcome->has_exit_code_case ? exit_code : NULL, NULL },
                      error);
}
