#include "base/span.h"

#include "base/text.h"

struct lattice__span lattice__span(uint64_t ms)
{
    static const struct {
        uint64_t ms;
        const char *name;
    } units[] = {
        { 86400000, "days" }, { 3600000, "h" }, { 60000, "min" }, { 1000, "s" }, { 1, "ms" }
    };
    size_t i = 0;
    while (units[i].ms > 1 && ms < (units[i].ms == 1000 ? 1 : 2) * units[i].ms)
        i++;
    struct lattice__span span;
    lattice__text_format(span.text, sizeof(span.text), "%.0f %s", (double)ms / (double)units[i].ms,
                         ms ? units[i].name : "s");
    return span;
}
