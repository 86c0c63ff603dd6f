/* A node's past as bytes: a version, its rack, its tallies and its warnings. */
#include "base/codec.h"
#include "base/error.h"
#include "core/health/analyzer/model.h"

enum {
    FORMAT_VERSION = 1
};

static void code_time(struct codec *codec, uint64_t *time_ms)
{
    lattice__code_64(codec, time_ms);
    codec->failed |= *time_ms > LATEST_TIME_MS;
}

static void code_text(struct codec *codec, char *text, size_t capacity)
{
    const char *name = text;
    lattice__code_text(codec, &name);
    codec->failed |= !*name || strlen(name) >= capacity;
    if (!codec->out && !codec->failed)
        memcpy(text, name, strlen(name) + 1);
}

static void code_origin(struct codec *codec, struct origin *origin)
{
    lattice__code_32(codec, &origin->source, UINT32_MAX);
    lattice__code_32(codec, &origin->code, UINT32_MAX);
    lattice__code_32(codec, &origin->part_count, MOST_DEVICE_PARTS);
    for (size_t i = 0; i < origin->part_count; i++) {
        lattice__code_32(codec, &origin->parts[i].type, UINT32_MAX);
        lattice__code_32(codec, &origin->parts[i].value, UINT32_MAX);
    }
}

static void code_tally(struct codec *codec, struct rule_tally *tally)
{
    lattice__code_64(codec, &tally->rule);
    lattice__code_64(codec, &tally->subject);
    code_time(codec, &tally->last_ms);
    code_time(codec, &tally->lingering_ms);
    code_time(codec, &tally->expires_ms);
    code_origin(codec, &tally->origin);
    lattice__code_32(codec, &tally->is_open, 1);
    lattice__code_32(codec, &tally->count, MOST_OCCURRENCES);
    for (size_t i = 0; i < tally->count; i++)
        code_time(codec, &tally->history[i]);
}

static void code_warning(struct codec *codec, struct warning *warning)
{
    lattice__code_64(codec, &warning->rule);
    lattice__code_64(codec, &warning->subject);
    code_time(codec, &warning->until_ms);
    lattice__code_32(codec, &warning->is_about_rack, 1);
    code_text(codec, warning->check, sizeof(warning->check));
    code_text(codec, warning->text, sizeof(warning->text));
}

/* False when memory runs out, which only reading can make it do. */
static bool code_past(struct codec *codec, struct past *past, const char **rack)
{
    uint32_t tally_count = (uint32_t)past->tally_count,
             warning_count = (uint32_t)past->warning_count;
    lattice__code_text(codec, rack);
    lattice__code_32(codec, &tally_count, MOST_TALLIES);
    lattice__code_32(codec, &warning_count, MOST_WARNINGS);
    if (!codec->out) {
        past->tallies = lattice__calloc(tally_count, sizeof(*past->tallies));
        past->warnings = lattice__calloc(warning_count, sizeof(*past->warnings));
        if (!past->tallies || !past->warnings)
            return false;
        past->tally_count = past->tally_capacity = tally_count;
        past->warning_count = past->warning_capacity = warning_count;
    }
    for (size_t i = 0; i < tally_count; i++)
        code_tally(codec, &past->tallies[i]);
    for (size_t i = 0; i < warning_count; i++)
        code_warning(codec, &past->warnings[i]);
    return !codec->arena.failed;
}

void lattice__analyzer_save(const struct lattice__analyzer *analyzer, const char *node,
                            struct lattice__buffer *out)
{
    struct past *past = lattice__map_get_name(&analyzer->pasts, node);
    if (!past)
        return;
    struct codec codec = { .out = out };
    uint64_t version = FORMAT_VERSION;
    const char *rack = past->rack ? past->rack->name : "";
    lattice__code_64(&codec, &version);
    code_past(&codec, past, &rack);
}

static lattice_status read_past(struct lattice__analyzer *analyzer, const char *node,
                                struct codec *codec, lattice_error *error)
{
    uint64_t version = 0;
    lattice__code_64(codec, &version);
    if (version > FORMAT_VERSION)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Upgrade this server.",
                             "the past of node %s was saved by a newer release", node);
    const char *rack = "";
    OWNED(lattice__past_free) struct past *past = lattice__past_new(node);
    if (!past || !code_past(codec, past, &rack))
        return lattice__fail_nomem(error);
    if (!version || codec->failed || codec->at != codec->end)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Acknowledge the node, to forget it.",
                             "the saved past of node %s is damaged", node);
    return lattice__past_adopt(analyzer, MOVE(past), rack) ? LATTICE_OK
                                                           : lattice__fail_nomem(error);
}

lattice_status lattice__analyzer_load(struct lattice__analyzer *analyzer, const char *node,
                                      const void *bytes, size_t size, lattice_error *error)
{
    if (!size) {
        lattice__analyzer_forget(analyzer, node);
        return LATTICE_OK;
    }
    struct codec codec = { .at = bytes, .end = (const unsigned char *)bytes + size };
    lattice_status status = read_past(analyzer, node, &codec, error);
    lattice__arena_clear(&codec.arena);
    return status;
}
