/* A setuid stand-in for Sarus. It takes `pull IMAGE` and `run --entrypoint=PROGRAM IMAGE ARG...`,
 * and knows one image, which is unpacked in ROOT. Compile it with ROOT, IMAGE and _GNU_SOURCE
 * defined. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef ROOT
#define ROOT "/nonexistent"
#define IMAGE ""
#endif

static int fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    return 1;
}

int main(int argc, char **argv)
{
    static const char entrypoint[] = "--entrypoint=";
    if (getuid() == 0)
        return fail("it has to run as the user");
    if (argc == 3 && strcmp(argv[1], "pull") == 0)
        return strcmp(argv[2], IMAGE) == 0 ? 0 : fail("Failed to pull image");
    if (argc < 4 || strcmp(argv[1], "run") != 0 ||
        strncmp(argv[2], entrypoint, strlen(entrypoint)) != 0 || strcmp(argv[3], IMAGE) != 0)
        return fail("See 'sarus help run'");
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount(ROOT, ROOT, NULL, MS_BIND, NULL) != 0 || chdir(ROOT) != 0 ||
        syscall(SYS_pivot_root, ".", ".") != 0 || umount2(".", MNT_DETACH) != 0 ||
        setuid(getuid()) != 0)
        return fail("Failed to set the container up");
    argv[3] = argv[2] + strlen(entrypoint);
    execv(argv[3], argv + 3);
    return fail("Failed to run the entrypoint");
}
