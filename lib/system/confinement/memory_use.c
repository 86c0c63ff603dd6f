#include "system/confinement/memory_use.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "system/os/file.h"

/* The number after `key`, in whichever of the two files the cgroup has. */
static uint64_t read_number(const PB(Confinement) *limits, const char *v2_file, const char *v1_file,
                            const char *key)
{
    const char *cgroup = lattice__confinement_cgroup(limits, PB_ENUM(CONTROLLER, MEMORY));
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    if (!cgroup || (lattice__file_read(lattice__path_join(cgroup, v2_file).text, 4096, &text,
                                       NULL) != LATTICE_OK &&
                    lattice__file_read(lattice__path_join(cgroup, v1_file).text, 4096, &text,
                                       NULL) != LATTICE_OK))
        return 0;
    const char *at = text.data ? strstr(text.data, key) : NULL;
    uint64_t number = 0;
    if (at)
        lattice__text_scan_number(&(const char *){ at + strlen(key) }, &number);
    return number;
}

uint64_t lattice__count_oom_kills(const PB(Confinement) *limits)
{
    return read_number(limits, "memory.events", "memory.oom_control", "\noom_kill ");
}

struct size_text {
    char text[24];
};

static struct size_text size_text(uint64_t bytes)
{
    struct size_text size;
    double mebibytes = (double)bytes / (1 << 20);
    if (mebibytes < 10240)
        snprintf(size.text, sizeof(size.text), "%.0f MiB", mebibytes);
    else
        snprintf(size.text, sizeof(size.text), "%.1f GiB", mebibytes / 1024);
    return size;
}

struct lattice__oom_story lattice__explain_oom(const PB(Confinement) *limits)
{
    struct lattice__oom_story story;
    struct size_text limit = size_text(limits->memory_bytes);
    /* Version 2 has kept it since Linux 5.19. */
    uint64_t peak_bytes = read_number(limits, "memory.peak", "memory.max_usage_in_bytes", "");
    if (!peak_bytes)
        snprintf(story.text, sizeof(story.text), "the job's limit is %s; ask for more with --mem",
                 limit.text);
    else if (peak_bytes >= limits->memory_bytes / 10 * 9)
        snprintf(story.text, sizeof(story.text),
                 "the job's limit is %s, and its peak was %s; ask for more with --mem", limit.text,
                 size_text(peak_bytes).text);
    else
        snprintf(story.text, sizeof(story.text),
                 "the job's limit is %s, but its peak was only %s, so the node or the NUMA nodes "
                 "that it is bound to ran short; reserve memory with --mem, or use --exclusive",
                 limit.text, size_text(peak_bytes).text);
    return story;
}
