#include "core/hardware/gpu.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

void lattice__gpu_add_wire(struct lattice__gpu *gpu, enum lattice__wire_kind type, const char *peer,
                           uint32_t megabytes_per_second)
{
    struct lattice__gpu_wire *wire = gpu->wires, *end = wire + gpu->wire_count;
    while (wire < end && (wire->type != type || strcmp(wire->peer, peer) != 0))
        wire++;
    if (wire == gpu->wires + LATTICE__MOST_WIRES)
        return;
    gpu->wire_count += wire == end;
    wire->type = type;
    lattice__text_format(wire->peer, sizeof(wire->peer), "%s", peer);
    uint64_t before = type == LATTICE__WIRE_XGMI ? 0 : wire->megabytes_per_second;
    wire->megabytes_per_second = (uint32_t)LESSER(before + megabytes_per_second, UINT32_MAX);
}

/* "NVIDIA A100-SXM4-80GB" is a100, and "NVIDIA GeForce RTX 4090" is rtx4090. A model without a
 * number goes by its words. An instance such as "NVIDIA A100-SXM4-80GB MIG 1g.10gb" is
 * a100_1g.10gb.
 */
struct lattice__gpu_type lattice__gpu_type_of(const char *model)
{
    struct lattice__gpu_type type = { "" };
    char words[96] = "", *rest;
    for (size_t i = 0; i + 1 < sizeof(words) && model[i]; i++) {
        unsigned char byte = (unsigned char)model[i];
        words[i] = (char)(byte < 0x80 && isalnum(byte) ? tolower(byte) : ' ');
    }
    const char *before = "";
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (strpbrk(word, "0123456789")) {
            lattice__text_format(type.text, sizeof(type.text), "%s%s", isdigit(*word) ? before : "",
                                 word);
            break;
        }
        if (strcmp(word, "nvidia") == 0)
            continue;
        size_t used = strlen(type.text);
        lattice__text_format(type.text + used, sizeof(type.text) - used, "%s%s", used ? "_" : "",
                             word);
        before = word;
    }
    const char *profile = strstr(model, " MIG ");
    size_t used = strlen(type.text);
    if (profile) {
        profile += strlen(" MIG ");
        lattice__text_format(type.text + used, sizeof(type.text) - used, "_%.*s",
                             (int)strspn(profile, "0123456789.bcg"), profile);
    }
    return used ? type : (struct lattice__gpu_type){ "gpu" };
}

const char *lattice__gpu_why_unprobed(const char *uuid)
{
    if (lattice__text_starts_with(uuid, "MIG-"))
        return "MIG instances are not probed";
    /* AMD's are "GPU-" and 16 digits. */
    bool is_amd = lattice__text_starts_with(uuid, LATTICE__LOCAL_GPU_PREFIX) ||
                  (lattice__text_starts_with(uuid, "GPU-") && strlen(uuid) == 20 &&
                   strspn(uuid + 4, "0123456789abcdef") == 16);
    return is_amd ? "AMD's GPUs are not probed" : NULL;
}
