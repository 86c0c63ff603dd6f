#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/hardware/handle.h"
#include "system/hardware/discovery.h"
#include "system/hardware/hwloc.h"

enum {
    USUAL_TIMEOUT_MS = 120000
};

lattice_status lattice_hardware_discover(const lattice_hardware_options *options,
                                         lattice_hardware **out, lattice_error *error)
{
    lattice_hardware_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    uint64_t limit_ms = given.timeout_ms ? LESSER(given.timeout_ms, UINT32_MAX) : USUAL_TIMEOUT_MS;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__layout layout;
    OWNED(lattice_free) char *xml = NULL;
    TRY(lattice_hardware_dup_layout(&xml, error));
    TRY(lattice__layout_read(&arena, xml, strlen(xml), "hwloc's answer", &layout, error));
    struct lattice__discovery found;
    TRY(lattice__discover_gpus(
        &arena, given.visible_gpus ? given.visible_gpus : lattice__gpus_visible_here(), 0, limit_ms,
        &(struct lattice__log){ given.log, given.userdata }, &found, error));
    OWNED(lattice_free) struct lattice__gpu *gpus = found.offered.details;
    PB(Hardware) *message;
    TRY(lattice__hardware_build(&arena, &layout, gpus, found.offered.count, &message, error));
    message->source = "hwloc";
    return lattice__hardware_wrap(message, out, error);
}

lattice_status lattice_hardware_read_xml(const char *text, size_t size, const char *file_name,
                                         lattice_hardware **out, lattice_error *error)
{
    if (!text || !out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL", text ? "out" : "text");
    char source[256];
    lattice__text_format(source, sizeof(source), "%s", file_name ? file_name : "the XML");
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__layout layout;
    TRY(lattice__layout_read(&arena, text, size, source, &layout, error));
    struct lattice__gpu *gpus;
    size_t count;
    PB(Hardware) *message;
    lattice_status status = lattice__layout_list_gpus(&arena, &layout, &gpus, &count, error);
    if (status == LATTICE_OK)
        status = lattice__hardware_build(&arena, &layout, gpus, count, &message, error);
    if (status != LATTICE_OK) {
        lattice__error_locate(error, "%s", source);
        return status;
    }
    message->source = source;
    return lattice__hardware_wrap(message, out, error);
}
