#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "service/agent/checkpoints/checkpoints.h"
#include "system/checkpoint/exchange.h"
#include "system/checkpoint/store.h"

lattice_status lattice__dmtcp_find(struct lattice__path *directory, lattice_error *error)
{
    for (const char *rest = lattice__text_field(getenv("PATH")); *rest; rest += *rest == ':') {
        int size = (int)strcspn(rest, ":");
        snprintf(directory->text, sizeof(directory->text), "%.*s", size, rest);
        if (*rest == '/' &&
            access(lattice__path_join(directory->text, "dmtcp_launch").text, X_OK) == 0)
            return LATTICE_OK;
        rest += size;
    }
    *directory->text = '\0';
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "",
                         "DMTCP is not installed: dmtcp_launch is not on the agent's PATH. Choose "
                         "another protocol with --checkpoint.");
}

lattice_status lattice__checkpoint_page_make(const struct lattice__attempt *attempt,
                                             lattice_error *error)
{
    const PB(Identity) *owner = attempt->launch->identity;
    const uint32_t words[LATTICE__PAGE_BYTES / sizeof(uint32_t)] = { LATTICE__PAGE_MAGIC,
                                                                     LATTICE__PAGE_VERSION };
    struct lattice__path path = lattice__path_join(attempt->directory, LATTICE__PAGE_FILE);
    OWNED(close) int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !lattice__write_all(fd, words, sizeof(words)) ||
        (geteuid() == 0 && fchown(fd, owner->uid, owner->gid) != 0))
        return lattice__fail_errno(error, errno, "", "cannot write %s", path.text);
    return LATTICE_OK;
}

static void add_words(struct lattice__arena *arena, PB(Setup) *setup, const char *const *words,
                      size_t count)
{
    char **all = lattice__arena_calloc(arena, setup->n_wrapper + count, sizeof(char *));
    for (size_t i = 0; all && i < setup->n_wrapper + count; i++)
        all[i] = i < setup->n_wrapper ? setup->wrapper[i]
                                      : lattice__arena_strdup(arena, words[i - setup->n_wrapper]);
    setup->wrapper = all;
    setup->n_wrapper = all ? setup->n_wrapper + count : 0;
}

static void wrap_in_dmtcp(const struct lattice__store *store, bool resumes,
                          struct lattice__arena *arena, PB(Setup) *setup)
{
    struct lattice__path directory;
    lattice__dmtcp_find(&directory, NULL);
    /* Only the job's user may list its images. */
    const char *const with_images[] = {
        "/bin/sh", "-c", "exec \"$@\" \"$" LATTICE__RESUME_VARIABLE "\"/ckpt_*.dmtcp", "sh"
    };
    if (resumes)
        add_words(arena, setup, with_images, ARRAY_LENGTH(with_images));
    struct lattice__path program =
        lattice__path_join(directory.text, resumes ? "dmtcp_restart" : "dmtcp_launch");
    struct lattice__path port = lattice__path_join(store->exchange.text, LATTICE__DMTCP_PORT_MARK);
    const char *const words[] = { program.text, "--new-coordinator", "--coord-port",
                                  "0",          "--port-file",       port.text,
                                  "--ckptdir",  store->current.text };
    add_words(arena, setup, words, ARRAY_LENGTH(words));
    setup->replaces_program |= resumes;
}

void lattice__checkpoint_furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                                 PB(Setup) *setup)
{
    const PB(CheckpointPlan) *plan = attempt->launch->checkpoint;
    if (!plan)
        return;
    struct lattice__store store;
    lattice__store_init(&store, plan->directory, attempt->duty.attempt);
    lattice__setup_add_variable(arena, setup, LATTICE__DIR_VARIABLE, store.current.text);
    lattice__setup_add_variable(arena, setup, LATTICE__DONE_VARIABLE, store.done.text);
    lattice__setup_add_variable(arena, setup, LATTICE__NEXT_VARIABLE, store.next.text);
    lattice__setup_add_variable(arena, setup, LATTICE__PAGE_VARIABLE,
                                lattice__path_join(attempt->directory, LATTICE__PAGE_FILE).text);
    if (plan->resume)
        lattice__setup_add_variable(arena, setup, LATTICE__RESUME_VARIABLE, plan->resume->path);
    if (plan->spec->protocol == PB_ENUM(CHECKPOINT_PROTOCOL, GRPC))
        lattice__setup_add_variable(
            arena, setup, "LATTICE_CHECKPOINT_PORT",
            lattice__text_field(lattice__arena_format(arena, "%u", plan->spec->port)));
    if (plan->spec->protocol == PB_ENUM(CHECKPOINT_PROTOCOL, DMTCP))
        wrap_in_dmtcp(&store, plan->resume != NULL, arena, setup);
}
