#include "system/runtime/digest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* So that no supervisor has another library to load. */
#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "system/runtime/identity.h"

static void write_digest(const char *path, int out)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0)
        return;
    XXH3_state_t state;
    XXH3_128bits_reset(&state);
    char piece[1 << 16];
    for (ssize_t size; (size = read(fd, piece, sizeof(piece))) != 0;) {
        if (size < 0)
            return;
        XXH3_128bits_update(&state, piece, (size_t)size);
    }
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    dprintf(out, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
}

struct lattice__digest lattice__digest_output(const PB(Launch) *launch)
{
    struct lattice__digest digest = { "" };
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return digest;
    pid_t pid = fork();
    if (pid == 0) {
        dup2(ends[1], STDOUT_FILENO);
        close_range(STDOUT_FILENO + 1, ~0U, 0);
        if (lattice__become(launch->identity, NULL) == LATTICE_OK)
            write_digest(launch->output, STDOUT_FILENO);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    if (read(ends[0], digest.text, sizeof(digest.text) - 1) != sizeof(digest.text) - 1)
        digest.text[0] = '\0';
    close(ends[0]);
    if (pid > 0)
        waitpid(pid, NULL, 0);
    return digest;
}
