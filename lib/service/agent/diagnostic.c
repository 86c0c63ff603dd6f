#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "service/agent/probes.h"
#include "system/os/file.h"
#include "system/os/process.h"

enum {
    LIMIT_MS = 2 * 60 * 60 * 1000,
    KILL_GRACE_MS = 3000,
    /* dcgmi exits with the low byte of a dcgmReturn_t. */
    EXIT_ISOLATE = 205, /* DCGM_ST_NVVS_ISOLATE_ERROR */
    EXIT_FAILED = 226,  /* DCGM_ST_NVVS_ERROR, which a fault of the set-up also gives. */
};

struct diagnostic {
    struct lattice__list link;
    struct lattice__probes *probes;
    size_t gpu;
    pid_t pid;
    int process, output;
    struct lattice__watch *watch;
    struct lattice__timer *timer;
    bool is_stopping, is_cancelled;
};

static void free_diagnostic(struct diagnostic *diagnostic)
{
    if (diagnostic->pid) {
        kill(-diagnostic->pid, SIGKILL);
        poll(&(struct pollfd){ diagnostic->process, POLLIN }, 1, 100);
        waitpid(diagnostic->pid, NULL, WNOHANG);
    }
    lattice__watch_free(diagnostic->watch);
    lattice__timer_free(diagnostic->timer);
    lattice__close_at_exit(&diagnostic->process);
    lattice__close_at_exit(&diagnostic->output);
    lattice__list_remove(&diagnostic->link);
    lattice_free(diagnostic);
}

DEFINE_OWNED(struct diagnostic, free_diagnostic)

/* The tests run in DCGM's own daemon, which dcgmi stops only if it is asked gently. */
static void stop(void *userdata)
{
    struct diagnostic *diagnostic = userdata;
    kill(-diagnostic->pid, diagnostic->is_stopping ? SIGKILL : SIGTERM);
    if (!diagnostic->is_stopping)
        lattice__timer_start(diagnostic->timer, KILL_GRACE_MS);
    diagnostic->is_stopping = true;
}

/* Its output from the first line that reports a failure, without the rules of its table. */
static void summarize(int output, char *summary, size_t capacity)
{
    char text[32 << 10];
    ssize_t size = pread(output, text, sizeof(text) - 1, 0);
    text[GREATER(size, 0)] = '\0';
    char *first = strstr(text, "Fail"), *rest;
    while (first && first > text && first[-1] != '\n')
        first--;
    size_t used = 0;
    *summary = '\0';
    for (char *word = strtok_r(first ? first : text, "| \t\r\n", &rest); word;
         word = strtok_r(NULL, "| \t\r\n", &rest)) {
        if (*word != '+')
            lattice__text_format(summary + used, capacity - used, " %s", word);
        used += strlen(summary + used);
    }
}

static lattice_probe_outcome outcome_of(const struct diagnostic *diagnostic, int exit_code)
{
    if (diagnostic->is_stopping)
        return LATTICE_PROBE_TIMED_OUT;
    switch (exit_code) {
    case 0:
        return LATTICE_PROBE_PASSED;
    case EXIT_ISOLATE:
        return LATTICE_PROBE_MISMATCH;
    case EXIT_FAILED:
        return LATTICE_PROBE_INCONCLUSIVE;
    default:
        return LATTICE_PROBE_SKIPPED;
    }
}

static void on_exit_of(void *userdata)
{
    OWNED(free_diagnostic) struct diagnostic *diagnostic = userdata;
    int status;
    bool has_exited = waitpid(diagnostic->pid, &status, WNOHANG) > 0 && WIFEXITED(status);
    diagnostic->pid = 0;
    struct lattice__probing *probing = lattice__probes_touch(diagnostic->probes);
    if (diagnostic->is_cancelled)
        return;
    int exit_code = has_exited ? WEXITSTATUS(status) : -1;
    char summary[200], detail[256] = "dcgmi was killed";
    summarize(diagnostic->output, summary, sizeof(summary));
    if (has_exited)
        snprintf(detail, sizeof(detail), "dcgmi exited with %d:%s", exit_code, summary);
    lattice__probing_on_result(
        probing, &(lattice_probe_result){ .device = diagnostic->gpu,
                                          .outcome = outcome_of(diagnostic, exit_code),
                                          .detail = exit_code ? detail : "" });
}

static lattice_status find_program(const struct lattice__agent_config *config,
                                   struct lattice__path *program, lattice_error *error)
{
    if (config->dcgmi && strcmp(config->dcgmi, "off") == 0)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "gpus.dcgmi is off");
    if (config->dcgmi) {
        snprintf(program->text, sizeof(program->text), "%s", config->dcgmi);
        return LATTICE_OK;
    }
    if (config->gpus_simulated)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "dcgmi cannot test a simulated GPU");
    for (const char *path = lattice__text_field(getenv("PATH")); *path; path += *path == ':') {
        int size = (int)strcspn(path, ":");
        snprintf(program->text, sizeof(program->text), "%.*s/dcgmi", size, path);
        if (*path == '/' && access(program->text, X_OK) == 0)
            return LATTICE_OK;
        path += size;
    }
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "dcgmi is not installed");
}

lattice_status lattice__diagnostic_start(struct lattice__probes *probes, size_t gpu,
                                         lattice_error *error)
{
    struct lattice__loop *loop = &probes->agent->service.loop;
    struct lattice__path program;
    TRY(find_program(&probes->agent->config, &program, error));
    OWNED(free_diagnostic) struct diagnostic *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    *made = (struct diagnostic){
        .probes = probes, .gpu = gpu, .process = -1, .output = memfd_create("dcgmi", MFD_CLOEXEC)
    };
    if (made->output < 0)
        return lattice__fail_errno(error, errno, "", "cannot keep the output of dcgmi");
    made->timer = lattice__timer_new(loop, stop, made);
    if (!made->timer)
        return lattice__fail_nomem(error);

    const char *uuid = probes->probing.gpus[gpu].uuid;
    const char *argv[] = { program.text, "diag", "-r", "3", "-i", uuid, NULL };
    pid_t pid;
    TRY(lattice__spawn(argv, (int[]){ -1, made->output, made->output }, &pid, error));
    made->pid = pid;
    made->process = lattice__process_open(pid);
    if (made->process < 0 ||
        !(made->watch = lattice__watch_new(loop, made->process, on_exit_of, made)))
        return lattice__fail_errno(error, errno, "", "cannot wait for dcgmi");
    lattice__timer_start(made->timer, LIMIT_MS);
    lattice__list_append(&probes->diagnostics, &made->link);
    made = NULL;
    return LATTICE_OK;
}

void lattice__diagnostic_cancel(struct lattice__probes *probes, size_t gpu)
{
    LIST_FOR_EACH (diagnostic, &probes->diagnostics, struct diagnostic, link) {
        diagnostic->is_cancelled |= diagnostic->gpu == gpu;
        if (diagnostic->is_cancelled && !diagnostic->is_stopping)
            stop(diagnostic);
    }
}

bool lattice__diagnostic_is_running(const struct lattice__probes *probes, size_t gpu)
{
    LIST_FOR_EACH (diagnostic, &probes->diagnostics, struct diagnostic, link) {
        if (diagnostic->gpu == gpu)
            return true;
    }
    return false;
}

void lattice__diagnostics_close(struct lattice__probes *probes)
{
    LIST_FOR_EACH (diagnostic, &probes->diagnostics, struct diagnostic, link) {
        stop(diagnostic);
        poll(&(struct pollfd){ diagnostic->process, POLLIN }, 1, KILL_GRACE_MS);
        free_diagnostic(diagnostic);
    }
}
