#include "run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct run run;
lattice_error last_error;

static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

unsigned below(unsigned bound)
{
    run.random += 0x9e3779b97f4a7c15;
    return (unsigned)((mix(run.random) >> 32) * bound >> 32);
}

unsigned between(unsigned least, unsigned most)
{
    return least + below(most - least + 1);
}

bool one_in(unsigned count)
{
    return below(count) == 0;
}

uint64_t after_delay(unsigned usual_ms)
{
    bool is_long = !run.is_calm && one_in(40);
    return now_ms() + between(1, is_long ? 30 * usual_ms : usual_ms);
}

uint64_t now_ms(void)
{
    return run.fixture.time;
}

void tally(enum tally what)
{
    run.report->tallies[what]++;
}

uint64_t hash_of(const void *bytes, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

void add_to_digest(uint64_t value)
{
    run.report->digest = mix(run.report->digest + value + 1);
}

void trace(const char *format, ...)
{
    if (!run.is_traced)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%6" PRIu64 " ", now_ms() - run.start_ms);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void violate(enum violation violation, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(run.report->detail, sizeof(run.report->detail), format, arguments);
    va_end(arguments);
    run.report->violation = violation;
    trace("violation: %s", run.report->detail);
    _Exit(EXIT_FAILURE);
}

void *present(void *memory)
{
    if (!memory)
        violate(CALL_FAILED, "out of memory");
    return memory;
}
