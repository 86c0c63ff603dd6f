#include <lattice/probe.h>

#include "base/error.h"
#include "base/text.h"

static const struct {
    const char *name, *other_name;
} probes[LATTICE_PROBE_COUNT] = {
    { "fma" },    { "tensor", "tensor_core" },      { "transcendental", "sfu" }, { "aes" },
    { "memory" }, { "registers", "register_file" }, { "shared_memory" },
};

const char *lattice_probe_name(lattice_probe probe)
{
    size_t index = (size_t)probe - 1;
    return index < ARRAY_LENGTH(probes) ? probes[index].name : "unknown";
}

lattice_status lattice_probe_parse(const char *name, lattice_probe *probe, lattice_error *error)
{
    struct lattice__spelling spelling = { .word = name };
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++) {
        if (lattice__text_spells(name, probes[i].name) ||
            (probes[i].other_name && lattice__text_spells(name, probes[i].other_name))) {
            *probe = (lattice_probe)(i + 1);
            return LATTICE_OK;
        }
        lattice__spelling_offer(&spelling, probes[i].name);
    }
    lattice__describe(error, LATTICE_ERR_INVALID,
                      "Use fma, tensor, transcendental, aes, memory, registers or shared_memory.",
                      "there is no probe \"%.80s\"", name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

const char *lattice_probe_outcome_name(lattice_probe_outcome outcome)
{
    static const char *const names[] = { "passed",  "mismatch", "inconclusive",
                                         "skipped", "crashed",  "timed_out" };
    size_t index = (size_t)outcome - 1;
    return index < ARRAY_LENGTH(names) ? names[index] : "unknown";
}
